"""Runs a graph one operation at a time on the host, and lets the caller see and replace each result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from engine.backends import fake, reference, resolve
from engine.backends.host import detached, state_tensor
from engine.backends.numpy.registry import Prepared
from engine.common import limits
from engine.errors import ModelError
from engine.ir import Graph, Node, OperandIndex, OperationIndex, Quantization, Role
from engine.ops import Kind, traits_of
from engine.shapes.evaluation import has_effect

Values = dict[OperandIndex, Any]
# Is given each result, and returns what the later operations are to read in its place.
Tap = Callable[[OperandIndex, Any], Any]

BIAS = 2  # its position among the inputs of a TFLite product


class Interpreter:
    def __init__(self, graph: Graph) -> None:
        if missing := [x for x in graph.operands.values() if x.constant and x.data is None]:
            raise ModelError(f"The weights of {graph.name} are missing, {missing[0]} among them.")
        tensors = sum(operand.nbytes for operand in graph.operands.values() if not operand.constant)
        limits.check_limit(f"The size in bytes of all tensors of {graph.name}", tensors, limits.ARENA_BYTES // 4)
        self.graph, self._nodes = graph, list(graph.nodes())
        resolve("fake").require_kernels(filter(reference.refusal, self._nodes))
        self._kernels = {node.index: (node, _kernel(node)) for node in self._nodes}
        mended = (_with_declared_bias(node) for node in self._nodes if bias_factor(node) != 1)
        self._mended = {node.index: (node, _kernel(node)) for node in mended}
        self._last_reader = {index: node.index for node in self._nodes for index in node.operation.reads}

    @property
    def has_stale_biases(self) -> bool:
        return bool(self._mended)

    @np.errstate(all="ignore")
    def run(self, inputs: Mapping[OperandIndex, Any], tap: Tap, mend_biases: bool = False) -> Values:
        """The outputs. Every run starts from the first values of the states.

        With `mend_biases`, a bias has the value that its own scale declares: see `bias_factor`.
        """
        graph, values = self.graph, dict(inputs)
        values |= {i: state_tensor(x).read() for i, x in graph.operands.items() if x.role is Role.STATE}
        kernels: Mapping[OperationIndex, tuple[Node, Prepared]] = self._kernels | (self._mended if mend_biases else {})
        for node, kernel in kernels.values():
            results = kernel.run(*(x and (x.data if x.constant else values[x.index]) for x in node.inputs), out=None)
            for index, result in zip(node.operation.outputs, results, strict=False):
                if index is not None:
                    values[index] = tap(index, _settled(detached(result) if has_effect(node) else result))
            for index in node.operation.reads:
                if self._last_reader.get(index) == node.index and index not in graph.output_set:
                    values.pop(index, None)
        return {index: values.get(index, graph.operands[index].data) for index in graph.outputs}


def bias_factor(node: Node) -> float:
    """How many times too large a TFLite product takes its bias to be.

    Kernels ignore a bias's own scale, and use the input's times the weights'. So a change to the range of one layer
    spoils the bias of the next, unless that is quantised again.
    """
    scales = [x.quantization for x in node.inputs[: BIAS + 1] if x and x.quantization]
    if traits_of(node.type).kind is not Kind.PRODUCT or len(scales) <= BIAS or node.input(BIAS).data is None:
        return 1
    factor = scales[0].scale[0] * scales[1].scale[0] / scales[BIAS].scale[0] if scales[BIAS].scale[0] else 0
    return factor if factor > 0 and abs(factor - 1) > 0.02 else 1


def _with_declared_bias(node: Node) -> Node:
    bias, factor = node.input(BIAS), bias_factor(node)
    assert bias.data is not None
    assert bias.quantization is not None
    scales = Quantization(tuple(scale * factor for scale in bias.quantization.scale), bias.quantization.zero_point)
    mended = replace(bias, data=np.rint(bias.data / factor).astype(bias.dtype), quantization=scales)
    return replace(node, inputs=(*node.inputs[:BIAS], mended, *node.inputs[BIAS + 1 :]))


def _kernel(node: Node) -> Prepared:
    return fake.prepare(node) if reference.refusal(node) else reference.prepare(node)


def _settled(value: Any) -> Any:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray | np.generic) else value
