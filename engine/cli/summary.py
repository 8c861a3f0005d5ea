"""Prints a plan in a terminal."""

from collections import defaultdict

from engine.backends.micro.backend import core_among
from engine.cli.console import progress_bar, say, table
from engine.common.quantities import counted, percent, size
from engine.ir import PERMUTE, OperationIndex
from engine.modules import Group, GroupKind
from engine.plan.plan import Plan
from engine.reasons import advise, outside_arenas, placement_reasons, summarize
from engine.reasons.wording import listed
from engine.views.parts.memory_charts import verdict
from engine.views.parts.spread import MEANING, plan_time, steps_spread, steps_time
from engine.views.parts.text import exact_size, sources

TOTALS = ("steps", "time", "on", "Permutes", "fallbacks", "weights")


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
        say(f"With weights and {'code' if core_among(plan.options.backends) else 'commands'}, it takes {totals}.")
    elif plan.options.budgets:
        say("A budget counts tensors only. `glassrun fit` gives the arena to configure in TFLite Micro.")
    if outside:
        say(f"The model also needs memory outside the arenas, for {outside}.")


def print_modules(plan: Plan) -> None:
    """The tree, with each run of alike modules as one line."""
    tree, rows = plan.tree, []
    for depth, group in ((-1, tree.root), *tree.outline):
        first, *others = group.instances
        copies = f"×{len(others) + 1:,}" if others else ""
        if others and first.title != others[-1].title:
            copies += f" ({first.title} to {others[-1].title})"
        name = "  " * (depth + 1) + (group.path or "the whole model")
        rows.append([name, copies, group.class_name, *_totals(plan, group)])
    say()
    table(["module", "", "class", *TOTALS], rows)
    for run in (group for group in tree.groups.values() if group.kind is GroupKind.RUN):
        for module, how in plan.totals.odd_ones(run).items():
            say(f"{module.path} is {how}, among {counted(len(run.modules), 'alike module')}.")


def print_alike_operations(plan: Plan) -> None:
    groups = sorted(plan.tree.alike_operations, key=lambda group: -plan.totals[group].us)
    say()
    rows = ([group.path, plan.lowered.label(group.members[-1]), *_totals(plan, group)] for group in groups)
    table(["module", "operation", *TOTALS], rows)


def _totals(plan: Plan, group: Group) -> list[str]:
    totals = plan.totals[group]
    shares = ", ".join(f"{name} {percent(us, totals.us)}" for name, us in totals.backend_us.items())
    counts = [f"{count:,}" if count else "" for count in (totals.permutes, totals.fallbacks)]
    weights = size(totals.weight_bytes) if totals.weight_bytes else ""
    return [f"{totals.operations:,}", steps_time(plan, group.members), shares, *counts, weights]


def _name(plan: Plan, index: OperationIndex) -> str:
    """Its name in the file, after its module's path if the name does not hold that already."""
    name, path = plan.graph.operations[index].name.partition(";")[0], plan.tree.paths[index]
    return name if path in name else f"{path} {name}".strip()


def print_explanation(plan: Plan) -> None:
    say()
    reasons = placement_reasons(plan)
    rows = ((index, plan.lowered.label(index), _name(plan, index), reasons[index]) for index in plan.timeline)
    table(["", "operation", "name", "reason"], rows)
    with progress_bar() as progress:
        advice = advise(plan, progress)
    say("\nWhat would make it faster:" if advice else "\nNo change that was tried makes it faster.")
    for piece in advice:
        say("\n    ".join([f"- {piece.sentence}", *piece.details]))
    if any(piece.fewer_fallbacks for piece in advice):
        say("`glassrun rewrite MODEL --for BACKEND --output FILE` writes the changed model.")
