"""The child process of `trials`. It is run as a script, so that it starts without importing Glassrun.

It reads a list of requests from stdin and writes a result for each to stdout. TFLite Micro prints from C and may abort,
above all in an arena that is too small, so every attempt runs in a fork of its own. Any failure that is not the
runtime's refusal of the model ends this process, with its cause.
"""

import os
import pickle
import re
import resource
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tflite_micro.python.tflite_micro import runtime

STEP = 16  # the arena's alignment
REFUSED = 65  # a fork's exit status
CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


@contextmanager
def refusals() -> Iterator[None]:
    """Only what the runtime raises while it loads or invokes the model is about the model."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        print(f"Exception: {error}", file=sys.stderr, flush=True)
        os._exit(REFUSED)


def load_and_run(data: bytes, arena_bytes: int, runs: list[Any], output_count: int) -> list[Any]:
    with refusals():
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_bytes)
    interpreter.print_allocations()
    print("Invoking", file=sys.stderr, flush=True)
    outputs = []
    for inputs in runs:
        for position, array in enumerate(inputs):
            interpreter.set_input(array, position)
        with refusals():
            if status := interpreter.invoke():
                raise RuntimeError(f"Invoke returned the status {status}")
        outputs += [interpreter.get_output(position).copy() for position in range(output_count)]
    return outputs


def attempt(seconds: int, *request: Any) -> tuple[str, list[Any] | None]:
    """What the runtime printed, and the outputs of all runs, or None if it refused the model or crashed on it."""
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as result:
        if not (fork := os.fork()):
            try:
                signal.alarm(seconds)
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                pickle.dump(load_and_run(*request), result)
                result.flush()
                os._exit(0)
            except Exception as error:
                print(f"Exception: {error!r}", file=sys.stderr, flush=True)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        log.seek(0)
        result.seek(0)
        text = log.read().decode(errors="replace")
        if status == 0:
            return text, pickle.load(result)
    if status == REFUSED:
        return text, None
    if -status in CRASHES:
        return f"{text}\nit crashed with {signal.Signals(-status).name}", None
    if status == -signal.SIGALRM:
        sys.exit(f"it did not finish within {seconds} s")
    if status < 0:
        sys.exit(f"it was stopped by signal {-status}")
    sys.exit(text.rpartition("Exception: ")[2] or "it could not write its temporary files")


def smallest_arena(seconds: int, data: bytes, total: int, most: int, runs: list[Any], outputs: list[Any]) -> int:
    """Bisects for the smallest arena that loads, then grows it until a run gives the outputs of a large arena."""

    def loads(size: int) -> bool:
        return attempt(seconds, data, size, [], 0)[1] is not None

    def agrees(size: int) -> bool:
        given = attempt(seconds, data, size, runs, len(outputs) // max(len(runs), 1))[1]
        return given is not None and [each.tobytes() for each in given] == [each.tobytes() for each in outputs]

    low, step = (total - 1) // STEP * STEP, STEP  # `low` is always too small
    while low + step < most and not loads(low + step):
        low, step = low + step, step * 2
    while step > STEP:
        step //= 2
        if not loads(low + step):
            low += step
    size = low + STEP
    while size < most and not agrees(size):
        size, step = size + step, step * 4
    return min(size, most)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    seconds, arena_bytes, requests = pickle.load(sys.stdin.buffer)  # written by the parent alone
    results = []
    for data, runs, output_count, find_smallest in requests:
        log, outputs = attempt(seconds, data, arena_bytes, runs, output_count)
        smallest = None
        total = re.search(r"allocation total (\d+)", log)
        if outputs is not None and total is None:
            sys.exit("it did not print the arena's size")
        if find_smallest and outputs is not None and total:
            smallest = smallest_arena(seconds, data, int(total[1]), arena_bytes, runs, outputs)
        results.append((log, outputs, smallest))
    pickle.dump(results, sys.stdout.buffer)


if __name__ == "__main__":
    main()
