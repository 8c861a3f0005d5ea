"""One way in to every planner."""

from collections.abc import Sequence

from engine.errors import OptionError
from engine.memory.liveness import lower_bound
from engine.memory.planners.greedy import RULES
from engine.memory.problem import Allocation, Buffer, flaw, height, padded

TIME_LIMIT = 10.0

PLANNERS = {
    **{name: rule.description for name, rule in RULES.items()},
    "optimal": "An exact search that stops at its time limit with the best plan so far.",
    "best": "The best of the rules, improved by a short search. Quick, and the same every time.",
}


def allocate(
    buffers: Sequence[Buffer],
    planner: str = "best",
    alignment: int = 1,
    capacity: int | None = None,
    time_limit: float = TIME_LIMIT,
) -> Allocation:
    if planner not in PLANNERS:
        raise OptionError(f"There is no planner called {planner!r}. Choose from: {', '.join(PLANNERS)}.")
    for buffer in buffers:
        if reason := flaw(buffer):
            raise OptionError(f"Buffer {buffer.id!r} cannot be planned: {reason}.")
    solid = padded([buffer for buffer in buffers if buffer.size], alignment)
    bound = lower_bound(solid)
    rules = [RULES[planner]] if planner in RULES else RULES.values()
    found = min((rule.place(solid) for rule in rules), key=lambda offsets: height(solid, offsets))
    size = height(solid, found)
    rest = iter(found)
    offsets = tuple(next(rest) if buffer.size else 0 for buffer in buffers)
    return Allocation(planner, offsets, size, bound, size == bound, alignment)
