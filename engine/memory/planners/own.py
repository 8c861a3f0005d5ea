"""Runs a planner that the user wrote as a plain function, and checks its answer."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral

from engine.common.own import name_of
from engine.errors import OptionError
from engine.memory.liveness import lower_bound
from engine.memory.problem import Allocation, Buffer, height
from engine.memory.validate import violations

# It returns an offset for each buffer's id. The sizes that it is given are already rounded up to the alignment.
PlannerFunction = Callable[[list[Buffer]], Mapping[str, int]]


def own_offsets(buffers: Sequence[Buffer], function: PlannerFunction, alignment: int) -> tuple[int, ...]:
    who = f"The planner {name_of(function)}"
    answer = function(list(buffers)) if buffers else {}
    if not isinstance(answer, Mapping):
        raise OptionError(f"{who} returned {type(answer).__name__}. Return a dict from each buffer's id to its offset.")
    unplaced = [buffer for buffer in buffers if not isinstance(answer.get(buffer.id), Integral)]
    if unplaced:
        raise OptionError.for_broken_rules(who, [f"{each.id!r} has no whole number as its offset" for each in unplaced])
    offsets = tuple(int(answer[buffer.id]) for buffer in buffers)
    allocation = Allocation(who, offsets, height(buffers, offsets), lower_bound(buffers), False, alignment)
    if broken := violations(buffers, allocation):
        raise OptionError.for_broken_rules(who, broken)
    return offsets
