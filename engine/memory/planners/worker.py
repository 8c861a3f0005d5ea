"""The compiled search, as a child process. It reads a problem from stdin, and prints each improvement as JSON."""

import inspect
import json
import sys
import time
from dataclasses import replace
from typing import Any

import numba
from numba.extending import register_jitable

from engine.memory.planners import packing
from engine.memory.planners.restarts import Attempt, Incumbent, PackingSearch
from engine.memory.problem import Buffer

ATTEMPT_WORK = 1 << 32  # some seconds; it bounds how long a child outlives a parent that was killed
# The search allocates nothing and is never called from C. Saying so takes two fifths off the time to compile.
LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}


def compiled_attempt() -> Attempt:
    for name, function in inspect.getmembers(packing, inspect.isfunction):
        if name.startswith("_"):
            register_jitable(**LEAN)(function)
    return numba.njit(cache=True, **LEAN)(packing.attempt)


def main() -> None:
    task = json.loads(sys.stdin.readline())
    deadline = time.monotonic() + task["seconds"]
    known = Incumbent(**task["known"])
    buffers = [Buffer("", *numbers) for numbers in task["buffers"]]
    search = PackingSearch(buffers, known, task["enough"], compiled_attempt(), seed=1)
    while not known.settled(task["enough"]) and time.monotonic() < deadline:
        before = replace(known)
        search.step(ATTEMPT_WORK)
        if known != before:
            print(json.dumps(vars(known)), flush=True)


if __name__ == "__main__":
    main()
