"""How much of a stretch of time this process lost to other programs."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, process_time

PROC = Path("/proc")
TICK_S = 0.02  # the system's counters move in steps of 10 to 16 ms, so a smaller loss cannot be told from none


@dataclass(frozen=True)
class Usage:
    """Running totals, in seconds. Only the difference between two readings means anything."""

    wall: float
    own: float  # this process's CPU time
    queued: float | None = None  # how long its threads were ready to run but had no core; None if the system hides it
    machine: float = 0.0  # the CPU time of all programs
    stolen: float = 0.0  # what a hypervisor gave to other virtual machines


def usage() -> Usage:
    wall, own = monotonic(), process_time()
    try:
        totals = (PROC / "stat").read_text().split(maxsplit=9)[1:9]
        user, nice, system, _, _, _, _, stolen = (int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in totals)
    except OSError:  # not Linux
        return Usage(wall, own)
    queued = []
    for path in PROC.glob("self/task/*/schedstat"):
        with suppress(OSError):  # the thread has just ended
            queued.append(int(path.read_text().split()[1]) / 1e9)
    return Usage(wall, own, sum(queued) if queued else None, user + nice + system, stolen)


def lost_share(before: Usage, after: Usage, *, on_host: bool) -> float:
    """From 0 to 1. `on_host` says that all the work was on this processor, so that no time went on waiting for a GPU.

    CPU time alone can hide a loss, since a BLAS thread spins while its partner waits for a core. Time in the run queue
    shows it. Our threads also queue behind each other, so that time counts only as far as other programs ran.
    """
    wall, own = after.wall - before.wall, after.own - before.own
    if before.queued is None or after.queued is None:
        lost = wall - own if on_host else 0.0
    else:
        others = max(after.machine - before.machine - own, 0.0)
        stolen_from_us = (after.stolen - before.stolen) * own / (own + others) if own else 0.0
        lost = min(after.queued - before.queued, others) + stolen_from_us
    return min((lost - TICK_S) / wall, 1.0) if lost > TICK_S else 0.0
