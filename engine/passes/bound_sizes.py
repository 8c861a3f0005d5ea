"""Give a bound to each size that depends on data, such as a vocoder's frames, if costly work follows it.

The size becomes a symbol like any bounded dimension. A `BindSize` operation gives it its value in mid-run.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.errors import GraphError, LimitError
from engine.ir import BIND_SIZE, UNKNOWN, Graph, Node, Operand, OperandIndex, Operation, Role, Symbol
from engine.ops import Kind, traits_of
from engine.passes.editing import Edit
from engine.passes.fold_constants import fold_constants
from engine.passes.inline_branches import inline_branches
from engine.passes.remove_dead_code import remove_dead_code
from engine.shapes import propagate
from engine.shapes.bounds import MODEST_BYTES
from engine.shapes.evaluation import has_effect
from engine.shapes.sizes import INDEX_TYPES, from_dynamic_shapes

FIRST_BOUNDS = (1024, 128, 16)  # the first that keeps every tensor modest is taken
MOST_ROUNDS = 4  # each round finds the sizes that follow those of the round before
# The inputs whose values decide the shape of the output.
SIZE_INPUTS = {"ConstantOfShape": (0,), "Expand": (1,), "Range": (0, 1), "Reshape": (1,), "Slice": (1, 2), "Tile": (1,)}
SIZE_ARITHMETIC = ("Add", "Cast", "Concat", "Identity", "Mul")


def bound_sizes(graph: Graph) -> Graph:
    # A run that passes a bound starts again, which it cannot do once it has changed a state or a cache.
    if graph.found_sizes is None or graph.caches or not _costly_dynamic(graph) or any(map(has_effect, graph.nodes())):
        return graph
    best = graph
    for guess in FIRST_BOUNDS:
        try:
            best = _with_bounds(graph, guess)
        except (GraphError, LimitError):
            continue
        if all(operand.nbytes <= MODEST_BYTES for operand in best.operands.values() if operand.varies):
            break
    return best if len(_costly_dynamic(best)) < len(_costly_dynamic(graph)) else graph


def bound_symbol(node: Node) -> Symbol:
    """The symbol to which a BindSize gives its value."""
    formula = node.input(1).data
    assert formula is not None
    return formula.item().symbol


def _costly_dynamic(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes() if node.dynamic and traits_of(node.type).costly]


def _with_bounds(graph: Graph, guess: int) -> Graph:
    for _ in range(MOST_ROUNDS):
        binder = _Binder(graph, guess)
        for node, output in _first_dynamic(graph):
            binder.bind(node, output)
        if not binder.stand_ins:
            break
        graph = remove_dead_code(inline_branches(fold_constants(propagate(binder.apply()), dequantize=False)))
    return graph


def _first_dynamic(graph: Graph) -> Iterator[tuple[Node, Operand]]:
    """Where the unknown sizes of costly operations begin: the dynamic outputs that follow from no other such size."""
    unsettled = {index for index, operand in graph.operands.items() if operand.dynamic} | from_dynamic_shapes(graph)
    wanted = {index for node in _costly_dynamic(graph) for index in node.operation.reads} & unsettled
    for node in reversed(list(graph.nodes())):
        if outputs := [output for output in node.outputs if output and output.index in wanted]:
            if earlier := unsettled.intersection(node.operation.reads):
                wanted |= earlier
            else:
                yield from ((node, output) for output in outputs)


class _Binder:
    """Adds symbols to a graph. The readers of what a symbol comes from get a stand-in whose size is known."""

    def __init__(self, graph: Graph, guess: int) -> None:
        self.graph, self.guess, self.edit = graph, guess, Edit(graph)
        self.symbols = list(graph.symbols)
        self.stand_ins: dict[OperandIndex | None, OperandIndex] = {}
        self.added: list[Operation] = []

    def bind(self, node: Node, output: Operand) -> None:
        given = filter(None, map(node.optional_input, SIZE_INPUTS.get(node.type, ())))
        numbers = [number for operand in given for number in self._sources(operand)]
        if numbers and all(number.size == 1 and number.dtype in INDEX_TYPES for number in numbers):
            guess = max(map(int, node.input().shape), default=1) if node.type == "Slice" else self.guess
            for number in numbers:
                if number.index not in self.stand_ins:
                    symbol = self._symbol(number, guess)
                    self.stand_ins[number.index] = self._bound_to(symbol, number, node.operation)
        elif output.shape.count(UNKNOWN) == 1 and not output.dtype.hasobject:
            self._bind_axis(node.operation, output)

    def apply(self) -> Graph:
        operations = [
            replace(operation, inputs=tuple(self.stand_ins.get(index, index) for index in operation.inputs))
            for operation in self.graph.operations.values()
        ]
        operands = self.edit.operands.values()
        return self.graph.with_operations([*self.added, *operations], operands, symbols=tuple(self.symbols))

    def _sources(self, operand: Operand) -> list[Operand]:
        """The tensors from which shape arithmetic computes the operand, other than those that planning knows."""
        if operand.role in (Role.CONSTANT, Role.SIZE):
            return []
        if operand.index in self.graph.defs:
            node = self.graph.node(self.graph.defs[operand.index])
            followed = node.type in SIZE_ARITHMETIC or traits_of(node.type).kind is Kind.RESHAPE
            if followed and all(x.dtype in INDEX_TYPES and not x.dynamic for x in node.operands):
                return [source for x in dict.fromkeys(node.inputs) if x for source in self._sources(x)]
        return [operand]

    def _bind_axis(self, operation: Operation, tensor: Operand) -> None:
        """For a count that only its operation can tell, such as NonZero's. It is read from the tensor's shape."""
        edit, axis, symbol = self.edit, tensor.shape.index(UNKNOWN), self._symbol(tensor, self.guess)
        count = edit.tensor(f"length of {tensor.name}", (1,), np.dtype(np.int64))
        self.added.append(edit.beside(operation, "Shape", [tensor.index], count, start=axis, end=axis + 1))
        self._bound_to(symbol, edit.operands[count], operation)
        shape = tuple(symbol.extent if extent == UNKNOWN else extent for extent in tensor.shape)
        sizes = edit.operand(edit.operands[count], shape=(len(shape),), role=Role.SIZE, data=np.array(shape, object))
        copy = self.stand_ins[tensor.index] = edit.operand(tensor, shape=shape, signature=None)
        self.added.append(edit.beside(operation, "Reshape", [tensor.index, sizes], copy, allowzero=1))

    def _symbol(self, source: Operand, guess: int) -> Symbol:
        name = str(source)
        size = (self.graph.found_sizes or {}).get(name, guess)
        bound = max(guess, 2) if size <= guess else 1 << (size + size // 4).bit_length()
        number = max((symbol.number for symbol in self.symbols), default=-1) + 1
        self.symbols.append(Symbol(name, number, 1, bound, size))
        return self.symbols[-1]

    def _bound_to(self, symbol: Symbol, number: Operand, beside: Operation) -> OperandIndex:
        """Adds the operation that binds a symbol. Gives an operand like `number` whose element is that symbol."""
        formula = np.array([symbol.extent], object).reshape(number.shape)
        size = self.edit.operand(number, role=Role.SIZE, data=formula, signature=None)
        self.added.append(replace(self.edit.beside(beside, BIND_SIZE, [number.index, size], size), outputs=()))
        return size
