"""The best of the rules and of a search with a fixed budget of work: quick, and the same on every machine."""

from collections.abc import Sequence

from engine.memory.liveness import lower_bound
from engine.memory.planners.greedy import RULES
from engine.memory.problem import Buffer, height
from engine.memory.search.restarts import Known, Search, setup_work

WORK = 3_000_000  # about half a second
FIRST_RULE = "wic"  # it often meets the bound, and then nothing else need run


def best_plan(buffers: Sequence[Buffer]) -> Known:
    known = by_rule(buffers, FIRST_RULE)
    if not known.settled(0) and setup_work(buffers) < WORK // 4:
        search = Search(buffers, known, 0)
        while not known.settled(0) and search.work < WORK:
            search.step(WORK - search.work)
    try_other_rules(buffers, known)
    return known


def try_other_rules(buffers: Sequence[Buffer], known: Known) -> None:
    for name, rule in RULES.items():
        if name != FIRST_RULE and not known.settled(0):
            offsets = rule.place(buffers)
            known.absorb(Known(offsets, height(buffers, offsets), 0))


def by_rule(buffers: Sequence[Buffer], name: str) -> Known:
    offsets = RULES[name].place(buffers)
    return Known(offsets, height(buffers, offsets), lower_bound(buffers))
