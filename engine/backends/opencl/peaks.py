"""Kernels that only compute or only copy, which show a device's peak rates."""

from collections.abc import Callable

import numpy as np

from engine.backends.opencl.codegen.index import ZERO
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer
from engine.backends.opencl.driver import Driver
from engine.backends.opencl.memory import DeviceBlock
from engine.common.progress import silent
from engine.ir import Operand, OperandIndex

ROUNDS = 4096


def arithmetic(driver: Driver, target: Target) -> tuple[Callable[[], object], int]:
    """A function that runs independent chains of multiply-adds, and how many operations it does."""
    writer, type = Writer(target), vector("float", target.lanes)
    pieces = target.threads * (512 if target.cpu else 4096)
    data = _floats(pieces, target.lanes)
    writer.pointer(data, written=True)
    with writer.grid(("piece", pieces)) as (piece,):
        lanes = tuple((piece, ZERO + lane) for lane in range(target.lanes))
        seed = writer.let(type, "seed", writer.load(data, lanes))
        sums = [writer.variable(type, "sum", f"{seed} + {number}") for number in range(target.accumulators)]
        with writer.loop("round", ROUNDS, unroll=4):
            for total in sums:
                writer.line(f"{total} = {total} * {seed} + {seed};")
        writer.store(data, lanes, " + ".join(sums))
    return _runner(driver, writer, data), 2 * data.size * ROUNDS * target.accumulators


def copying(driver: Driver, target: Target, nbytes: int) -> Callable[[], object]:
    """A function that reads one half of `nbytes` and writes the other."""
    writer, width = Writer(target), target.lanes
    half = nbytes // 8
    data = _floats(2 * half)
    writer.pointer(data, written=True)
    with writer.grid(("piece", half // width)) as (piece,):
        value = writer.load(data, tuple((piece * width + lane,) for lane in range(width)))
        writer.store(data, tuple((piece * width + half + lane,) for lane in range(width)), f"{value} + 1")
    return _runner(driver, writer, data)


def _floats(*shape: int) -> Operand:
    return Operand(OperandIndex(0), "", shape, np.dtype(np.float32))


def _runner(driver: Driver, writer: Writer, data: Operand) -> Callable[[], object]:
    launch = writer.finish("peak", "A measure of the device")
    program = driver.build([launch], silent)[launch.name]
    block = DeviceBlock(driver, data.nbytes)
    block.fill(0, data.nbytes, 0)
    enqueue = driver.bind(program, launch, [block.buffer, np.uint64(0)])

    def run() -> None:
        enqueue()
        driver.finish()

    return run
