"""One sweep through a graph that gives each operand its shape and dtype, and small ones their value."""

import math
from collections.abc import Sequence
from dataclasses import replace

from engine.common import limits
from engine.errors import GraphError
from engine.ir import UNKNOWN, UNRANKED, Extent, Graph, Layout, Node, Operand, OperandIndex, Shape, Sizes, Symbol
from engine.ir.extent import extent_at, formula
from engine.ops import Kind, traits_of
from engine.ops.onnx_schema import schema_of
from engine.shapes.binding import Symbols, evaluate_signature
from engine.shapes.bounded import BOUNDED_RULES
from engine.shapes.checks import CHECKS, check_attributes
from engine.shapes.control_flow import CONTROL_FLOW
from engine.shapes.evaluation import is_pure, try_evaluate
from engine.shapes.facts import MISFITS, NOTHING_KNOWN, RULES, Fact, Facts, broadcast
from engine.shapes.sizes import size_facts
from engine.shapes.standard import StandardRules

# Values of up to this many elements are worked out, since shapes may be computed from them.
SMALL = 1024
# The output shapes of these depend on the values of their inputs, but a small input gives a small output.
BOUNDED_BY_INPUTS = {"Compress", "NonZero", "Unique"}
# A loop's body is visited once for each time that its shapes widen, so nested loops multiply.
MOST_VISITS = 10 * limits.OPERATIONS
# In characters. Each slice of a slice can make a formula several times as long.
LONGEST_FORMULA = 1000
CHECK_THE_EXPORT = "Check the input shapes, or export the model again."


class MisfitError(GraphError):
    """An operation cannot take the shapes of its inputs."""

    node: Node


