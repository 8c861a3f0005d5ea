"""The headline figures of a plan, each with its source and the effect of the last change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from engine.common.quantities import counted, duration, percent, size
from engine.compiler.blueprint import Blueprint
from engine.plan.evidence import plan_doubts
from engine.reasons import outside_arenas
from engine.reasons.board import shortfall
from engine.views.parts.charts import time_sources
from engine.views.parts.runs import Run
from engine.views.parts.spread import plan_time
from engine.views.parts.text import signed


@dataclass(frozen=True)
class Metric:
    name: str
    value: str
    note: str
    change: str = ""
    better: bool = False


def headline(plan: Blueprint, before: Blueprint | None = None, run: Run | None = None) -> Iterator[Metric]:
    def metric(name: str, measure: Callable[[Blueprint], float], write: Callable[[float], str], note: str) -> Metric:
        change = round(measure(plan) - measure(before), 2) if before else 0
        return Metric(name, write(measure(plan)), note, signed(change, write) if change else "", change < 0)

    note = time_sources(plan)
    if plan_doubts(plan):
        note += ", in doubt: see Notes"
    predicted = replace(metric("Predicted", lambda plan: plan.predicted_us, duration, note), value=plan_time(plan))
    if not plan.is_timed:
        predicted = Metric(predicted.name, predicted.value, "the file holds no NPU times")
    yield predicted
    if run:
        note = "emulated on the host" if run.emulated else "measured"
        yield Metric("Last run", run.latency, f"{note}, machine busy" if run.busy else note)
    share = percent(sum(plan.timeline[i].us for i in plan.lowered.permutes), sum(s.us for s in plan.timeline.values()))
    note = f"{share} of the time, {counted(len(plan.partitions), 'partition')}"
    yield metric("Permutes", lambda plan: len(plan.lowered.permutes), "{:,.0f}".format, note)
    yield metric("Arenas", lambda plan: plan.arena_bytes, size, _arenas_note(plan))


def _arenas_note(plan: Blueprint) -> str:
    memory = plan.memory
    if plan.compilation and plan.compilation.memory.shortfall:
        return f"does not fit the {plan.compilation.memory.budgeted} to use"
    if shortfall(plan):
        return "does not fit the board"
    if memory.fixed:
        return f"{' and '.join(plan.arena_sizes)}, by {memory.source}"
    if outside := outside_arenas(plan):
        return f"without {outside}"
    if all(arena.allocation.optimal for arena in memory.arenas):
        return "smallest for this order"
    bound = sum(arena.allocation.lower_bound for arena in memory.arenas)
    return f"{memory.nbytes / bound - 1:.1%} over the bound"
