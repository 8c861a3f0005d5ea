"""How the names in an ONNX graph become operands."""

import dataclasses
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from engine.ir import Array, Builder, Operand, OperandIndex, Role


class OnnxNamespace:
    """The names of a graph, or of one call of a function inside it. Nodes may come in any order."""

    def __init__(self, builder: Builder, outer: "OnnxNamespace | None" = None, prefix: str = "") -> None:
        self.builder = builder
        self.operands = builder.operands
        self.outer = outer
        self.prefix = prefix
        self.names: dict[str, OperandIndex] = {}
        self.declared: dict[str, dict[str, Any]] = {}  # the types that the file gives, as fields of Operand
        self.awaited: set[str] = set()  # names that a node still to come defines
        self.omitted = {""}  # names that stand for no value
        self.captures: dict[OperandIndex, OperandIndex] = {}  # the outer graph's operand -> ours

    def bind(self, parameters: Iterable[str], arguments: Iterable[OperandIndex | None]) -> None:
        """Give a function's parameters their values."""
        for name, index in zip_longest(parameters, arguments):
            if index is None:
                self.omitted.add(name)
            else:
                self.names[name] = index

    def reserve(self, name: str, index: OperandIndex) -> None:
        """Have the node that defines `name` define this operand."""
        if name not in self.names:
            self.names[name] = index
            self.awaited.add(name)

    def present(self, name: str) -> bool:
        if name in self.omitted:
            return False
        return name in self.names or name in self.awaited or self.outer is None or self.outer.present(name)

    def expect(self, names: Iterable[str]) -> None:
        self.awaited.update(name for name in names if name not in self.names)

    def use(self, name: str) -> OperandIndex:
        """What the name stands for now. One that nothing defines gets an operand, which the verifier reports."""
        if name not in self.names:
            borrowed = self.outer if name not in self.awaited else None
            self.names[name] = self._borrow(borrowed, name) if borrowed else self._new(name)
        return self.names[name]

    def define(self, name: str) -> OperandIndex:
        """Converters from Caffe define a name more than once. Later uses then mean the latest value."""
        if name not in self.awaited or name not in self.names:
            self.names[name] = self._new(name)
        self.awaited.discard(name)
        return self.names[name]

    def constant(self, name: str) -> Array | None:
        if name in self.names:
            return self.operands[self.names[name]].data
        return self.outer.constant(name) if self.outer and name not in self.awaited else None

    def add_constant(self, name: str, value: Array) -> OperandIndex:
        return self.builder.add_operand(self.prefix + name, value.shape, value.dtype, role=Role.CONSTANT, data=value)

    def capture(self, outer: Operand) -> OperandIndex:
        if outer.index not in self.captures:
            self.captures[outer.index] = self._copy(outer)
        return self.captures[outer.index]

    def _borrow(self, outer: "OnnxNamespace", name: str) -> OperandIndex:
        operand = outer.operands[outer.use(name)]
        return self._copy(operand) if operand.constant else self.capture(operand)

    def _copy(self, operand: Operand) -> OperandIndex:
        index = OperandIndex(len(self.operands))
        self.operands[index] = dataclasses.replace(operand, index=index)
        return index

    def _new(self, name: str) -> OperandIndex:
        return self.builder.add_operand(self.prefix + name, **self.declared.get(name, {}))
