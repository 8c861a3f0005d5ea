"""The exact search, with a time limit.

Two copies run at once: one here in plain Python, and a compiled one in a child process. That one is about fifty times
faster, but takes a second to start and several to compile the first time. A process can be stopped at any moment.
"""

import json
import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from engine.common.cache import DiskCache
from engine.common.children import Child
from engine.memory.planners.best import FIRST_RULE, WORK, by_rule, try_other_rules
from engine.memory.planners.restarts import Incumbent, PackingSearch, setup_work
from engine.memory.problem import Buffer

WORKER = "engine.memory.planners.worker"
NUMBA_FILES = DiskCache("numba", 16 << 20)
NUMBA_BYTES = 1 << 20  # about what one compilation writes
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
    if work_left() <= 0:
        return known
    with _compiled_search(buffers, known, enough, deadline - time.monotonic()) as child:
        while work_left() > 0:
            search.step(min(work_left(), WORK))
            for line in child.lines_so_far():
                if line.startswith(b"{"):  # numba may print too
                    known.merge(Incumbent(**json.loads(line)))
        if not child.is_running and not (reply := child.finish()).answered:
            NUMBA_FILES.clear()  # numba does not check its files, and would fail on a damaged one every time
            message = f"The compiled search failed, so only the much slower plain one ran. The cause: {reply.cause}."
            warnings.warn(message, stacklevel=1)
    return known


def _compiled_search(buffers: Sequence[Buffer], known: Incumbent, enough: int, seconds: float) -> Child:
    numbers = [(int(buffer.size), int(buffer.lower), int(buffer.upper), buffer.fixed_offset) for buffer in buffers]
    task = json.dumps({"buffers": numbers, "known": vars(known), "enough": enough, "seconds": seconds}, default=int)
    search_path = [str(Path(__file__).resolve().parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"PYTHONPATH": os.pathsep.join(search_path), "NUMBA_CACHE_DIR": str(NUMBA_FILES.folder())}
    NUMBA_FILES.grew(NUMBA_BYTES)
    child = Child(["-m", WORKER], environment=environment)
    child.send(task.encode() + b"\n")
    return child
