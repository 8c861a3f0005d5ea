"""`allocate` checks a problem and gives it to the chosen planner."""

from collections.abc import Sequence
from math import inf
from numbers import Integral

from engine.common import limits
from engine.common.own import name_of
from engine.errors import OptionError
from engine.memory.liveness import lower_bound
from engine.memory.planners.best import best_plan, by_rule
from engine.memory.planners.greedy import RULES
from engine.memory.planners.optimal import optimal_plan
from engine.memory.planners.own import PlannerFunction, own_offsets
from engine.memory.planners.restarts import Incumbent
from engine.memory.problem import LARGEST, Allocation, Buffer, fixed_top, flaw, height, padded
from engine.memory.validate import violations

TIME_LIMIT = 10.0

PLANNERS = {
    **{name: rule.description for name, rule in RULES.items()},
    "optimal": "An exact search that stops at its time limit with the best plan so far.",
    "best": "The best of the rules, improved by a short search. Quick, and the same every time.",
}


def allocate(
    buffers: Sequence[Buffer],
    planner: str | PlannerFunction = "best",
    alignment: int = 1,
    capacity: int | None = None,
    time_limit: float = TIME_LIMIT,
    *,
    check_fixed: bool = True,
) -> Allocation:
    """Give each buffer an offset, a multiple of `alignment`, so that no two share a byte while both are alive.

    Only `optimal` uses `capacity` and `time_limit`. It stops once the buffers fit, or after so many seconds;
    either way it returns its best plan, so compare that plan's size with the capacity.

    A buffer with a fixed offset stays there. Fixed offsets that overlap or are not aligned are refused, unless
    `check_fixed` is off, which is for imitating a runtime that takes them on trust.
    """
    _check(buffers, planner, alignment, capacity, time_limit)
    nonempty = padded([buffer for buffer in buffers if buffer.size], alignment)
    total = fixed_top(nonempty) + sum(buffer.size for buffer in nonempty)
    limits.check_limit("The sum of the buffers' sizes", total, LARGEST // 2)
    if check_fixed:
        _check_fixed([buffer for buffer in nonempty if buffer.fixed_offset is not None], alignment)
    if callable(planner):
        given = own_offsets(nonempty, planner, alignment)
        known = Incumbent(list(given), height(nonempty, given), lower_bound(nonempty))
    elif planner == "optimal":
        known = optimal_plan(nonempty, capacity or 0, time_limit)
    else:
        known = best_plan(nonempty) if planner == "best" else by_rule(nonempty, planner)
    placed = iter(known.offsets)
    offsets = tuple(next(placed) if buffer.size else buffer.fixed_offset or 0 for buffer in buffers)
    return Allocation(name_of(planner), offsets, known.size, lower_bound(nonempty), known.settled(0), alignment)


def check_planner(planner: str | PlannerFunction) -> None:
    if not callable(planner) and planner not in PLANNERS:
        raise OptionError(f"There is no planner {planner!r}. Choose from {', '.join(PLANNERS)}.")


def _check(
    buffers: Sequence[Buffer], planner: str | PlannerFunction, alignment: int, capacity: int | None, time_limit: float
) -> None:
    check_planner(planner)
    if not isinstance(alignment, Integral) or alignment < 1:
        raise OptionError(f"The alignment is {alignment!r}. Give a whole number of bytes, 1 or more.")
    if capacity is not None and (not isinstance(capacity, Integral) or capacity < 0):
        raise OptionError(f"The capacity is {capacity!r}. Give a whole number of bytes.")
    if not 0 < time_limit < inf:
        raise OptionError(f"The time limit is {time_limit}. Give a positive number of seconds.")
    for buffer in buffers:
        if reason := flaw(buffer):
            raise OptionError(f"Buffer {buffer.id!r} cannot be planned: {reason}.")


def _check_fixed(fixed: Sequence[Buffer], alignment: int) -> None:
    offsets = tuple(buffer.fixed_offset or 0 for buffer in fixed)
    if broken := violations(fixed, Allocation("", offsets, fixed_top(fixed), 0, False, alignment)):
        raise OptionError(f"The fixed offsets cannot be kept: {broken[0]}. Change that offset, or leave it out.")
