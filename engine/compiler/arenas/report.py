"""Reports on a plan's arenas: their peaks, other planners' results, and what views save."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from engine.compiler.arenas.allocation import plan_memory
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.lowering import Lowered
from engine.compiler.options import VIEWS, Options
from engine.ir import OperationIndex
from engine.memory import PLANNERS, Allocation, Arena, Memory, Peak, allocate, peak
from engine.memory.planners.own import PlannerFunction

# An arena's size is tensors only. It is not the arena size to configure on a device.
LEFT_OUT = (
    "Weights and other constants, which a backend keeps apart and may repack.",
    "The scratch that a kernel takes while it runs.",
    "Tensors whose shape depends on data, and states that outlive a run.",
    "A runtime's own bookkeeping, such as the tail section of TFLite Micro's arena.",
)


@dataclass(frozen=True)
class ViewSaving:
    kind: str
    views: int  # how many there are when all kinds are on
    nbytes: int  # how much larger the arenas are with this kind alone switched off


def every_arena(memory: MemoryPlan, memories: Iterable[Memory]) -> dict[str, Arena]:
    """By name, the largest first. A memory that the plan leaves unused has an empty arena, which can have a budget."""
    arenas = memory.largest_first
    unused = [] if memory.fixed else [each for each in memories if each.name not in arenas]
    return arenas | {each.name: Arena(each, (), allocate((), "best")) for each in unused}


def arena_peak(lowered: Lowered, arena: Arena) -> tuple[Peak, OperationIndex | None]:
    """When the most bytes are alive, and the operation that runs then, if that step is one of the plan's."""
    highest = peak(arena.buffers, arena.memory.alignment)
    return highest, None if arena.own_steps or not lowered.order else lowered.order[highest.step]


def compare_planners(
    arena: Arena, time_limit: float = 2.0, own: PlannerFunction | None = None
) -> dict[str, Allocation]:
    """The arena's buffers under every planner. Offsets are in the order of `arena.buffers`."""
    planners: list[str | PlannerFunction] = [own, *PLANNERS] if own else [*PLANNERS]
    allocations = (allocate(arena.buffers, each, arena.memory.alignment, time_limit=time_limit) for each in planners)
    return {allocation.planner: allocation for allocation in allocations}


def view_savings(lowered: Lowered, options: Options) -> list[ViewSaving]:
    """What each kind of view saves, found by planning without it. The last entry, "all", is for all kinds."""
    shared = plan_memory(lowered, replace(options, views=VIEWS))
    used = [view.kind for view in shared.views.values()]

    def saving(name: str, off: tuple[str, ...]) -> ViewSaving:
        count = sum(kind in off for kind in used)
        others = tuple(kind for kind in VIEWS if kind not in off)
        without = plan_memory(lowered, replace(options, views=others)) if count else shared
        return ViewSaving(name, count, without.nbytes - shared.nbytes)

    return [*(saving(kind, (kind,)) for kind in VIEWS), saving("all", VIEWS)]
