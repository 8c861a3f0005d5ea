"""Which modules are alike: they have the same operations on the same shapes, wired in the same way."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from engine.ir import Graph, OperationIndex
from engine.modules.paths import common_module, lineage
from engine.modules.structure import OperationForm

NUMBER = re.compile(r"\d+")
SHARED = 0.75  # of its operations, which the first or last layer must share with the others


def family(path: str) -> str:
    """The same for paths that differ only in their numbers."""
    return NUMBER.sub("*", path)


def pattern_of(paths: Sequence[str]) -> str:
    """The paths of one family as one, with `*` for each number in which they differ: `layers.*/fc1`."""
    columns = zip(*(re.split(r"(\d+)", path) for path in paths), strict=False)
    return "".join(column[0] if len(set(column)) == 1 else "*" for column in columns)


def name_range(first: str, last: str) -> str:
    """`layers.0–29`."""
    pieces = zip(re.split(r"(\d+)", first), re.split(r"(\d+)", last), strict=False)
    return "".join(low if low == high else f"{low}–{high}" for low, high in pieces)


def structures(
    graph: Graph, forms: Mapping[OperationIndex, OperationForm], paths: Mapping[OperationIndex, str]
) -> dict[str, Hashable]:
    """For each module that does work, a value that alike modules share."""
    numbers: dict[OperationForm, int] = {}
    tokens = {index: numbers.setdefault(form, len(numbers)) for index, form in forms.items()}
    ancestors = {path: list(lineage(path)) for path in dict.fromkeys(paths.values())}
    operations: dict[str, list[int]] = defaultdict(list)
    edges: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for index, token in tokens.items():
        path = paths[index]
        for module in ancestors[path]:
            operations[module].append(token)
        for earlier in graph.predecessors[index]:
            if earlier in tokens:
                holder = path if paths[earlier] == path else common_module([path, paths[earlier]])
                for module in ancestors.get(holder) or lineage(holder):
                    edges[module].append((tokens[earlier], token))

    kinds: dict[Hashable, int] = {}
    found: dict[str, Hashable] = {
        module: kinds.setdefault((*sorted(members), *sorted(edges[module])), len(kinds))
        for module, members in operations.items()
    }
    families = defaultdict(list)
    for module in operations:
        families[family(module)].append(module)
    by_number = list(numbers)
    for members in families.values():
        members.sort(key=lambda module: [(len(number), number) for number in NUMBER.findall(module)])
        for end, neighbour in ((members[0], members[1]), (members[-1], members[-2])) if members[1:] else ():
            ours, theirs = (map(by_number.__getitem__, operations[module]) for module in (end, neighbour))
            if found[end] != found[neighbour] and _differs_as_an_end(ours, theirs):
                found[end] = found[neighbour]
    return found


def _differs_as_an_end(end: Iterable[OperationForm], neighbour: Iterable[OperationForm]) -> bool:
    """Whether the first or last of some numbered modules differs from its neighbour only as exporters make it.

    It may do a little work that the others share, or apply the same weights with another operator: the first layer's
    norm has no sum before it to fuse with.
    """
    smaller, larger = sorted((Counter(end), Counter(neighbour)), key=Counter.total)
    lacking, extra = smaller - larger, larger - smaller
    same_weights = sorted(form.weights for form in lacking.elements()) == sorted(
        form.weights for form in extra.elements() if form.weights
    )
    return bool(extra) and same_weights and (smaller & larger).total() >= SHARED * larger.total()
