"""A Diff's costs and errors, totalled by module and by alike operation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from engine.diffing.costs import Cost
from engine.diffing.result import Diff, Entry, Status
from engine.diffing.summary import MEASURES, gain_text
from engine.ir import OperationIndex
from engine.modules import ROOT, module_paths, module_tree
from engine.modules.groups import short_name
from engine.modules.likeness import family, pattern_of
from engine.modules.paths import lineage

COLUMNS = ("differ", "latency", "arena", "flash", "fallbacks", "most to blame", "outputs gain")


class DiffTotal(NamedTuple):
    """Some entries together."""

    path: str  # of their module, with `*` for the numbers of alike ones
    title: str
    copies: int
    entries: Sequence[Entry]
    worst: Entry | None  # the first of them in `Diff.blamed`
    depth: int = 0

    @property
    def costs(self) -> tuple[Cost, Cost]:
        return sum((x.costs[0] for x in self.entries), Cost()), sum((x.costs[1] for x in self.entries), Cost())

    @property
    def differing(self) -> int:
        return sum(entry.status is not Status.SAME for entry in self.entries)

    def cells(self) -> list[str]:
        """Under `COLUMNS`."""
        costs, measures = self.costs, [MEASURES[name] for name in COLUMNS[1:5]]
        changes = [measure.signed(change) if (change := measure.change(costs)) else "" for measure in measures]
        blame = [str(self.worst), gain_text(self.worst)] if self.worst else ["", ""]
        return [f"{self.differing:,} of {len(self.entries):,}", *changes, *blame]

    @property
    def foremost(self) -> Entry:
        """The entry that is most to blame, or else the one whose latency changed most."""
        return self.worst or max(self.entries, key=lambda entry: abs(MEASURES["latency"].change(entry.costs)))

    def to_dict(self) -> dict[str, Any]:
        a, b = self.costs
        return {
            "path": self.path,
            "operations": len(self.entries),
            "differing": self.differing,
            "worst": self.worst and self.worst.place,
            **{name: [value, getattr(b, name)] for name, value in vars(a).items()},
        }


class DiffTotals:
    """The modules are A's, since converters and quantisers tend to lose names. B's serve if only B has any."""

    def __init__(self, diff: Diff) -> None:
        self._ranks = {entry: rank for rank, entry in enumerate(diff.blamed)}
        models = [plan.model for plan in diff.plans]
        named = [any(o.scope for each in model.operations.values() for o in each.origins) for model in models]
        side = int(named[1] and not named[0])
        self.tree = module_tree(models[side])
        ours, theirs = module_paths(models[side]), module_paths(models[1 - side]) if all(named) else {}
        self.paths: dict[Entry, str] = {}
        path = ROOT
        for entry in diff.operations:
            number = (entry.a, entry.b)[side]
            if number is not None:
                path = ours.get(OperationIndex(number), ROOT)
            elif (named_there := theirs.get(OperationIndex(entry.origin.index))) in self.tree.modules:
                path = named_there or ROOT
            # Otherwise only the other model has it, as it may a Quantize, and it counts for the entry before it.
            self.paths[entry] = path
        self._inside: dict[str, list[Entry]] = defaultdict(list)
        for entry, path in self.paths.items():
            for module in lineage(path):
                self._inside[module].append(entry)

    def modules(self) -> list[DiffTotal]:
        """Every module, each before its children."""
        return [self._total(path, module.title, 1, self._inside[path]) for path, module in self.tree.modules.items()]

    def outline(self) -> list[DiffTotal]:
        """The modules, with each run of alike ones as one line."""
        totals = []
        for depth, group in self.tree.outline:
            if entries := [entry for module in group.instances for entry in self._inside[module.path]]:
                totals.append(self._total(group.path, group.title, len(group.instances), entries, depth))
        return totals

    def alike_operations(self) -> list[DiffTotal]:
        """Those that changed the latency most come first."""
        alike = defaultdict(list)
        for entry, path in self.paths.items():
            alike[family(path), entry.origin.type].append(entry)
        totals = []
        for (_, type), entries in alike.items():
            pattern = pattern_of([self.paths[entry] for entry in entries])
            totals.append(self._total(pattern, f"{short_name(pattern)} {type}".strip(), len(entries), entries))
        return sorted(totals, key=lambda total: -abs(MEASURES["latency"].change(total.costs)))

    def _total(self, path: str, title: str, copies: int, entries: Sequence[Entry], depth: int = 0) -> DiffTotal:
        worst = min((entry for entry in entries if entry in self._ranks), key=self._ranks.__getitem__, default=None)
        return DiffTotal(path, title, copies, entries, worst, depth)