class Propagation:
    def __init__(self, format: str, symbols: Symbols) -> None:
        self.file_has_dtypes = format in ("tflite", "circle")
        self.standard = StandardRules(any_dtype=self.file_has_dtypes)
        self.symbols = symbols
        self.visits = 0
        self._trials: list[Sizes] = []

    def through(self, graph: Graph, inputs: Sequence[Fact], strict: bool = False) -> tuple[Graph, list[Fact]]:
        """The graph with its operands updated, and the facts on its outputs.

        A body is not `strict`: shapes may well not fit in a branch that is never taken.
        """
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"its body {graph.name!r} takes {len(graph.inputs)} inputs, but is given {len(inputs)}")
        self._trials = self._trials or _trial_sizes(graph.symbols)
        facts = {index: Fact.of(operand) for index, operand in graph.operands.items() if index not in graph.defs}
        operands, operations = dict(graph.operands), dict(graph.operations)
        # Operands whose shape is no longer the one that the file's declarations were made for.
        resized: set[OperandIndex] = set()
        for index, fact in zip(graph.inputs, inputs, strict=True):
            facts[index], operands[index] = fact, _updated(operands[index], fact)
            if _contradicts(graph.operands[index], fact):
                resized.add(index)

        for operation in graph.operations.values():
            self.visits += 1
            limits.check_limit("The number of steps to infer shapes", self.visits, MOST_VISITS)
            node = Node.of(operation, operands)
            given = [None if index is None else facts[index] for index in operation.inputs]
            # A body's declared shapes come from tracing one iteration, so they are not trusted for untyped inputs.
            stale = not resized.isdisjoint(operation.inputs) or (not strict and any(x and x.untyped for x in given))
            # With dynamic inputs, errors are left to the run, because schemas are stricter than exporters.
            bodies, inferred = self.step(node, given, stale, strict and all(fact.static for fact in given if fact))
            if bodies:
                operations[operation.index] = replace(operation, attributes={**operation.attributes, **bodies})
            for operand, fact in zip(node.outputs, inferred, strict=True):
                if operand is not None:
                    facts[operand.index], operands[operand.index] = fact, _updated(operand, fact)
                    if stale and fact.shape != operand.shape:
                        resized.add(operand.index)
        return graph.replace(operands=operands, operations=operations), [facts[index] for index in graph.outputs]

    def step(self, node: Node, inputs: Facts, stale: bool, strict: bool) -> tuple[dict[str, Graph], list[Fact]]:
        """One operation's inferred bodies, and the facts on its outputs."""
        try:
            return self._infer(node, inputs, stale)
        except MISFITS as error:
            if strict:
                raise _misfit(node, error) from error
            return {}, [Fact(UNRANKED, (operand or NOTHING_KNOWN).dtype) for operand in node.outputs]

    def _infer(self, node: Node, inputs: Facts, stale: bool) -> tuple[dict[str, Graph], list[Fact]]:
        bodies: dict[str, Graph] = {}
        if node.type in CONTROL_FLOW and node.operation.opset is None:
            # A body runs outside the arenas, where a size is either fixed or unknown.
            bodies, inferred = CONTROL_FLOW[node.type](node, [x and x.unbounded for x in inputs], self.through)
        elif self._trials and not node.operation.bodies and any(fact and fact.varies for fact in inputs):
            inferred = size_facts(node, inputs) or self._bounded(node, inputs, stale)
        else:
            bodies = {name: self._opaque(body) for name, body in node.operation.bodies.items()}
            inferred = self._declared(node, stale) if bodies else self._by_rule(node, inputs, stale)
        if len(inferred) < len(node.outputs):
            raise ValueError(f"it lists {len(node.outputs)} outputs, but gives {len(inferred)}")
        inferred = [self._with_dtype(operand, fact) for operand, fact in zip(node.outputs, inferred, strict=False)]
        return bodies, _with_values(node, inputs, inferred)

    def _by_rule(self, node: Node, inputs: Facts, stale: bool) -> list[Fact]:
        present = [fact for fact in inputs if fact]
        ranked = all(fact.shape != UNRANKED for fact in present)
        results = RULES[node.type](node, inputs) if ranked and node.type in RULES else None
        if results is not None:
            return [
                result
                if isinstance(result, Fact)
                else Fact(tuple(map(_extent, result)), (operand or NOTHING_KNOWN).dtype)
                for operand, result in zip(node.outputs, results, strict=False)
            ]
        schema = schema_of(node.type, node.operation.opset)
        if schema is None and ranked and present and traits_of(node.type).kind is Kind.ELEMENTWISE:
            return [Fact(broadcast(*(fact.shape for fact in present)), present[0].dtype)]
        if schema is None or any(fact.untyped for fact in present):
            return self._declared(node, stale)
        check_attributes(node)
        inferred = self.standard.infer(node.operation, schema, inputs)
        if node.type in CHECKS:
            CHECKS[node.type](node, [fact and fact.unbounded for fact in inputs], inferred[0].unbounded)
        return inferred

    def _bounded(self, node: Node, inputs: Facts, stale: bool) -> list[Fact]:
        """The outputs' formulas. Where none holds for all sizes, the size is unknown."""
        try:
            inferred = [replace(fact, value=None) for fact in self._by_rule(node, inputs, stale)]
            known = node.type == "Reshape" or all(fact.static for fact in inputs if fact)
            if node.type in BOUNDED_RULES and node.operation.opset is None and known:
                shapes = BOUNDED_RULES[node.type](node, inputs, inferred)
                if all(len(formula(extent)) <= LONGEST_FORMULA for shape in shapes for extent in shape):
                    return [Fact(shape, fact.dtype) for shape, fact in zip(shapes, inferred, strict=False)]
            elif node.type not in RULES or self._holds(node, inputs, inferred):
                return inferred
        except MISFITS:
            pass
        return self._by_rule(node, [fact and fact.unbounded for fact in inputs], stale)

    def _holds(self, node: Node, inputs: Facts, inferred: list[Fact]) -> bool:
        """Our own rules are written for numbers. One that compares or converts a formula shows it at these sizes."""
        for sizes in self._trials:
            exact = [fact and replace(fact, shape=_shape_at(fact.shape, sizes), sizes=None) for fact in inputs]
            try:
                results = self._by_rule(node, exact, stale=True)
            except MISFITS:  # the model does not take this size
                continue
            for result, fact in zip(results, inferred, strict=False):
                if fact.static and result.shape != _shape_at(fact.shape, sizes):
                    return False
        return True

    def _declared(self, node: Node, stale: bool) -> list[Fact]:
        """Without a rule, we trust the file's declared shapes, unless the inputs' shapes differ from the file's."""
        return [Fact(self._declared_shape(x, stale), x.dtype) if x else NOTHING_KNOWN for x in node.outputs]

    def _declared_shape(self, operand: Operand, stale: bool) -> Shape:
        if operand.signature and not self.symbols.keys().isdisjoint(operand.signature):
            return evaluate_signature(operand.signature, self.symbols)
        return UNRANKED if stale else operand.shape

    def _opaque(self, body: Graph) -> Graph:
        """Infer the body of an operation that has no rule. Its inputs may have any shape."""
        return self.through(body, [Fact(UNRANKED, body.operands[index].dtype) for index in body.inputs])[0]

    def _with_dtype(self, operand: Operand | None, fact: Fact) -> Fact:
        if operand is None or fact.dtype == operand.dtype or not (self.file_has_dtypes or fact.untyped):
            return fact
        value = None if fact.value is None else fact.value.astype(operand.dtype)
        return Fact(fact.shape, operand.dtype, value, sizes=fact.sizes)


