"""Loads and runs a file in the real TFLite Micro. It prints from C and may abort, so it runs in a child process."""

import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from engine.errors import RunError
from engine.ir import Array

ARENA_BYTES = 256 << 20
TIME_LIMIT_S = 60
CHILD = Path(__file__).with_name("micro_child.py")


@dataclass(frozen=True)
class MicroArena:
    head: int  # tensors and scratch buffers
    tail: int  # the runtime's persistent data; it holds this computer's pointers, so a 32-bit chip needs less
    total: int


@dataclass(frozen=True)
class Trial:
    """What the runtime did with a file. It may load one that it cannot run."""

    arena: MicroArena | None  # None if the file did not load
    outputs: str | None  # a digest of the outputs of all runs; None if one did not finish
    failure: str = ""  # why either is None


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
    """Load the file, and invoke it on each set of inputs in turn. States carry over from one run to the next."""
    task = pickle.dumps((data, ARENA_BYTES, runs, output_count))
    try:
        child = subprocess.run(
            [sys.executable, "-P", CHILD], input=task, capture_output=True, timeout=TIME_LIMIT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        arena = _arena((error.stderr or b"").decode(errors="replace"))
        return Trial(arena, None, f"it did not finish within {TIME_LIMIT_S} s")
    log = child.stderr.decode(errors="replace")
    if digest := re.search(rb"Outputs (\w+)", child.stdout):
        return Trial(_arena(log), digest[1].decode())
    log_of_failure = log.rpartition("Invoking\n")[2]
    complaint = log_of_failure.partition("Traceback")[0].strip() or log_of_failure.strip().rpartition("\n")[2]
    return Trial(_arena(log), None, " ".join(complaint.split())[:300].rstrip(".") or "it aborted")


def _arena(log: str) -> MicroArena | None:
    sizes = {name: int(size) for name, size in re.findall(r"Arena allocation (head|tail|total) (\d+) bytes", log)}
    return MicroArena(**sizes) if len(sizes) == 3 else None
