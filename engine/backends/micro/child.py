"""The child process of `trials`. It is run as a script, so that it starts without importing Glassrun.

It reads a list of tasks from stdin and writes a result for each to stdout. TFLite Micro prints from C and may abort,
above all in an arena that is too small, so every attempt runs in a fork of its own.
"""

import functools
import os
import pickle
import re
import resource
import signal
import sys
import tempfile
from typing import Any

from tflite_micro.python.tflite_micro import runtime

STEP = 16  # the arena's alignment

# The wrapper parses the whole model in Python for each interpreter. The forks inherit this cache instead.
runtime.count_resource_variables = functools.lru_cache(1)(runtime.count_resource_variables)


def load_and_run(data: bytes, arena_bytes: int, runs: list[Any], output_count: int) -> list[Any]:
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_bytes)
    interpreter.print_allocations()
    print("Invoking", file=sys.stderr, flush=True)
    outputs = []
    for inputs in runs:
        for position, array in enumerate(inputs):
            interpreter.set_input(array, position)
        if status := interpreter.invoke():
            raise RuntimeError(f"Invoke returned the status {status}")
        outputs += [interpreter.get_output(position).copy() for position in range(output_count)]
    return outputs


def attempt(seconds: int, *task: Any) -> tuple[str, list[Any] | None]:
    """What the runtime printed, and the outputs of all runs, or None if it failed."""
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as result:
        if not (fork := os.fork()):
            try:
                signal.alarm(seconds)
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                pickle.dump(load_and_run(*task), result)
                result.flush()
                os._exit(0)
            except Exception as error:
                print(f"Exception: {error}", file=sys.stderr, flush=True)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
        log.seek(0)
        result.seek(0)
        text = log.read().decode(errors="replace")
        if status == -signal.SIGALRM:
            text += f"\nit did not finish within {seconds} s"
        elif status < 0:
            text += f"\nit crashed with {signal.Signals(-status).name}"
        return text, None if status else pickle.load(result)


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
        low += 0 if loads(low + step) else step
    size = low + STEP
    while size < most and not agrees(size):
        size, step = size + step, step * 4
    return min(size, most)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    seconds, arena_bytes, tasks = pickle.load(sys.stdin.buffer)  # written by the parent alone
    results = []
    for data, runs, output_count, find_smallest in tasks:
        runtime.count_resource_variables(data)
        log, outputs = attempt(seconds, data, arena_bytes, runs, output_count)
        smallest = None
        if find_smallest and outputs is not None and (total := re.search(r"allocation total (\d+)", log)):
            smallest = smallest_arena(seconds, data, int(total[1]), arena_bytes, runs, outputs)
        results.append((log, outputs, smallest))
    pickle.dump(results, sys.stdout.buffer)


if __name__ == "__main__":
    main()
