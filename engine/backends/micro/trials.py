"""Loads and runs files in the real TFLite Micro, in a child process."""

import math
import pickle
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from engine.common.children import ask
from engine.errors import BackendError, RunError
from engine.ir import Array

ARENA_BYTES = 256 << 20
TIME_LIMIT_S = 60
CHILD = Path(__file__).with_name("child.py")


class CouldNotAsk(BackendError):
    """The runtime gave no answer, which says nothing about the model."""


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
    """What the runtime did with a file. It may load one that it cannot run. A failure is always its refusal."""

    arena: MicroArena | None  # None if the file did not load
    outputs: list[Array] | None  # of all runs, in turn; None if one did not finish
    failure: str = ""  # why either is None
    smallest: int | None = None  # the smallest arena in which it gives these outputs, if that was asked for


def runtime_name() -> str | None:
    """The `tflite-micro` package with its version, or None if it is not installed."""
    return f"tflite-micro {version('tflite-micro')}" if find_spec("tflite_micro") else None


def measure_micro(data: bytes) -> MicroArena | None:
    """None where the `tflite-micro` package is not installed."""
    if runtime_name() is None:
        return None
    [trial] = try_each([TrialRequest(data)])
    if trial.arena is None:
        raise RunError(
            f"TFLite Micro cannot run this model: {trial.failure}. "
            "Check that it has kernels for the model's operations and types."
        )
    return trial.arena


def try_each(requests: Sequence[TrialRequest]) -> list[Trial]:
    """One child process serves all the requests, and a crash in one does not affect the others. Raises CouldNotAsk."""
    runtime = runtime_name()
    if runtime is None:
        raise CouldNotAsk("the tflite-micro package, which exists for Linux on x86-64, is not installed")
    message = pickle.dumps((math.ceil(TIME_LIMIT_S), ARENA_BYTES, [tuple(request) for request in requests]))
    searches = any(request.find_smallest for request in requests)
    reply = ask([CHILD], message, time_limit=2 * TIME_LIMIT_S if searches else TIME_LIMIT_S)
    if not reply.answered:
        raise CouldNotAsk(f"{runtime} could not be asked: {reply.cause}")
    return [
        Trial(_arena(log), outputs, _complaint(log) if outputs is None else "", smallest)
        for log, outputs, smallest in pickle.loads(reply.output)  # written by our own script
    ]


def _complaint(log: str) -> str:
    """The runtime's own words, or else those of its Python wrapper."""
    printed, _, raised = log.rpartition("Invoking\n")[2].partition("Exception: ")
    words = re.sub(r"\S*/(?=\w+\.cc)", "", printed.strip() or raised).split()
    return " ".join(words)[:300].rstrip(".") or "it aborted"


def _arena(log: str) -> MicroArena | None:
    sizes = {name: int(size) for name, size in re.findall(r"Arena allocation (head|tail|total) (\d+) bytes", log)}
    return MicroArena(**sizes) if len(sizes) == 3 else None
