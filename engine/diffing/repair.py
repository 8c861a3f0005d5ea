"""The repair: a short list of nodes to leave unquantised, so that the outputs reach a target.

The screened harms put the possible moves in order. Trials then find how many of them are needed, and drop the nodes
that the target can do without. So the promised SQNR is always that of a run.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from engine.common.progress import Progress
from engine.diffing.effects import Suspect, run_us
from engine.diffing.hybrid import Place, RepairStage
from engine.diffing.quantiser import Quantiser, nodes_of
from engine.diffing.tally import Tally, gain_db, json_db
from engine.diffing.trials import KeptSample, Trials, summed, worst_db
from engine.ir import Node, Origin
from engine.ops.work import basic_operations

TARGET_DB = 30.0
SEARCH_RUNS, SEARCH_US = 10, 1.5e6  # the budget: so many runs of B, or so much work if that is more
MOST_STEPS = 24

Move = frozenset[Place]


@dataclass(frozen=True)
class RepairStep:
    """Nodes that are added to the list together, because they help only together or were tried together."""

    nodes: tuple[Origin, ...]  # of A
    names: tuple[str, ...]  # as the quantiser knows them
    sqnr_db: float  # of the outputs, with the steps before it
    gain_db: float
    added_bytes: int  # of weights
    float_share: float  # of the model's arithmetic, which no longer runs in integers

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": [origin.index for origin in self.nodes],
            "names": list(self.names),
            "sqnr_db": json_db(self.sqnr_db),
            "gain_db": json_db(self.gain_db),
            "added_bytes": self.added_bytes,
            "float_share": round(self.float_share, 6),
        }


@dataclass(frozen=True)
class Repair:
    target_db: float
    steps: tuple[RepairStep, ...]
    samples: int  # on which it was tried
    keyword: str  # under which B's quantiser takes the names

    @property
    def sqnr_db(self) -> float:
        return self.steps[-1].sqnr_db

    @property
    def nodes(self) -> list[Origin]:
        return list(dict.fromkeys(chain.from_iterable(step.nodes for step in self.steps)))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(step.names for step in self.steps)))

    def to_dict(self) -> dict[str, Any]:
        return {
            "target_sqnr_db": self.target_db,
            "sqnr_db": json_db(self.sqnr_db),
            "reached": self.sqnr_db >= self.target_db,
            "samples": self.samples,
            "steps": [step.to_dict() for step in self.steps],
        }


class NoiseSource(NamedTuple):
    needs: Move  # it is gone once all of these are left alone
    harm: float


def find_repair(
    suspects: Sequence[Suspect],
    kept: Sequence[KeptSample],
    tallies: Mapping[tuple[int, int], Tally],
    target_db: float,
    progress: Progress,
) -> Repair | None:
    """None if B meets the target, is no quantised copy of A, or gains nothing from leaving nodes alone."""
    experiment = kept[0].experiment
    hybrid, matching = experiment.hybrid, experiment.matching
    ports = {link: next(y for y in matching.b.inputs if y.outputs[0] is link.b) for link in hybrid.inputs}
    quantiser = Quantiser(hybrid, ports, tallies)
    start_db = worst_db(summed([sample.outputs for sample in kept]))
    if start_db >= target_db or not quantiser.asking or any(layer.encoding for layer in matching.a.steps):
        return None
    trials = Trials(
        kept, max(SEARCH_RUNS * run_us(hybrid), SEARCH_US), progress, "Looking for the nodes to leave alone"
    )

    @cache
    def tried(excluded: Move) -> float:
        return worst_db(trials.outputs(quantiser.mix(excluded))) if excluded else start_db

    moves, harms_left = _ordered_moves(_noise_sources(suspects, quantiser, tallies), set(quantiser.asking))
    guess = next((n for n, left in enumerate(harms_left) if left <= 10 ** (-target_db / 10)), len(moves) - 1) + 1
    count = _fewest(lambda n: tried(_union(moves[:n])) >= target_db, guess, len(moves))
    goal_db = target_db
    if tried(_union(moves[:count])) < target_db:  # out of reach, so come close to the best that can be had
        goal_db = tried(_union(moves)) - 1
        if goal_db <= start_db:
            return None
        count = _fewest(lambda n: tried(_union(moves[:n])) >= goal_db, count // 2, count)
    moves = _pruned(moves[:count], lambda left: tried(left) >= goal_db, trials)
    steps = _steps(moves, tried, trials.left_us / run_us(hybrid), quantiser, hybrid.stages)
    keyword = "nodes_to_exclude" if matching.b.model.format == "onnx" else "denylisted_nodes"
    return Repair(target_db, steps, len(kept), keyword)


def _noise_sources(
    suspects: Sequence[Suspect], quantiser: Quantiser, tallies: Mapping[tuple[int, int], Tally]
) -> list[NoiseSource]:
    """A suspect's harm is shared between the rounding of its result, and the rest, which is mostly its weights."""
    sources = []
    for suspect in suspects:
        first = suspect.stages[0]
        tally = tallies.get(first.pair.key) if first.pair else None
        share = tally.rounding_share if tally else 1.0
        sources.append(NoiseSource(_union([quantiser.askers(x) for x in suspect.stages]), suspect.harm * share))
        sources.append(NoiseSource(frozenset({first.place} & quantiser.asking.keys()), suspect.harm * (1 - share)))
    return [source for source in sources if source.needs and source.harm]


