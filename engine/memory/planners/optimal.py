"""The exact search, with a time limit.

Two copies run at once: one here in plain Python, and a compiled one in a child process. That one is about fifty times
faster, but takes a second to start and several to compile the first time. A process can be stopped at any moment.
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
from engine.memory.planners.restarts import Incumbent, PackingSearch, setup_work
from engine.memory.problem import Buffer

WORKER = "engine.memory.planners.worker"
MOST_SETUP_WORK = 20_000_000  # some hundreds of megabytes
SLOWEST_WORK_PER_SECOND = 500_000  # in plain Python on a busy machine; attempts are sized to end in time
HEAD_START = 500_000  # the work done before a child is started: most models need less


def optimal_plan(buffers: Sequence[Buffer], enough: int, time_limit: float) -> Incumbent:
    """It stops early at a plan of `enough` bytes or fewer."""
    deadline = time.monotonic() + time_limit
    known = by_rule(buffers, FIRST_RULE)

    def work_left() -> int:
        return 0 if known.settled(enough) else int((deadline - time.monotonic()) * SLOWEST_WORK_PER_SECOND)

    try_other_rules(buffers, known, until=lambda: work_left() <= 0)
    if work_left() <= 0 or setup_work(buffers) > min(MOST_SETUP_WORK, work_left()):
        return known
    search = PackingSearch(buffers, known, enough)
    while search.work < HEAD_START and work_left() > 0:
        search.step(min(work_left(), WORK))
    if work_left() > 0:
        with _compiled_search(buffers, known, enough, deadline - time.monotonic()) as improvements:
            while work_left() > 0:
                search.step(min(work_left(), WORK))
                while not improvements.empty():
                    known.merge(improvements.get())
    return known


@contextmanager
def _compiled_search(
    buffers: Sequence[Buffer], known: Incumbent, enough: int, seconds: float
) -> Iterator[SimpleQueue[Incumbent]]:
    numbers = [(int(buffer.size), int(buffer.lower), int(buffer.upper), buffer.fixed_offset) for buffer in buffers]
    task = json.dumps({"buffers": numbers, "known": vars(known), "enough": enough, "seconds": seconds}, default=int)
    improvements: SimpleQueue[Incumbent] = SimpleQueue()
    others: list[str] = []  # the child's other output, which holds the cause if it fails

    def communicate(child: subprocess.Popen[str]) -> None:
        assert child.stdin and child.stdout  # noqa: PT018
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(task)
        for line in child.stdout:
            if line.startswith("{") and line.endswith("}\n"):
                improvements.put(Incumbent(**json.loads(line)))
            else:
                others.append(line.strip())

    with _start_worker() as child:
        listener = Thread(target=communicate, args=(child,), daemon=True)
        listener.start()
        try:
            yield improvements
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
