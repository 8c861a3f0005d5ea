"""Checks the budgets that a user gave, and explains a plan that does not fit them."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

from engine.backends import DEFAULT
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.arenas.report import arena_peak
from engine.compiler.lowering import Lowered
from engine.compiler.options import VIEWS, Options
from engine.errors import BudgetError, OptionError
from engine.ir import OperandIndex
from engine.memory import Arena, Buffer

TENSORS_NAMED = 5
LONGEST_NAME = 40  # converters join the names of all the layers that they fuse


def check_budgets(options: Options) -> None:
    memories = list(dict.fromkeys([DEFAULT, *(backend.memory for backend in options.backends)]))
    memories += [backend.name for backend in options.backends if backend.places]
    for name, budget in options.budgets.items():
        if name not in memories:
            raise OptionError(f"There is no arena {name!r} to give a budget. Choose from {', '.join(memories)}.")
        if not isinstance(budget, Integral) or budget < 0:
            raise OptionError(f"The budget for {name} is {budget!r}. Give a whole number of bytes.")


def refusal(
    lowered: Lowered, memory: MemoryPlan, options: Options, fits: Callable[[dict[str, Any]], bool]
) -> BudgetError:
    """`memory` is of the plan that came closest. `fits` plans with some options changed: only what works is offered."""
    arena = next(arena for arena in memory.arenas if arena.overflow)
    remedies = [words for words, changes in _remedies(lowered, memory, options) if fits(changes)]
    advice = f"It fits with {', or with '.join(remedies)}." if remedies else "No other option that was tried fits."
    if lowered.graph.format == "tflite":
        advice += " A rewritten model may need less: try the Fit page, or glassrun fit."
    return BudgetError(f"{_cause(lowered, arena)} No placement that was tried fits. {advice}")


def _cause(lowered: Lowered, arena: Arena) -> str:
    peak, operation = arena_peak(lowered, arena)
    named = [_describe(lowered, buffer) for buffer in peak.buffers[:TENSORS_NAMED]]
    if rest := peak.buffers[TENSORS_NAMED:]:
        named.append(f"and {len(rest)} more ({sum(buffer.size for buffer in rest):,} bytes)")
    when = "At the start" if operation is None else f"During {operation} {lowered.label(operation)}"
    return (
        f"The {arena.memory.name} arena needs {arena.nbytes:,} bytes, {arena.overflow:,} more than the "
        f"{arena.budget:,} that it may take. {when}, {peak.nbytes:,} are alive at once: {', '.join(named)}."
    )


def _describe(lowered: Lowered, buffer: Buffer) -> str:
    assert buffer.tensor is not None
    operand = lowered.graph.operands[OperandIndex(buffer.tensor)]
    name = operand.name if len(operand.name) <= LONGEST_NAME else operand.name[:LONGEST_NAME] + "..."
    return f"{operand.index} {name!r} ({operand.type_text}, {buffer.size:,} bytes)"


def _remedies(lowered: Lowered, memory: MemoryPlan, options: Options) -> Iterator[tuple[str, dict[str, Any]]]:
    over = [arena for arena in memory.arenas if arena.overflow]
    only_gaps = all(not a.allocation.optimal and a.nbytes - a.allocation.lower_bound >= a.overflow for a in over)
    if only_gaps and options.planner not in ("best", "optimal"):
        yield "the planner best", {"planner": "best"}
    elif only_gaps and options.planner == "best":
        yield "the planner optimal", {"planner": "optimal"}
    if set(options.views) != set(VIEWS):
        yield "all kinds of views", {"views": VIEWS}
    if not options.reorder:
        yield "reordering", {"reorder": True}
    if options.executor.overlaps:
        yield "the linear executor", {"executor": "linear"}
    if options.pins:
        yield "no pins", {"pins": {}}
    larger = {arena.memory.name: arena.nbytes for arena in over}
    if all(name in options.budgets or lowered.memories[name].owner.emulated for name in larger):  # no real one can grow
        words = " and ".join(f"a budget of {nbytes:,} bytes for {name}" for name, nbytes in larger.items())
        yield words, {"budgets": {**options.budgets, **larger}}
