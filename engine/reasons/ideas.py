"""Changes that might make a plan faster. Whether they do is for `advise` to find out."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from engine.backends import DEFAULT
from engine.backends.described import DescribedBackend, described_among
from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, Node, OperationIndex
from engine.reasons.board import on_board
from engine.reasons.wording import listed

# Each idea costs a whole plan, so only the most promising of a kind are put forward.
MOST_OF_A_KIND = 5


class Idea(NamedTuple):
    kind: str
    condition: str
    changes: Mapping[str, Any]
    backend: str = ""  # the one that it changes
    parts: frozenset[object] = frozenset()  # the operators that it adds, or the pins that it drops

    def includes(self, other: "Idea") -> bool:
        return (self.kind, self.backend) == (other.kind, other.backend) and other.parts < self.parts


def ideas_for(plan: Blueprint) -> Iterator[Idea]:
    """An idea comes after any that it includes."""
    if not on_board(plan):
        yield from _settings(plan)
    yield from _variants(plan)
    yield from _dropped_pins(plan)
    for backend in described_among(plan.options.backends):
        yield from _wider_support(plan, backend)
        yield from _faster_link(plan, backend)


def _settings(plan: Blueprint) -> Iterator[Idea]:
    options = plan.options
    if options.scheduler != "best" and not plan.optimal and not plan.candidates.pins.declined:
        yield Idea("scheduler", "with the scheduler 'best'", {"scheduler": "best"})
    if not options.executor.overlaps and len({b.resource for b in plan.candidates.backends.values()}) > 1:
        yield Idea("executor", "with the parallel executor", {"executor": "parallel"})
    if options.policy != "fusion":
        yield Idea("policy", "with operations fused", {"policy": "fusion"})
    if not any(backend.is_cpu for backend in options.backends):
        condition = f"if {DEFAULT} could take more than what is left over"
        yield Idea("backend", condition, {"backends": (plan.lowered.default, *options.backends)})


def _variants(plan: Blueprint) -> Iterator[Idea]:
    options = plan.options
    for name, backend in plan.candidates.backends.items():
        for kind, condition, variant in backend.faster_variants():
            changes = options.swapping(name, variant)
            if variant.name == name:
                yield Idea(kind, condition, changes)
            elif name not in (*options.pins.values(), *options.budgets):  # they would name a backend that is gone
                yield Idea(kind, condition, {**changes, "scheduler": "best"})


def _dropped_pins(plan: Blueprint) -> Iterator[Idea]:
    pins = plan.options.pins
    for key in list(pins)[-MOST_OF_A_KIND:]:
        rest = {other: backend for other, backend in pins.items() if other != key}
        name = f"@{int(key)}" if isinstance(key, int) else key
        yield Idea("pin", f"without the pin of {name} to {pins[key]}", {"pins": rest}, parts=frozenset([key]))
    if len(pins) > 1:
        yield Idea("pin", "without any pins", {"pins": {}}, parts=frozenset(pins))


def _wider_support(plan: Blueprint, backend: DescribedBackend) -> Iterator[Idea]:
    """Adds one missing operator at a time, then the sets that clear a connected group of refusals, then all."""
    lacking: dict[str, list[Node]] = defaultdict(list)
    needs: dict[OperationIndex, set[str]] = defaultdict(set)
    for index, unit in plan.lowered.units.items():
        for member in unit.members:
            if not member.dynamic and backend.description.refusal(member):
                operator = backend.missing_for(member)
                lacking[operator].append(member)
                needs[index].add(operator)

    stakes = {index: _time_at_stake(plan, index, backend) for index in needs}
    singles: dict[frozenset[str], float] = defaultdict(float)
    for index, operators in needs.items():
        for operator in sorted(operators):
            singles[frozenset([operator])] += stakes[index]
    sets: dict[frozenset[str], float] = defaultdict(float)
    for island in _islands(plan.candidates.units.graph, needs):
        sets[frozenset().union(*(needs[index] for index in island))] += sum(stakes[index] for index in island)

    bundles = dict.fromkeys([*_most_promising(singles), *_most_promising(sets), frozenset(lacking)])
    for bundle in sorted(filter(None, bundles), key=len):
        names = sorted(bundle, key=lambda operator: (-singles[frozenset([operator])], operator))
        wider = backend.supporting(*(node for operator in names for node in lacking[operator]))
        yield Idea(
            "support",
            f"if {backend.name} ran {listed(names)}",
            plan.options.swapping(backend.name, wider),
            backend.name,
            bundle,
        )


def _most_promising(stakes: Mapping[frozenset[str], float]) -> list[frozenset[str]]:
    return sorted(stakes, key=lambda operators: -stakes[operators])[:MOST_OF_A_KIND]


def _islands(graph: Graph, among: Collection[OperationIndex]) -> Iterator[list[OperationIndex]]:
    """The groups of these operations that are connected among themselves."""
    neighbours = defaultdict(list)
    for index in among:
        for earlier in graph.predecessors[index]:
            neighbours[index].append(earlier)
            neighbours[earlier].append(index)
    unseen = set(among)
    for first in filter(unseen.__contains__, among):
        unseen.remove(first)
        island = [first]
        for index in island:  # the list grows during the loop
            reached = unseen.intersection(neighbours[index])
            unseen -= reached
            island += reached
        yield island


def _time_at_stake(plan: Blueprint, index: OperationIndex, backend: DescribedBackend) -> float:
    """A rough guess, used only to rank ideas: the unit's own time, plus copies off the chip and back."""
    moved = sum(operand.nbytes for operand in plan.graph.node(index).operands if not operand.constant)
    return plan.timeline[index].us + 2 * backend.rates.link_us + moved / backend.rates.link_gbps / 1000


def _faster_link(plan: Blueprint, backend: DescribedBackend) -> Iterator[Idea]:
    gbps, us = 2 * backend.rates.link_gbps, backend.rates.link_us / 2
    condition = f"if {backend.name}'s link were twice as fast ({gbps:g} GB/s, {duration(us)} to start)"
    yield Idea("link", condition, plan.options.swapping(backend.name, backend.replace(link_gbps=gbps, link_us=us)))
