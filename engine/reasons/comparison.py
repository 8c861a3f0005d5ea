"""What differs between two plans of one model."""

from collections.abc import Mapping
from dataclasses import dataclass

from engine.common.quantities import counted, duration, size
from engine.compiler.blueprint import Blueprint
from engine.ir import OperandIndex, Origin
from engine.reasons.origins import file_placement
from engine.reasons.wording import NO_CHANGE_US


@dataclass(frozen=True)
class Move:
    operation: Origin  # as the file has it, so that plans which fuse differently can be compared
    before: str
    after: str


@dataclass(frozen=True)
class Crossing:
    """A Permute, named by what it copies and where, because its index differs from plan to plan."""

    operand: OperandIndex
    source: str
    destination: str
    nbytes: int
    us: float


@dataclass(frozen=True)
class PlanDifference:
    """Each pair is (before, after)."""

    moved: tuple[Move, ...]
    permutes_gained: tuple[Crossing, ...]
    permutes_lost: tuple[Crossing, ...]
    predicted_us: tuple[float, float]
    permutes: tuple[int, int]
    transfer_bytes: tuple[int, int]
    partitions: tuple[int, int]
    arena_bytes: Mapping[str, tuple[int, int]]  # by backend
    sentence: str


def compare_plans(before: Blueprint, after: Blueprint) -> PlanDifference:
    was, now = file_placement(before), file_placement(after)
    moved = tuple(
        Move(origin, was[origin], now[origin]) for origin in was if now.get(origin, was[origin]) != was[origin]
    )
    old, new = _crossings(before), _crossings(after)
    gained = tuple(crossing for key, crossing in new.items() if key not in old)
    lost = tuple(crossing for key, crossing in old.items() if key not in new)
    old_arenas, new_arenas = before.arena_sizes, after.arena_sizes
    sentence = (
        f"{counted(len(moved), 'operation')} moved; {counted(len(gained), 'Permute')} gained and {len(lost):,} lost. "
        f"{_time_change(before.predicted_us, after.predicted_us)} "
        f"{_memory_change(before.arena_bytes, after.arena_bytes)}"
    )
    return PlanDifference(
        moved,
        gained,
        lost,
        (before.predicted_us, after.predicted_us),
        (len(old), len(new)),
        (sum(crossing.nbytes for crossing in old.values()), sum(crossing.nbytes for crossing in new.values())),
        (len(before.partitions), len(after.partitions)),
        {name: (old_arenas.get(name, 0), new_arenas.get(name, 0)) for name in old_arenas | new_arenas},
        sentence,
    )


def _crossings(plan: Blueprint) -> dict[tuple[OperandIndex, str, str], Crossing]:
    crossings = {}
    for index in plan.lowered.permutes:
        operand, source, destination = plan.lowered.ends(index)
        key = operand.index, source.name, destination.name
        crossings[key] = Crossing(*key, operand.nbytes, plan.timeline[index].us)
    return crossings


def _time_change(before: float, after: float) -> str:
    if abs(after - before) < NO_CHANGE_US:
        return f"The predicted time stays at {duration(after)}."
    verb = "rises" if after > before else "falls"
    return f"The predicted time {verb} by {duration(abs(after - before))} to {duration(after)}."


def _memory_change(before: int, after: int) -> str:
    if after == before:
        return f"The arenas stay at {size(after)}."
    return f"The arenas {'grow' if after > before else 'shrink'} by {size(abs(after - before))} to {size(after)}."
