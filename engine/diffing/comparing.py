"""`diff`: from two models to a Diff."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from typing import Any

from engine.backends import DEFAULT, BackendChoice
from engine.common.collector import collector_paused
from engine.common.progress import Progress, silent
from engine.diffing.blame import Experiment, Totals
from engine.diffing.causes import likely_cause
from engine.diffing.costs import OTHER, Cost, cost_by_operation
from engine.diffing.matching import Matching
from engine.diffing.pairs import Pair, find_pairs
from engine.diffing.result import Diff, Entry, Output, Status
from engine.diffing.samples import Sampler, Samples, list_samples
from engine.diffing.steps import Layer, Side
from engine.errors import InputError, ModelError, RunError, UnimplementedError
from engine.frontend.loading import load
from engine.ir import Graph, Node, Origin
from engine.ops import Kind
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.timing import ExecTime, imported_backends

RANDOM = (
    "The inputs are random, from seed {}. They mislead for a trained model, whose ranges were set for real data: "
    "give some real inputs before you trust an error or a cause."
)
NOTABLY_CLIPPED = 0.001

Costs = tuple[Mapping[int, Cost], Mapping[int, Cost]]


def diff(
    a: Any,
    b: Any,
    inputs: Samples | None = None,
    backends: Iterable[BackendChoice] | None = None,
    times: ExecTime | None = None,
    *,
    scaling: str | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Diff:
    """Compare two models: each is a Graph, anything that `load` takes, or a Plan, which keeps its own options.

    `inputs` is a dict of arrays, a file, a folder, or an iterable of those. Without it, one random input is used.
    Costs are planned for `backends`, by default numpy, with `times` and never with this machine's stored ones.
    """
    plans = _planned(a, backends, times), _planned(b, backends, times)
    progress(0, "Matching the operations")
    with collector_paused():
        matching = Matching(Side(plans[0].model), Side(plans[1].model))
        pairs = find_pairs(matching)
    totals, not_run, notes = _measure(matching, pairs, inputs, scaling, seed, progress)
    costs = cost_by_operation(plans[0]), cost_by_operation(plans[1])
    ports = (("A", matching.a.outputs), ("B", matching.b.outputs))
    return Diff(
        plans,
        tuple(_entries(matching, pairs, totals, costs)),
        tuple(Output(*names, error) for names, error in totals.outputs.items()),
        tuple(f"{side}'s {x.name!r}" for side, steps in ports for x in steps if x not in matching.partner),
        (costs[0].get(OTHER, Cost()), costs[1].get(OTHER, Cost())),
        totals.samples,
        not_run,
        tuple(notes),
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
) -> tuple[Totals, str, list[str]]:
    """The totals, the reason if the models cannot be run, and notes. Only a fault in the user's inputs is an error."""
    try:
        sampler = Sampler(Experiment(matching, pairs), scaling)
        if inputs is None:
            progress(0.2, "Running both models")
            sampler.add(sampler.random(seed))
            return sampler.totals, "", [RANDOM.format(seed)]
    except (InputError, ModelError, RunError, UnimplementedError) as error:
        return Totals(), str(error), []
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
    return sampler.totals, "", notes


def _entries(matching: Matching, pairs: Sequence[Pair], totals: Totals, costs: Costs) -> Iterator[Entry]:
    a, b = matching.a, matching.b
    paired = {step for pair in pairs for step in pair.a + pair.b}
    matched = [_matched(pair, totals, paired, costs) for pair in pairs]
    by_a = {origin.index: entry for entry in matched for origin in entry.a_members}
    by_b = {origin.index: entry for entry in matched for origin in entry.b_members}

    removed_after: dict[Entry | None, list[Entry]] = defaultdict(list)
    latest = None
    for origin in _origins(a.graph.nodes()):
        latest = by_a.get(origin.index, latest)
        if origin.index not in by_a:
            cost = costs[0].get(origin.index, Cost())
            removed_after[latest].append(Entry(Status.REMOVED, (origin,), (), (cost, Cost())))

    yield from removed_after[None]
    tiles = _tiles(matching)
    for origin in _origins(b.graph.nodes()):
        if origin.index not in by_b:
            cost = costs[1].get(origin.index, Cost())
            yield Entry(Status.ADDED, (), (origin,), (Cost(), cost), tiles.get(origin.index, ()))
        elif (entry := by_b[origin.index]).b == origin.index:
            yield entry
            yield from removed_after[entry]


def _matched(pair: Pair, totals: Totals, paired: set[Layer], costs: Costs) -> Entry:
    ours, theirs = (_origins(nodes) for nodes in pair.members)
    was, now = (
        sum((table.get(origin.index, Cost()) for origin in origins), Cost())
        for table, origins in zip(costs, (ours, theirs), strict=True)
    )
    status = Status.CHANGED if pair.changes else Status.SAME
    entry = Entry(status, ours, theirs, (was, now), pair.changes, pair.doubt)
    if (tally := totals.operations.get(pair.key)) is None:
        return entry
    channel, channel_db = tally.worst_channel() or (None, None)
    return replace(
        entry,
        sqnr_db=tally.so_far.db,
        own_sqnr_db=tally.own.db,
        clipped=tally.clipped / max(tally.count, 1),
        worst_channel=channel,
        worst_channel_sqnr_db=channel_db,
        cause=likely_cause(pair, tally, paired),
        histograms=tally.histograms,
    )


def _origins(nodes: Iterable[Node]) -> tuple[Origin, ...]:
    origins = (node.operation.origins or [Origin(node.index, node.type, node.operation.name)] for node in nodes)
    return tuple({origin.index: replace(origin, index=int(origin.index)) for origin in chain(*origins)}.values())


def _tiles(matching: Matching) -> dict[int, tuple[str, ...]]:
    """Describes each added product that has the weights of a removed one, and a smaller result."""

    def unmatched(side: Side) -> Iterator[tuple[bytes, Layer]]:
        for step in side.steps:
            if step not in matching.partner and step.kind is Kind.PRODUCT and step.sketch is not None:
                yield step.sketch.tobytes(), step

    wholes = dict(unmatched(matching.a))
    return {
        step.lead.operation.file_index: (f"a tile of A@{wholes[weights].lead.operation.file_index}",)
        for weights, step in unmatched(matching.b)
        if weights in wholes and step.size < wholes[weights].size
    }