def _extent(extent: int) -> int:
    return extent if isinstance(extent, Extent) else int(extent)


def _shape_at(shape: Shape, sizes: Sizes) -> Shape:
    return tuple(extent_at(extent, sizes) for extent in shape)


def _trial_sizes(symbols: Sequence[Symbol]) -> list[Sizes]:
    """All small, and then each in turn at its bound and just below."""
    small = {symbol.name: min(1, symbol.high) for symbol in symbols}
    large = [small | {x.name: max(extent_at(x.bound, small) - less, x.low)} for x in symbols for less in (0, 1)]
    return [small, *large] if symbols else []


def _with_values(node: Node, inputs: Facts, inferred: list[Fact]) -> list[Fact]:
    if not all(fact is None or (fact.value is not None and fact.size <= SMALL) for fact in inputs):
        return inferred
    small = node.type in BOUNDED_BY_INPUTS or all(fact.static and fact.size <= SMALL for fact in inferred)
    if not small or any(fact.dtype.hasobject for fact in inferred) or not is_pure(node):
        return inferred
    outputs = tuple(operand and _updated(operand, fact) for operand, fact in zip(node.outputs, inferred, strict=True))
    values = try_evaluate(Node(node.operation, node.inputs, outputs), [fact.value if fact else None for fact in inputs])
    if values is None:
        return inferred
    return [
        fact if value is None else Fact(value.shape, fact.dtype, value)
        for fact, value in zip(inferred, values, strict=True)
    ]


def _updated(operand: Operand, fact: Fact) -> Operand:
    _check_size(operand, fact)
    if operand.shape == fact.shape and operand.dtype == fact.dtype:
        return operand
    layout = operand.layout if len(fact.shape) == 4 else Layout.PLAIN
    return replace(operand, shape=fact.shape, dtype=fact.dtype, layout=layout)


def _check_size(operand: Operand, fact: Fact) -> None:
    nbytes = math.prod(int(extent) for extent in fact.shape if extent > 0) * fact.dtype.itemsize
    if len(fact.shape) > limits.RANK or nbytes > limits.TENSOR_BYTES:
        limits.check_limit(f"The rank of {operand}", len(fact.shape), limits.RANK)
        limits.check_limit(f"The size in bytes of {operand}, of shape {list(fact.shape)},", nbytes, limits.TENSOR_BYTES)


def _contradicts(operand: Operand, fact: Fact) -> bool:
    if operand.shape == UNRANKED:
        return False
    same_rank = len(operand.shape) == len(fact.shape)
    return not same_rank or any(old not in (UNKNOWN, new) for old, new in zip(operand.shape, fact.shape, strict=True))


def _misfit(node: Node, error: Exception) -> MisfitError:
    types = ", ".join(operand.type_text if operand else "none" for operand in node.inputs[:8]) or "no inputs"
    cause = (
        str(error).rstrip(".") if isinstance(error, ValueError) else f"its inputs or attributes are malformed ({error})"
    )
    misfit = MisfitError(f"{node} cannot take {types}: {cause}. {CHECK_THE_EXPORT}")
    misfit.node = node
    return misfit
