"""Writes an operation as simpler ones, which the generator then fuses like the members of any unit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.backends.numpy import evaluate
from engine.ir import Array, Layout, Node, Operand, OperandIndex, Operation, Role, Shape

FIRST_INNER_INDEX = 1 << 40  # beyond those of any model's operands


class Parts:
    def __init__(self, node: Node, indices: Iterator[int]) -> None:
        self.node = node
        self.nodes: list[Node] = []
        self._indices = indices

    def tensor(self, like: Operand, dtype: Any, shape: Shape | None = None) -> Operand:
        """A tensor that exists only between the parts."""
        shape, layout = (like.shape, like.layout) if shape is None else (shape, Layout.PLAIN)
        return Operand(OperandIndex(next(self._indices)), "", shape, np.dtype(dtype), layout=layout)

    def constant(self, value: Array) -> Operand:
        return Operand(OperandIndex(next(self._indices)), "", value.shape, value.dtype, Role.CONSTANT, data=value)

    def add(self, type: str, inputs: list[Operand | None], *outputs: Operand, **attributes: Any) -> Operand:
        """Adds a part, and returns its first output."""
        reads, writes = tuple(x.index if x else None for x in inputs), tuple(y.index for y in outputs)
        operation = Operation(self.node.index, type, reads, writes, attributes)
        self.nodes.append(Node(operation, tuple(inputs), outputs))
        return outputs[0]

    def then(self, type: str, source: Operand, *others: Operand | None, dtype: Any = None) -> Operand:
        """An elementwise step, whose result has the shape of `source`."""
        return self.add(type, [source, *others], self.tensor(source, dtype or source.dtype))

    def combined(self, type: str, a: Operand, b: Operand) -> Operand:
        """Arithmetic on scales."""
        shape = b.shape if a.size == 1 else a.shape if b.size == 1 else np.broadcast_shapes(a.shape, b.shape)
        return self._folded(self.add(type, [a, b], self.tensor(a, a.dtype, shape)))

    def reshaped(self, operand: Operand, shape: Shape) -> Operand:
        if operand.shape == shape:
            return operand
        if operand.constant and operand.data is not None:
            return self.constant(operand.data.reshape(shape))
        return self.add("Reshape", [operand], self.tensor(operand, operand.dtype, shape))

    def finish(self, result: Operand) -> None:
        """The last part's result is the operation's own."""
        activation = {"activation": self.node.attributes["activation"]} if "activation" in self.node.attributes else {}
        self.add("Identity", [result], self.node.output(), **activation)

    def _folded(self, result: Operand) -> Operand:
        """Computes the last part now, if its inputs are known."""
        part = self.nodes[-1]
        known = [operand.data for operand in part.inputs if operand and operand.constant and operand.data is not None]
        if len(known) < len(part.inputs):
            return result
        return self.constant(evaluate(self.nodes.pop(), known)[0])
