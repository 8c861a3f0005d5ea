"""The rows of a Diff: each operation of either model, with all that was found about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from engine.diffing.blame import Tallies
from engine.diffing.causes import Cause, CauseKind
from engine.diffing.costs import Cost
from engine.diffing.effects import Effect
from engine.diffing.hybrid import Place
from engine.diffing.matching import Matching
from engine.diffing.pairs import Pair
from engine.diffing.result import Entry, Status
from engine.diffing.steps import Layer, Side
from engine.ir import Node, Origin
from engine.ops import Kind

Causes = Mapping[tuple[int, int], Cause | None]  # of each pair that was measured
Costs = tuple[Mapping[int, Cost], Mapping[int, Cost]]


def list_entries(
    matching: Matching, pairs: Sequence[Pair], totals: Tallies, causes: Causes, costs: Costs
) -> Iterator[Entry]:
    a, b = matching.a, matching.b
    matched = [_matched(pair, totals, causes, costs) for pair in pairs]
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


def _matched(pair: Pair, totals: Tallies, causes: Causes, costs: Costs) -> Entry:
    ours, theirs = (_origins(nodes) for nodes in pair.members)
    was, now = (
        sum((table.get(origin.index, Cost()) for origin in origins), Cost())
        for table, origins in zip(costs, (ours, theirs), strict=True)
    )
    status = Status.CHANGED if pair.changes else Status.SAME
    entry = Entry(status, ours, theirs, (was, now), pair.changes, pair.doubt)
    if pair.key not in causes:
        return entry
    tally = totals.operations[pair.key]
    channel, channel_db = tally.worst_channel() or (None, None)
    return replace(
        entry,
        sqnr_db=tally.so_far.db,
        own_sqnr_db=tally.own.db,
        clipped=tally.clipped / max(tally.count, 1),
        worst_channel=channel,
        worst_channel_sqnr_db=channel_db,
        cause=causes[pair.key],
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


def with_effect(entry: Entry, effects: Mapping[Place, Effect]) -> Entry:
    effect = effects.get((entry.a, entry.b))
    if effect and entry.status in (Status.ADDED, Status.REMOVED):
        return replace(entry, effect=effect, cause=Cause(CauseKind.CHANGED, f"only {entry.place[0]} has it"))
    return replace(entry, effect=effect)
