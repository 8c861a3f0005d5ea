"""Finds operations by a module's path or a node's name, in which `*` stands for any text."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from engine.ir import Graph, OperationIndex
from engine.modules.likeness import family, pattern_of
from engine.modules.paths import ROOT, lineage, path_finder

MOST_COMPARED = 5000  # names, when we look for the nearest


class Matches(NamedTuple):
    in_modules: list[OperationIndex]
    by_name: list[OperationIndex]


class NameIndex:
    """The operations of `graph`, which is `model` or a later stage of it, by their modules and their names."""

    def __init__(self, model: Graph, graph: Graph) -> None:
        self.model, self.graph = model, graph
        self.modules: dict[str, list[OperationIndex]] = defaultdict(list)
        self.names: dict[str, list[OperationIndex]] = defaultdict(list)
        path_of = path_finder(model)
        for index, operation in graph.operations.items():
            # Blocks that were found among a file's own layers lengthen their paths. Both paths name them.
            scopes = [origin.scope or ROOT for origin in operation.origins[:1]]
            for module in {module for path in {path_of(operation), *scopes} for module in lineage(path) if module}:
                self.modules[module].append(index)
            for name in {operation.name, *(origin.name for origin in operation.origins)}:
                for form in {name, name.partition(";")[0]} - {""}:
                    self.names[form.lstrip("/")].append(index)

    def matches(self, pattern: str) -> Matches | None:
        """None if the model has nothing of that name. What a pass has folded away stands for what it went into."""
        found = self._own_matches(pattern)
        if found.in_modules or found.by_name:
            return found
        in_file = self._of_file._own_matches(pattern)
        folded = {*in_file.in_modules, *in_file.by_name}
        holders = [i for i, op in self.graph.operations.items() if any(origin.index in folded for origin in op.origins)]
        return Matches([], holders) if folded else None

    def nearest(self, pattern: str, others: Iterable[str] = ()) -> list[str]:
        """What the person may have meant: paths, patterns for numbered modules, nodes' names, or one of `others`."""
        wanted, modules = pattern.strip("/"), list(self._of_file.modules)
        families = defaultdict(list)
        for module in modules:
            families[family(module)].append(module)
        patterns = [pattern_of(paths) for paths in families.values()]
        choices = [*others, *(patterns if "*" in wanted else [*patterns, *modules]), *self._of_file.names]
        choices = list(dict.fromkeys(choices))[:MOST_COMPARED]
        tails = [choice for choice in patterns if choice.lower().endswith(f"/{wanted.lower()}")]
        return tails[:3] or get_close_matches(wanted[:200], choices, cutoff=0.5) or patterns[:3]

    @cached_property
    def _of_file(self) -> "NameIndex":
        return self if self.graph is self.model else NameIndex(self.model, self.model)

    def _own_matches(self, pattern: str) -> Matches:
        return Matches(_matching(pattern.strip("/"), self.modules), _matching(pattern.lstrip("/"), self.names))


def _matching(pattern: str, table: dict[str, list[OperationIndex]]) -> list[OperationIndex]:
    if "*" not in pattern:
        return table.get(pattern, [])
    matcher = re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))
    return list(dict.fromkeys(index for name, members in table.items() if matcher.match(name) for index in members))
