"""The module of each operation, as a path such as `model/layers.3/mlp`.

Paths are found once, on the file's own graph, so they are the same for every stage and every plan of a model.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import groupby
from weakref import WeakKeyDictionary

from engine.common.collector import collector_paused
from engine.formats.module_names import joined
from engine.ir import Graph, Operation, OperationIndex
from engine.modules.blocks import BlockFinder, Positions
from engine.modules.structure import OperationForm, working_forms

ROOT = ""
MOST_LOOSE = 200  # operations that a named module may hold outside its children before we look for blocks among them
MOST_LAYERS = 40  # likewise, children that are single layers, as all of a functional Keras model's are
LAYER_OPERATIONS = 2

Paths = dict[OperationIndex, str]
_FOUND: WeakKeyDictionary[Graph, Paths] = WeakKeyDictionary()


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def lineage(path: str) -> Iterator[str]:
    """The path, and then its ancestors' up to the root's."""
    while path:
        yield path
        path = parent_of(path)
    yield ROOT


def is_inside(path: str, module: str) -> bool:
    return module in (ROOT, path) or path.startswith(f"{module}/")


def common_module(paths: Iterable[str]) -> str:
    """The innermost module that holds them all. There must be at least one."""
    return reduce(lambda a, b: next(module for module in lineage(a) if is_inside(b, module)), set(paths))


def module_paths(model: Graph) -> Mapping[OperationIndex, str]:
    """From the file's names where it has usable ones, and else from the blocks that repeat."""
    if model not in _FOUND:
        with collector_paused():
            forms = working_forms(model)
            paths = _from_names(model, forms)
            paths |= _from_blocks(model, forms, paths)
            _FOUND[model] = paths | _of_constants(model, paths)
    return _FOUND[model]


def path_finder(model: Graph) -> Callable[[Operation], str]:
    """Gives the module of an operation at any later stage of the model. A unit has its lead's."""
    paths, own = module_paths(model), model.operations

    def path_of(operation: Operation) -> str:
        # A pass may give a new operation the index of one that it has removed.
        index, origins = operation.index, operation.origins
        if origins and not (index in own and own[index].origins[:1] and own[index].origins[0] in origins):
            index = OperationIndex(origins[0].index)
        if origins and index in own and own[index].bodies and not operation.bodies and origins[0].scope:
            return origins[0].scope  # it comes from a branch that was inlined
        return paths.get(index, ROOT)

    return path_of


def _scope(operation: Operation) -> str | None:
    return operation.origins[0].scope if operation.origins else None


def _from_names(graph: Graph, forms: Mapping[OperationIndex, OperationForm]) -> Paths:
    """An operation without a name, such as one that a quantiser added, joins the module that holds its neighbours."""
    named = {index: scope for index in forms if (scope := _scope(graph.operations[index])) is not None}
    if not named:
        return dict.fromkeys(forms, ROOT)
    before: Paths = {}
    after: Paths = {}
    for index in forms:
        if index not in named:
            found = [named.get(other, before.get(other, ROOT)) for other in graph.predecessors[index] if other in forms]
            if found:
                before[index] = common_module(found)
    for index in reversed(list(forms)):
        if index not in named:
            found = [named.get(other, after.get(other, ROOT)) for other in _users(graph, index) if other in forms]
            if found:
                after[index] = common_module(found)

    def between_neighbours(index: OperationIndex) -> str:
        sides = [side[index] for side in (before, after) if index in side]
        # A cast of an input or an output belongs with its one neighbour. A layer there does not.
        return common_module(sides) if sides and (sides[1:] or not forms[index].weights) else ROOT

    return {index: named[index] if index in named else between_neighbours(index) for index in forms}


def _from_blocks(graph: Graph, forms: Mapping[OperationIndex, OperationForm], paths: Paths) -> Paths:
    """New paths for the operations of each module whose names say too little."""
    loose = _loose_operations(paths)
    if not loose:
        return {}
    finder = BlockFinder(graph, forms)
    spans: dict[str, list[Positions]] = defaultdict(list)
    start = 0
    for module, members in groupby(finder.order, key=loose.get):
        stop = start + len(list(members))
        if module is not None:
            spans[module].append((start, stop))
        start = stop
    found: Paths = {}
    for module, stretches in spans.items():
        layers: dict[str, str] = {}  # a layer goes whole into the block of its first operation
        for index, block in finder.paths(stretches, module).items():
            layer = paths[index].removeprefix(module).lstrip("/")
            found[index] = joined([layers.setdefault(paths[index], block), layer]) if layer else block
    return found


def _loose_operations(paths: Paths) -> Paths:
    """The operations among which to look for blocks, each with the module in which to look."""
    own = Counter(paths.values())
    total: Counter[str] = Counter()
    for path, count in own.items():
        total.update(dict.fromkeys(lineage(path), count))
    layers = Counter(parent_of(path) for path, count in total.items() if path and count <= LAYER_OPERATIONS)
    searched = {}
    for path, count in own.items():
        layer = [module for module in lineage(path) if module and total[module] <= LAYER_OPERATIONS][-1:]
        if layer and layers[parent_of(layer[0])] > MOST_LAYERS:
            searched[path] = parent_of(layer[0])
        elif count > (min(len(paths) / 2, MOST_LOOSE) if path == ROOT else MOST_LOOSE) or layers[path] > MOST_LAYERS:
            searched[path] = path
    return {index: searched[path] for index, path in paths.items() if path in searched}


def _of_constants(graph: Graph, working: Paths) -> Paths:
    """An operation that computes a constant keeps its name's module if work is done there, or else joins its users."""
    modules = {module for path in set(working.values()) for module in lineage(path)}
    paths: Paths = {}
    for index, operation in reversed(list(graph.operations.items())):
        if index not in working:
            scope = _scope(operation)
            users = [working[user] if user in working else paths[user] for user in _users(graph, index)]
            paths[index] = scope if scope is not None and scope in modules else common_module(users or [ROOT])
    return paths


def _users(graph: Graph, index: OperationIndex) -> list[OperationIndex]:
    return [user for written in graph.operations[index].writes for user in graph.uses[written]]
