"""The values of a kernel's tensors, computed where they are asked for.

A kernel asks for some elements of an operand. If an elementwise or movement member defines it, that member's
expression is written in place; otherwise the elements are loaded. Fusion needs nothing more.
"""

from collections.abc import Callable, Sequence
from functools import partial

from engine.backends.opencl.codegen.index import Lanes, Point, broadcast, length, ravel
from engine.backends.opencl.codegen.language import c_type, literal, vector
from engine.backends.opencl.codegen.writer import Writer
from engine.backends.opencl.kernels.registry import INLINE, Form, form_of, operator_of
from engine.ir import Node, Operand, OperandIndex, Role, varying
from engine.ops.activations import CLAMPS

# For the movements that only rearrange: where an element of the input goes.
DESTINATIONS: dict[str, Callable[[Node, Point], Point]] = {}


class Values:
    def __init__(self, writer: Writer, members: Sequence[Node]) -> None:
        self.writer = writer
        self.members = members
        self.output = next(filter(None, members[-1].outputs))
        self.definitions: dict[OperandIndex, Callable[[Lanes], str]] = {}
        for node in members:
            if form_of(node) in INLINE:
                self.define(node, partial(operator_of(node).function, self, node))

    def define(self, node: Node, expression: Callable[[Lanes], str]) -> None:
        """Say how to compute any elements of a member's output, before its fused activation."""
        self.definitions[node.output().index] = lambda lanes: self._activated(node, expression(lanes), len(lanes))

    def at(self, operand: Operand, lanes: Lanes) -> str:
        """The name of a variable that holds these elements."""
        key, known = (operand.index, lanes), self.writer.known
        if key not in known:
            known[key] = self.let(operand, lanes, self._expression(operand, lanes))
        return known[key]

    def broadcast(self, operand: Operand, lanes: Lanes) -> str:
        """Like `at`, for the elements of `operand` that broadcast to `lanes`."""
        return self.at(operand, tuple(broadcast(point, operand.shape) for point in lanes))

    def let(self, operand: Operand, lanes: Lanes, expression: str) -> str:
        if expression.isidentifier():
            return expression
        return self.writer.let(vector(c_type(operand.dtype), len(lanes)), "v", expression)

    def finish(self, node: Node, lanes: Lanes, result: str) -> None:
        """Take some elements of the leading member's output through the members after it, and store them."""
        result = self.let(node.output(), lanes, result)
        self.define(node, lambda _: result)
        reached = {node.output().index: lanes}
        for member in self.members:
            source = next((reached[index] for index in member.operation.reads if index in reached), None)
            if source is not None:
                moves = form_of(member) is Form.MOVEMENT
                moved = tuple(DESTINATIONS[member.type](member, point) for point in source) if moves else source
                reached[member.output().index] = moved
        self.store(reached[self.output.index])

    def store(self, lanes: Lanes) -> None:
        self.writer.store(self.output, lanes, self.at(self.output, lanes))

    def _expression(self, operand: Operand, lanes: Lanes) -> str:
        if operand.index in self.definitions:
            return self.definitions[operand.index](lanes)
        if operand.role is Role.SIZE:
            type = vector(c_type(operand.dtype), len(lanes))
            return f"({type})({', '.join(_size(operand, point) for point in lanes)})"
        if operand.constant and operand.size == 1 and operand.data is not None:
            type = c_type(operand.dtype)
            scalar = f"({type})({literal(operand.data.item())})"
            return scalar if len(lanes) == 1 else f"({type}{len(lanes)})({scalar})"
        return self.writer.load(operand, lanes)

    def _activated(self, node: Node, expression: str, width: int) -> str:
        activation = node.attributes.get("activation")
        if activation is None or node.quantized:  # a quantised kernel clamps as it rounds
            return expression
        if activation == "Tanh":
            return f"tanh({expression})"
        type = vector(c_type(node.output().dtype), width)
        low, high = CLAMPS[activation]
        value = f"greatest({self.writer.let(type, 'v', expression)}, ({type})({low}))"
        return value if high is None else f"least({self.writer.let(type, 'v', value)}, ({type})({high}))"


Stage = Callable[[Values], None]  # writes one launch


def _size(operand: Operand, point: Point) -> str:
    """An element of an operand that follows from the bounded dimensions."""
    assert operand.data is not None
    position = ravel(point, operand.shape)
    choices = [str(length(value)) if varying([value]) else literal(value) for value in operand.data.flat]
    if not position.terms:
        return choices[position.constant]
    return "".join(f"{position} == {at} ? {choice} : " for at, choice in enumerate(choices[:-1])) + choices[-1]
