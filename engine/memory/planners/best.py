"""The best of the rules and of a search with a fixed budget of work: quick, and the same every time."""

from collections.abc import Callable, Sequence

from engine.memory.liveness import lower_bound
from engine.memory.planners.greedy import RULES
from engine.memory.planners.restarts import Incumbent, PackingSearch, setup_work
from engine.memory.problem import Buffer, fixed_top, height

WORK = 3_000_000  # under a second
WORK_PER_BUFFER = 500  # enough for one attempt to get through a very long model
FIRST_RULE = "wic"  # it often meets the bound, and then nothing else need run


def best_plan(buffers: Sequence[Buffer]) -> Incumbent:
    known = by_rule(buffers, FIRST_RULE)
    budget = max(WORK, WORK_PER_BUFFER * len(buffers))
    if not known.settled(0) and setup_work(buffers) < budget // 4:
        search = PackingSearch(buffers, known, 0)
        while not known.settled(0) and search.work < budget:
            search.step(budget - search.work)
    try_other_rules(buffers, known, until=lambda: known.settled(0))
    return known


def try_other_rules(buffers: Sequence[Buffer], known: Incumbent, until: Callable[[], bool]) -> None:
    for name in RULES:
        if name != FIRST_RULE and not until():
            known.merge(by_rule(buffers, name))


def by_rule(buffers: Sequence[Buffer], name: str) -> Incumbent:
    offsets = RULES[name].place(buffers)
    return Incumbent(offsets, height(buffers, offsets), max(lower_bound(buffers), fixed_top(buffers)))
