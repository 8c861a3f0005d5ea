"""Estimates the instructions that an operator's kernel executes, from the counts of its loops."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache

from engine.backends.micro import cmsis_nn
from engine.backends.micro.calls import LSTM, KernelCall, elements, extent
from engine.backends.micro.tables import rows_of
from engine.backends.micro.targets import CMSIS_NN, REFERENCE, MicroTarget
from engine.formats.tflite.records import FileTensor, Operator

# A coefficient, and the factors that it multiplies. A factor is a size, with the steps that cut it into blocks.
Term = tuple[float, list[tuple[str, list[tuple[str, int]]]]]
UNCOUNTED = "200 + 4 inputs + 4 outputs"  # a kernel at least reads and writes its tensors
BROADCASTING = """
    ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER
    GREATER_EQUAL LOGICAL_AND LOGICAL_OR
""".split()  # noqa: SIM905
UNTYPED = ("RESHAPE", "SQUEEZE", "SHAPE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
WINDOWED = ("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")


def instructions_of(operator: Operator, tensors: Sequence[FileTensor], target: MicroTarget) -> int:
    """Without those of any graph that it calls."""
    call = KernelCall(operator, tensors)
    return evaluate(_formula(call, target) or UNCOUNTED, loop_sizes(call))


def is_counted(call: KernelCall, target: MicroTarget) -> bool:
    """Whether its estimate was fitted to counts on firmware, if only on a similar core."""
    return bool(_formula(call, target))


def kernel_name(call: KernelCall, target: MicroTarget) -> str:
    """Its row in a table of instructions: the operator, the type of its data, and which code it takes."""
    if call.operator.type in UNTYPED:
        return call.operator.type
    words = [call.operator.type, call.x.dtype.name, _case(call)]
    if target.kernels != REFERENCE:
        words.append(cmsis_nn.path(call, target.core.simd))
    return " ".join(filter(None, words))


def _case(call: KernelCall) -> str:
    """What makes the kernel of every library take other code."""
    type, x, output = call.operator.type, call.x, call.output
    if type in BROADCASTING and x.shape != call.weights.shape:
        return "scalar" if 1 in (elements(x), elements(call.weights)) else "broadcast"
    if type in ("QUANTIZE", "CAST"):
        return f"to {output.dtype.name} shift" if _only_shifts(x, output) else f"to {output.dtype.name}"
    if type in ("PAD", "PADV2") and call.channels != call.filters:
        return "channels"
    if type == "STRIDED_SLICE" and (strides := call.input(3).data) is not None and strides.size:
        return "" if strides.flat[-1] == 1 else "stepping"
    if type == "MEAN" and call.weights.data is not None and len(x.shape) == 4:
        return "image" if sorted(call.weights.data.flat) == [1, 2] and len(output.shape) == 4 else ""
    return ""


def _only_shifts(x: FileTensor, output: FileTensor) -> bool:
    """Whether a conversion between int8 and uint8 keeps the real values, and so only flips a bit."""
    before, after = x.quantization, output.quantization
    if before is None or after is None or {x.dtype.name, output.dtype.name} != {"int8", "uint8"}:
        return False
    return before.scale == after.scale and abs(before.zero_point[0] - after.zero_point[0]) == 128


def loop_sizes(call: KernelCall) -> dict[str, int]:
    type, outputs, filters = call.operator.type, elements(call.output), call.filters
    pixels = outputs // max(filters, 1)
    sizes = {
        "inputs": elements(call.x),
        "outputs": outputs,
        "channels": call.channels,
        "filters": filters,
        "pixels": pixels,
        "rows": pixels // max(extent(call.output, -2), 1),
        "operands": len(call.operands),
        "bytes": outputs * call.output.dtype.itemsize,
    }
    if type in WINDOWED:
        inside = extent(call.x, 0) * call.down.inside * call.across.inside
        depth = call.taps * extent(call.weights, 3)
        sizes |= {"taps": call.taps, "inside": inside, "depth": depth, "height": call.down.kernel}
        sizes["width"] = extent(call.output, 2)
    elif type == "TRANSPOSE_CONV":
        sizes |= {"taps": call.taps, "depth": call.taps * call.channels}
    elif type == "FULLY_CONNECTED":
        sizes["depth"] = extent(call.weights, -1)
    elif type == "BATCH_MATMUL":
        sizes["depth"] = extent(call.x, -2 if call.operator.options.get("adj_x") else -1)
        sizes["transposed"] = 0 if call.operator.options.get("adj_y") else elements(call.weights)
        sizes["transposed"] += elements(call.x) if call.operator.options.get("adj_x") else 0
    elif type == LSTM:  # CMSIS-NN skips the recurrent weights in the first step
        steps = extent(call.x, 0 if call.operator.options.get("time_major") else 1)
        sizes["recurrent"] = outputs - outputs // max(steps, 1)
    elif type == "SVDF":
        sizes |= {"filters": extent(call.weights, 0), "depth": extent(call.input(2), 1)}
    elif type in ("CONCATENATION", "PACK", "SPLIT", "SPLIT_V", "UNPACK"):
        whole = call.output if type in ("CONCATENATION", "PACK") else call.x
        given = call.input({"SPLIT": 0, "SPLIT_V": 2}.get(type, len(call.operator.inputs))).data
        axis = int(given.flat[0]) if given is not None and given.size else call.operator.options.get("axis", 0)
        sizes["runs"] = math.prod(whole.shape[:axis]) * max(len(call.operator.inputs), len(call.operator.outputs))
    elif type == "GATHER":
        sizes["runs"] = math.prod(call.x.shape[: call.operator.options.get("axis", 0)]) * elements(call.weights)
    elif type == "ASSIGN_VARIABLE":
        sizes["bytes"] = sizes["inputs"] * call.x.dtype.itemsize
    return sizes


def evaluate(formula: str, sizes: Mapping[str, int]) -> int:
    total = 0.0
    for product, factors in _terms(formula):
        for name, steps in factors:
            count = sizes[name]
            for sign, block in steps:
                count = count % block if sign == "%" else count // block if sign == "/" else -(-count // block)
            product *= count
        total += product
    return max(round(total), 0)


@cache
def _terms(formula: str) -> list[Term]:
    def factor(text: str) -> tuple[str, list[tuple[str, int]]]:
        return text.rstrip("/%^0123456789"), [(sign, int(block)) for sign, block in re.findall(r"([/%^])(\d+)", text)]

    return [(float(number), list(map(factor, names))) for number, *names in map(str.split, formula.split("+"))]


def _formula(call: KernelCall, target: MicroTarget) -> str | None:
    """ESP-NN was not counted, and takes CMSIS-NN's figures for Helium, whose vectors are as wide."""
    core = target.core.counted_on
    optimised = target.kernels != REFERENCE and _formulas(CMSIS_NN, core).get(kernel_name(call, target))
    return optimised or _formulas(REFERENCE, core).get(kernel_name(call, MicroTarget(target.cpu)))


@cache
def _formulas(library: str, core: str) -> dict[str, str]:
    """A reference kernel that CMSIS-NN replaces was counted on a Cortex-M4 alone."""
    return {
        row["kernel"]: row[core] or row["cortex-m4"]
        for row in rows_of(f"{library}-instructions")
        if row[core] or library == REFERENCE
    }