def _ordered_moves(sources: list[NoiseSource], asking: set[Place]) -> tuple[list[Move], list[float]]:
    """Each move removes the most harm for each node that it adds. Also gives the harm that is left after each."""
    moves, harms_left = [], []
    while sources:
        by_node = defaultdict(list)
        for source in sources:
            by_node[min(source.needs)].append(source)
        removed = {
            move: sum(source.harm for node in move for source in by_node[node] if source.needs <= move)
            for move in dict.fromkeys(source.needs for source in sources)
        }
        moves.append(max(removed, key=lambda move: removed[move] / len(move)))
        sources = [NoiseSource(x.needs - moves[-1], x.harm) for x in sources if not x.needs <= moves[-1]]
        harms_left.append(sum(source.harm for source in sources))
    if others := frozenset(asking) - _union(moves):
        moves.append(others)
        harms_left.append(0.0)
    return moves, harms_left


def _fewest(is_enough: Callable[[int], bool], guess: int, most: int) -> int:
    """The smallest count that is enough, or else `most`. Steps away from the guess grow until it is bracketed."""
    too_few, enough, stride = 0, most, 1
    while enough - too_few > 1:
        if not too_few < guess < enough:
            guess = (too_few + enough) // 2
        if is_enough(guess):
            enough, guess = guess, guess - stride
        else:
            too_few, guess = guess, guess + stride
        stride *= 3
    return enough


def _pruned(moves: list[Move], is_enough: Callable[[Move], bool], trials: Trials) -> list[Move]:
    """Drops the nodes that are not needed, the last first, with half of the budget that is left."""
    reserve_us = max(trials.left_us / 2, 0)
    for place in reversed([place for move in moves for place in sorted(move)]):
        if trials.left_us > reserve_us and is_enough(_union(moves) - {place}):
            moves = [move - {place} for move in moves if move != {place}]
    return moves


def _steps(
    moves: list[Move], tried: Callable[[Move], float], runs_left: float, quantiser: Quantiser, stages: list[RepairStage]
) -> tuple[RepairStep, ...]:
    """Each step ends at a trial. Where the budget is short, the later moves share one."""
    count = int(min(max(runs_left, 3), MOST_STEPS, len(moves)))
    ends = sorted({max(n, math.ceil(len(moves) * (n / count) ** 2)) for n in range(1, count + 1)})
    arithmetic = max(_arithmetic([node for stage in stages for node in stage.a.nodes]), 1)
    steps = []
    for start, end in zip([0, *ends], ends, strict=False):
        added = [quantiser.asking[place] for move in moves[start:end] for place in sorted(move)]
        before, after = tried(_union(moves[:start])), tried(_union(moves[:end]))
        steps.append(
            RepairStep(
                tuple(origin for stage in added for origin in nodes_of(stage)),
                tuple(name for stage in added for name in _names(stage) if name),
                after,
                gain_db(before, after),
                sum(map(_added_bytes, added)),
                _arithmetic([node for stage in added for node in stage.a.nodes]) / arithmetic,
            )
        )
    return tuple(steps)


def _names(stage: RepairStage) -> list[str]:
    """LiteRT's quantiser knows a node by the name of its result in a TFLite file, which only B may be."""
    assert stage.pair is not None
    ours, theirs = stage.pair.a[0], stage.pair.b[0]
    if ours.side.model.format != theirs.side.model.format:
        return [theirs.name]
    return [origin.name for origin in nodes_of(stage)]


def _added_bytes(stage: RepairStage) -> int:
    assert stage.pair is not None
    ours, theirs = (
        sum(layer.side.stored_as(constant).nbytes for layer in layers for constant in layer.constants)
        for layers in (stage.pair.a, stage.pair.b)
    )
    return max(ours - theirs, 0)


def _arithmetic(nodes: list[Node]) -> int:
    return sum(basic_operations(node) for node in nodes if not node.dynamic)


def _union(moves: Sequence[Move]) -> Move:
    return frozenset(chain.from_iterable(moves))
