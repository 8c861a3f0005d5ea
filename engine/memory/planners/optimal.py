"""The exact search, for as long as it is allowed.

It runs twice over: here in plain Python, and compiled in a child process, which is some fifty times faster but
takes a second to start and several to compile the first time. Being a process, it can be stopped at any moment.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from engine.common.home import home
from engine.memory.planners.best import FIRST_RULE, WORK, by_rule, try_other_rules
from engine.memory.problem import Buffer
from engine.memory.search.restarts import Known, Search, setup_work

WORKER = "engine.memory.search.worker"
MOST_SETUP_WORK = 20_000_000  # some hundreds of megabytes
SLOWEST_WORK_A_SECOND = 500_000  # of plain Python on a busy machine; an attempt is cut to end in time at this pace
HEAD_START = 500_000  # the work done before a child is started: most models need less


def optimal_plan(buffers: Sequence[Buffer], enough: int, time_limit: float) -> Known:
    """It stops early at a plan of `enough` bytes or fewer."""
    deadline = time.monotonic() + time_limit
    known = by_rule(buffers, FIRST_RULE)

    def work_left() -> int:
        return 0 if known.settled(enough) else int((deadline - time.monotonic()) * SLOWEST_WORK_A_SECOND)

    try_other_rules(buffers, known, until=lambda: work_left() <= 0)
    if work_left() <= 0 or setup_work(buffers) > min(MOST_SETUP_WORK, work_left()):
        return known
    search = Search(buffers, known, enough)
    while search.work < HEAD_START and work_left() > 0:
        search.step(min(work_left(), WORK))
    if work_left() > 0:
        with _compiled_search(buffers, known, enough, deadline - time.monotonic()) as advances:
            while work_left() > 0:
                search.step(min(work_left(), WORK))
                while not advances.empty():
                    known.absorb(advances.get())
    return known


@contextmanager
def _compiled_search(
    buffers: Sequence[Buffer], known: Known, enough: int, seconds: float
) -> Iterator[SimpleQueue[Known]]:
    numbers = [(int(buffer.size), int(buffer.lower), int(buffer.upper)) for buffer in buffers]
    task = json.dumps({"buffers": numbers, "known": vars(known), "enough": enough, "seconds": seconds}, default=int)
    advances: SimpleQueue[Known] = SimpleQueue()
    others: list[str] = []  # whatever else the child says, which is why it failed if it did

    def converse(child: subprocess.Popen[str]) -> None:
        assert child.stdin and child.stdout  # noqa: PT018
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(task)
        for line in child.stdout:
            if line.startswith("{") and line.endswith("}\n"):
                advances.put(Known(**json.loads(line)))
            else:
                others.append(line.strip())

    with _start_worker() as child:
        listener = Thread(target=converse, args=(child,), daemon=True)
        listener.start()
        try:
            yield advances
        finally:
            failed = child.poll()
            child.kill()
            listener.join()
    if failed:
        cause = others[-1] if others else f"exit status {failed}"
        warnings.warn(f"The compiled search failed ({cause}), so only the much slower plain one ran.", stacklevel=1)


def _start_worker() -> subprocess.Popen[str]:
    search_path = [str(Path(__file__).resolve().parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", WORKER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path), "NUMBA_CACHE_DIR": str(home() / "numba")},
    )
