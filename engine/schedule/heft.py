"""Heterogeneous Earliest Finish Time (Topcuoglu, Hariri and Wu, IEEE TPDS 13(3), 2002).

Take the tasks by falling upward rank, and put each where it finishes first.
"""

from engine.schedule.instance import Instance, Solution
from engine.schedule.listing import ListScheduler, list_schedule
from engine.schedule.ranks import by_falling_rank, upward_ranks


def heft(instance: Instance) -> Solution:
    ranks = upward_ranks(instance)
    return list_schedule(instance, ListScheduler("heft", ranks, by_falling_rank(instance, ranks)))
