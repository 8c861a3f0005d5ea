"""The arena that the real TFLite Micro takes. It prints from C and may abort, so it runs in a child process."""

import re
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec

from engine.errors import RunError

ARENA_BYTES = 256 << 20
TIME_LIMIT_S = 60

_CHILD = f"""
import sys
from tflite_micro.python.tflite_micro import runtime

runtime.Interpreter.from_bytes(sys.stdin.buffer.read(), arena_size={ARENA_BYTES}).print_allocations()
"""


@dataclass(frozen=True)
class MicroArena:
    head: int  # tensors and scratch buffers
    tail: int  # the runtime's persistent data; it holds this computer's pointers, so a 32-bit chip needs less
    total: int


def measure_micro(data: bytes) -> MicroArena | None:
    """None where the `tflite-micro` package is not installed."""
    if find_spec("tflite_micro") is None:
        return None
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD], input=data, capture_output=True, timeout=TIME_LIMIT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise RunError(f"TFLite Micro did not load the model within {TIME_LIMIT_S} s. Try it on the device.") from error
    printed = (child.stdout + child.stderr).decode(errors="replace")
    sizes = {name: int(size) for name, size in re.findall(r"Arena allocation (head|tail|total) (\d+) bytes", printed)}
    if child.returncode or len(sizes) < 3:
        complaint = printed.partition("Traceback")[0].strip() or printed.strip().rpartition("\n")[2]
        raise RunError(
            f"TFLite Micro cannot run this model: {' '.join(complaint.split())[:300] or 'it aborted'}. "
            "Check that it has kernels for the model's operations and types."
        )
    return MicroArena(**sizes)
