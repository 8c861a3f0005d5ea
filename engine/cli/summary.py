"""A plan in a terminal."""

from collections import defaultdict

from engine.cli.console import progress_bar, say, table
from engine.common.quantities import counted, duration
from engine.compiler.simulation import Span
from engine.ir import PERMUTE
from engine.plan.plan import Plan
from engine.reasons import advise, placement_reasons, summarize
from engine.views.parts.charts import verdict
from engine.views.parts.text import exact_size, sources


def print_summary(plan: Plan) -> None:
    lowered = plan.lowered
    operations, units = counted(len(plan.model.operations), "operation"), counted(len(lowered.units), "unit")
    partitions, permutes = counted(len(plan.partitions), "partition"), counted(len(lowered.permutes), "Permute")
    say(f"{plan.model.name}: {operations} as {units} in {partitions}, with {permutes}.")
    say("\n".join(summarize(plan).sentences) + "\n")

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
    table(
        ["arena", "size", ""],
        ((a.backend.name, exact_size(a.nbytes), verdict(a.allocation)) for a in plan.memory.arenas),
    )
    for partition in plan.partitions:
        if not partition.is_supported:
            say(f"On the fake backend: {partition.reason}.")


def print_explanation(plan: Plan) -> None:
    say()
    reasons = placement_reasons(plan)
    table(["", "operation", "reason"], ((index, plan.lowered.label(index), reasons[index]) for index in plan.timeline))
    with progress_bar() as progress:
        advice = advise(plan, progress)
    say("\nWhat would make it faster:" if advice else "\nNo change that was tried makes it faster.")
    for piece in advice:
        say(f"- {piece.sentence}")
