"""A plan in a terminal."""

from collections import defaultdict

from engine.cli.console import say, table
from engine.ir import PERMUTE
from engine.runtime.plan import Plan
from engine.runtime.simulation import Span
from engine.views.charts import verdict
from engine.views.text import counted, duration, exact_size, sources


def print_summary(plan: Plan) -> None:
    lowered, schedule, options = plan.lowered, plan.placement.schedule, plan.options
    say(
        f"{plan.model.name}: {counted(len(plan.model.operations), 'operation')} as {counted(len(lowered.units), 'unit')}"
        f" in {counted(len(plan.partitions), 'partition')}, with {counted(len(lowered.permutes), 'Permute')}"
    )
    bound = "optimal for these times" if schedule.optimal else f"the lower bound is {duration(schedule.lower_bound)}"
    say(
        f"Predicted {duration(plan.predicted_us)} (scheduler {options.scheduler}, {options.executor} executor): {bound}\n"
    )

    spans: dict[str, list[Span]] = defaultdict(list)
    for index, span in plan.timeline.items():
        spans[lowered.backends[index].name if index in lowered.units else PERMUTE].append(span)
    table(
        ["work", "steps", "time", "times are"],
        (
            (name, len(found), duration(sum(span.us for span in found)), sources(span.source for span in found))
            for name, found in spans.items()
        ),
    )
    say()
    table(["arena", "size", ""], ((a.backend.name, exact_size(a.nbytes), verdict(a)) for a in plan.memory.arenas))
    for partition in plan.partitions:
        if not partition.is_supported:
            say(f"On the fake backend: {partition.reason}.")


def print_explanation(plan: Plan) -> None:
    say()
    table(
        ["", "operation", "backend", "time", "reason"],
        (
            (
                f"@{step['id']}",
                step["label"],
                step["backend"],
                duration(step["end_us"] - step["start_us"]),
                step["reason"],
            )
            for step in plan.to_dict()["operations"]
        ),
    )
