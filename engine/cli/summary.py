"""Prints a plan in a terminal."""

from collections import defaultdict

from engine.cli.console import progress_bar, say, table
from engine.common.quantities import counted
from engine.ir import PERMUTE, OperationIndex
from engine.plan.plan import Plan
from engine.reasons import advise, outside_arenas, placement_reasons, summarize
from engine.reasons.wording import listed
from engine.views.parts.memory_charts import verdict
from engine.views.parts.spread import MEANING, plan_time, steps_spread, steps_time
from engine.views.parts.text import exact_size, sources


def print_summary(plan: Plan) -> None:
    lowered = plan.lowered
    operations, units = counted(len(plan.model.operations), "operation"), counted(len(lowered.units), "unit")
    partitions, permutes = counted(len(plan.partitions), "partition"), counted(len(lowered.permutes), "Permute")
    say(f"{plan.model.name}: {operations} as {units} in {partitions}, with {permutes}.")
    say("\n".join(summarize(plan).sentences) + "\n")

    steps: dict[str, list[OperationIndex]] = defaultdict(list)
    for index in plan.timeline:
        steps[lowered.backends[index].name if index in lowered.units else PERMUTE].append(index)
    table(
        ["work", "steps", "time", "times are"],
        (
            (name, len(indices), steps_time(plan, indices), sources(plan.timeline[i].source for i in indices))
            for name, indices in steps.items()
        ),
    )
    if steps_spread(plan, plan.timeline) is not None:
        say(f"The latency is {plan_time(plan)}; {MEANING}.")
    say()
    _print_memory(plan)
    for partition in plan.partitions:
        if not partition.is_supported:
            say(f"On the fake backend: {partition.reason}.")


def _print_memory(plan: Plan) -> None:
    outside, used = outside_arenas(plan), plan.memory.used
    scope = " for its own tensors" if outside else ""
    rows = ((arena.memory.name, exact_size(arena.nbytes), verdict(arena) + scope) for arena in plan.memory.arenas)
    table(["arena", "size", ""], rows)
    if used:
        totals = listed([f"{exact_size(nbytes)} of {name}" for name, nbytes in used.items()])
        say(f"With weights and commands, it takes {totals}.")
    elif plan.options.budgets:
        say("A budget counts tensors only. `glassrun fit` gives the arena to configure in TFLite Micro.")
    if outside:
        say(f"The model also needs memory outside the arenas, for {outside}.")


def print_explanation(plan: Plan) -> None:
    say()
    reasons = placement_reasons(plan)
    table(["", "operation", "reason"], ((index, plan.lowered.label(index), reasons[index]) for index in plan.timeline))
    with progress_bar() as progress:
        advice = advise(plan, progress)
    say("\nWhat would make it faster:" if advice else "\nNo change that was tried makes it faster.")
    for piece in advice:
        say("\n    ".join([f"- {piece.sentence}", *piece.details]))
    if any(piece.fewer_fallbacks for piece in advice):
        say("`glassrun rewrite MODEL --for BACKEND --output FILE` writes the changed model.")
