"""What a group of a plan's steps adds up to."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median

from engine.compiler.candidates import Candidates
from engine.compiler.lowering import Lowered
from engine.compiler.simulation import Span
from engine.ir import OperationIndex
from engine.modules import Group

SLOWER = 1.25  # a module stands out if it takes this many times as long as is usual among those like it


@dataclass(frozen=True)
class Totals:
    operations: int  # units and Permutes
    us: float  # the sum of their times, which is more than they add to the latency if some overlap
    backend_us: Mapping[str, float]  # of the units, by backend, the largest first
    permutes: int
    permute_us: float
    fallbacks: int  # units that a chosen backend refuses
    weight_bytes: int  # a constant that several steps read counts for the first


class PlanTotals:
    """`plan.totals[group]` is for a group of any tree, and `plan.totals.of(steps)` for any steps."""

    def __init__(self, candidates: Candidates, lowered: Lowered, timeline: Mapping[OperationIndex, Span]) -> None:
        self._candidates, self._lowered, self._timeline = candidates, lowered, timeline
        self._known: dict[Group, Totals] = {}
        self._weight_bytes: Counter[OperationIndex] = Counter()
        graph, positions = lowered.graph, lowered.positions
        for index, operand in graph.operands.items():
            if operand.constant and graph.uses[index]:
                self._weight_bytes[min(graph.uses[index], key=positions.__getitem__)] += operand.nbytes

    def __getitem__(self, group: Group) -> Totals:
        if group not in self._known:
            self._known[group] = self.of(group.members)
        return self._known[group]

    def of(self, steps: Iterable[OperationIndex]) -> Totals:
        lowered, timeline, steps = self._lowered, self._timeline, list(steps)
        units = [index for index in steps if index in lowered.units]
        permutes = [index for index in steps if index not in lowered.units]
        backend_us: dict[str, float] = {}
        for index in units:
            name = lowered.backends[index].name
            backend_us[name] = backend_us.get(name, 0.0) + timeline[index].us
        permute_us = sum((timeline[index].us for index in permutes), 0.0)
        return Totals(
            len(steps),
            sum(backend_us.values()) + permute_us,
            dict(sorted(backend_us.items(), key=lambda item: -item[1])),
            len(permutes),
            permute_us,
            sum(bool(self._candidates.refusals(index)) for index in units),
            sum(self._weight_bytes[index] for index in units),
        )

    def odd_ones(self, run: Group) -> dict[Group, str]:
        """The modules of a run that differ from the others in this plan, each with a phrase that says how."""
        modules = run.modules
        placements = {module: self._placement(module) for module in modules}
        (usual, count), *_ = Counter(placements.values()).most_common() or [((), 0)]
        usual_us = median(self[module].us for module in modules) if modules else 0
        odd = {}
        for module in modules:
            if placements[module] != usual and count > 1:
                odd[module] = "placed differently"
            elif self[module].us > SLOWER * usual_us > 0:
                odd[module] = f"{self[module].us / usual_us:.1f} times as slow"
        return odd

    def _placement(self, module: Group) -> tuple[str, ...]:
        """The backends that do a notable share of its work, the busiest first."""
        shares = self[module].backend_us
        return tuple(name for name, us in shares.items() if us >= 0.02 * sum(shares.values()))
