"""`diff`: from two models to a Diff."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from engine.backends import DEFAULT, BackendChoice
from engine.common.collector import collector_paused
from engine.common.progress import Progress, portion, silent
from engine.diffing.blame import Experiment, Tallies
from engine.diffing.causes import likely_cause
from engine.diffing.costs import OTHER, Cost, cost_by_operation
from engine.diffing.effects import Effect, find_effects, find_suspects
from engine.diffing.entries import Causes, list_entries, with_effect
from engine.diffing.hybrid import Place
from engine.diffing.matching import Matching
from engine.diffing.pairs import Pair, find_pairs
from engine.diffing.ports import Output, lost_names
from engine.diffing.repair import TARGET_DB, Repair, find_repair
from engine.diffing.result import Diff
from engine.diffing.samples import Sampler, Samples, list_samples
from engine.diffing.steps import Side
from engine.diffing.trials import harm
from engine.errors import InputError, ModelError, OptionError, RunError, UnimplementedError
from engine.frontend.loading import load
from engine.ir import Graph
from engine.passes import at_planned_sizes
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.timing import ExecTime, imported_backends

RANDOM = (
    "The inputs are random, from seed {}. They mislead for a trained model, whose ranges were set for real data: "
    "give some real inputs before you trust an error or a cause."
)
NOTABLY_CLIPPED = 0.001


def diff(
    a: Any,
    b: Any,
    inputs: Samples | None = None,
    backends: Iterable[BackendChoice] | None = None,
    times: ExecTime | None = None,
    *,
    scaling: str | None = None,
    seed: int = 0,
    target_sqnr: float = TARGET_DB,
    progress: Progress = silent,
) -> Diff:
    """Compare two models: each is a Graph, anything that `load` takes, or a Plan, which keeps its own options.

    `inputs` is a dict of arrays, a file, a folder, or an iterable of those. Without it, one random input is used.
    Costs are planned for `backends`, by default numpy, with `times` and never with this machine's stored ones.
    If B is a quantised copy whose outputs are below `target_sqnr` decibels, the result holds a repair.
    """
    if not math.isfinite(target_sqnr):
        raise OptionError(f"The target SQNR must be a number of decibels, such as {TARGET_DB:g}, not {target_sqnr}.")
    plans = _planned(a, backends, times), _planned(b, backends, times)
    costs = cost_by_operation(plans[0]), cost_by_operation(plans[1])
    progress(0, "Matching the operations")
    with collector_paused():
        matching = Matching(*(Side(at_planned_sizes(plan.model)) for plan in plans))
        pairs = find_pairs(matching)
    sampler, not_run, notes = _measure(matching, pairs, inputs, scaling, seed, portion(progress, 0.05, 0.4))
    totals = sampler.totals if sampler else Tallies()
    paired = {step for pair in pairs for step in pair.a + pair.b}
    measured = ((pair, totals.operations[pair.key]) for pair in pairs if pair.key in totals.operations)
    causes = {pair.key: likely_cause(pair, tally, paired) for pair, tally in measured if tally.count}
    effects: Mapping[Place, Effect] = {}
    repair = None
    if sampler:
        try:
            effects, repair = _try(sampler, causes, target_sqnr, portion(progress, 0.4, 1))
        except RunError as error:
            notes.append(f"The layers are ranked by their own errors, since their effect could not be tried. {error}")
    entries = (with_effect(entry, effects) for entry in list_entries(matching, pairs, totals, causes, costs))
    outputs = tuple(output for output in totals.outputs.values() if not output.way)
    ports = (("A", matching.a.outputs), ("B", matching.b.outputs))
    return Diff(
        plans,
        tuple(entries),
        outputs,
        tuple(f"{side}'s {x.name!r}" for side, steps in ports for x in steps if x not in matching.partner),
        (costs[0].get(OTHER, Cost()), costs[1].get(OTHER, Cost())),
        totals.samples,
        not_run,
        tuple(notes),
        _worse_than(outputs, totals.outputs.values()),
        tuple(lost_names(matching)),
        repair,
    )


def _planned(model: Any, backends: Iterable[BackendChoice] | None, times: ExecTime | None) -> Plan:
    if isinstance(model, Plan):
        return model
    times = ExecTime() if times is None else times
    if backends is None:
        backends = list(imported_backends(times)) or [DEFAULT]
    return compile(model if isinstance(model, Graph) else load(model), backends, times)


def _measure(
    matching: Matching, pairs: list[Pair], inputs: Samples | None, scaling: str | None, seed: int, progress: Progress
) -> tuple[Sampler | None, str, list[str]]:
    """The runs, the reason if the models cannot be run, and notes. Only a fault in the user's inputs is an error."""
    try:
        sampler = Sampler(Experiment(matching, pairs), scaling)
        if inputs is None:
            progress(0.2, "Running both models")
            sampler.add(sampler.random(seed))
            return sampler, "", [RANDOM.format(seed)]
    except (InputError, ModelError, RunError, UnimplementedError) as error:
        return None, str(error), []
    samples: Iterable[Any] = list_samples(inputs, len(matching.a.inputs))
    samples = list(samples) if not isinstance(inputs, Iterator) else samples  # files are listed here, but not read
    for done, sample in enumerate(samples):
        progress(done / len(samples) if isinstance(samples, Sized) else 0.5, f"Running both models on input {done + 1}")
        sampler.add(sample)
    if not sampler.totals.samples:
        raise InputError("No inputs were given. Give at least one, or leave them out to use random ones.")
    notes = list(sampler.notes)
    for name, tally in sampler.totals.inputs.items():
        if tally.clipped > NOTABLY_CLIPPED * tally.count:
            notes.append(
                f"B's input {name!r} clips {tally.clipped / tally.count:.1%} of the values. Check their scale."
            )
    return sampler, "", notes


def _try(
    sampler: Sampler, causes: Causes, target_db: float, progress: Progress
) -> tuple[Mapping[Place, Effect], Repair | None]:
    kept, tallies = sampler.kept, sampler.totals.operations
    if not harm(kept[0].outputs):
        return {}, None
    suspects = find_suspects(kept[0].experiment.hybrid, tallies, causes)
    if not suspects:
        return {}, None
    effects = find_effects(suspects, kept, portion(progress, 0, 0.5))
    return effects, find_repair(suspects, kept, tallies, target_db, portion(progress, 0.5, 1))


def _worse_than(matched: Sequence[Output], outputs: Iterable[Output]) -> tuple[Output, ...]:
    usual = {output.a: output for output in matched}
    return tuple(
        x for x in outputs if x.way and (x.a not in usual or x.db < usual[x.a].db or x.with_nan > usual[x.a].with_nan)
    )
