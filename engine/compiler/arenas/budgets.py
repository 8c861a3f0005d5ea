"""Memory budgets: a plan that does not fit says which tensors make it so."""

from collections.abc import Iterator
from numbers import Integral

from engine.backends import DEFAULT
from engine.compiler.arenas.allocation import Arena, MemoryPlan
from engine.compiler.arenas.report import LiveBuffer, arena_peak
from engine.compiler.lowering import Lowered
from engine.compiler.options import VIEWS, Options
from engine.errors import BudgetError, OptionError

TENSORS_NAMED = 5
LONGEST_NAME = 40  # converters join the names of all the layers that they fuse


def check_budgets(lowered: Lowered, memory: MemoryPlan, options: Options) -> None:
    memories = list(dict.fromkeys([DEFAULT, *(backend.memory for backend in options.backends)]))
    for name, budget in options.budgets.items():
        if name not in memories:
            raise OptionError(f"There is no arena {name!r} to give a budget. Choose from {', '.join(memories)}.")
        if not isinstance(budget, Integral) or budget < 0:
            raise OptionError(f"The budget for {name} is {budget!r}. Give a whole number of bytes.")
    for arena in memory.arenas:
        if arena.overflow:
            raise BudgetError(f"{_cause(lowered, arena)} Try {', or '.join(_remedies(arena, options))}.")


def _cause(lowered: Lowered, arena: Arena) -> str:
    peak = arena_peak(lowered, arena)
    named = [_describe(buffer) for buffer in peak.tensors[:TENSORS_NAMED]]
    if rest := peak.tensors[TENSORS_NAMED:]:
        named.append(f"and {len(rest)} more ({sum(buffer.nbytes for buffer in rest):,} bytes)")
    when = "At the start" if peak.operation is None else f"During {peak.operation} {lowered.label(peak.operation)}"
    return (
        f"The {arena.memory.name} arena needs {arena.nbytes:,} bytes, {arena.overflow:,} more than the "
        f"{arena.budget:,} that it may take. {when}, {peak.nbytes:,} are alive at once: {', '.join(named)}."
    )


def _describe(buffer: LiveBuffer) -> str:
    operand = buffer.source
    name = operand.name if len(operand.name) <= LONGEST_NAME else operand.name[:LONGEST_NAME] + "..."
    return f"{operand.index} {name!r} ({operand.type_text}, {buffer.nbytes:,} bytes)"


def _remedies(arena: Arena, options: Options) -> Iterator[str]:
    gaps = arena.nbytes - arena.allocation.lower_bound
    if gaps >= arena.overflow and not arena.allocation.optimal:
        searching = "a longer time limit" if options.planner == "optimal" else "the planner optimal"
        yield f"{searching}, since {gaps:,} bytes are gaps"
    if set(options.views) != set(VIEWS):
        yield "all kinds of views"
    if not options.reorder:
        yield "reordering"
    if options.executor.overlaps:
        yield "the linear executor"
    if arena.memory.name != DEFAULT:
        yield "pinning that operation to another backend"
    yield "smaller inputs"
    yield f"a larger budget for {arena.memory.name}"
