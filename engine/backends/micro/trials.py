"""Loads and runs files in the real TFLite Micro, in a child process."""

import math
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from engine.errors import RunError
from engine.ir import Array

ARENA_BYTES = 256 << 20
TIME_LIMIT_S = 60
CHILD = Path(__file__).with_name("child.py")


@dataclass(frozen=True)
class MicroArena:
    head: int  # tensors and scratch buffers
    tail: int  # the runtime's persistent data; it holds this computer's pointers, so a 32-bit chip needs less
    total: int


class TrialRequest(NamedTuple):
    """Load the file, and invoke it on each set of inputs in turn. States carry over from one run to the next."""

    data: bytes
    runs: Sequence[Sequence[Array]] = ()
    output_count: int = 0
    find_smallest: bool = False


@dataclass(frozen=True)
class Trial:
    """What the runtime did with a file. It may load one that it cannot run."""

    arena: MicroArena | None  # None if the file did not load
    outputs: list[Array] | None  # of all runs, in turn; None if one did not finish
    failure: str = ""  # why either is None
    smallest: int | None = None  # the smallest arena in which it gives these outputs, if that was asked for

    @property
    def output_bytes(self) -> list[bytes] | None:
        return None if self.outputs is None else [array.tobytes() for array in self.outputs]


def runtime_name() -> str | None:
    """The `tflite-micro` package with its version, or None if it is not installed."""
    return f"tflite-micro {version('tflite-micro')}" if find_spec("tflite_micro") else None


def measure_micro(data: bytes) -> MicroArena | None:
    """None where the `tflite-micro` package is not installed."""
    if runtime_name() is None:
        return None
    trial = try_micro(data)
    if trial.arena is None:
        raise RunError(
            f"TFLite Micro cannot run this model: {trial.failure}. "
            "Check that it has kernels for the model's operations and types."
        )
    return trial.arena


def try_micro(data: bytes, runs: Sequence[Sequence[Array]] = (), output_count: int = 0) -> Trial:
    return try_each([TrialRequest(data, runs, output_count)])[0]


def try_each(tasks: Sequence[TrialRequest]) -> list[Trial]:
    """One child process serves all the tasks. A crash in one does not affect the others."""
    request = pickle.dumps((math.ceil(TIME_LIMIT_S), ARENA_BYTES, [tuple(task) for task in tasks]))
    limit = TIME_LIMIT_S * (1 + any(task.find_smallest for task in tasks))
    try:
        child = subprocess.run(
            [sys.executable, "-P", CHILD], input=request, capture_output=True, timeout=limit, check=False
        )
    except subprocess.TimeoutExpired:
        return [Trial(None, None, f"it did not finish within {limit} s")] * len(tasks)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return [Trial(None, None, _complaint(cause))] * len(tasks)
    return [
        Trial(_arena(log), outputs, _complaint(log) if outputs is None else "", smallest)
        for log, outputs, smallest in pickle.loads(child.stdout)  # written by our own script
    ]


def _complaint(log: str) -> str:
    """The runtime's own words, or else those of its Python wrapper."""
    printed, _, raised = log.rpartition("Invoking\n")[2].partition("Exception: ")
    words = re.sub(r"\S*/(?=\w+\.cc)", "", printed.strip() or raised).split()
    return " ".join(words)[:300].rstrip(".") or "it aborted"


def _arena(log: str) -> MicroArena | None:
    sizes = {name: int(size) for name, size in re.findall(r"Arena allocation (head|tail|total) (\d+) bytes", log)}
    return MicroArena(**sizes) if len(sizes) == 3 else None
