"""The interpreter for a model that is compared: it has every host kernel, and can mend a stale bias."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engine.backends import fake, reference, resolve
from engine.backends.host import detached
from engine.backends.numpy.interpreter import Interpreter, Tap
from engine.backends.numpy.registry import Prepared
from engine.common import limits
from engine.errors import ModelError
from engine.ir import Graph, Node, OperandIndex, Quantization
from engine.ops import Kind, traits_of
from engine.shapes.evaluation import has_effect

BIAS = 2  # its position among the inputs of a TFLite product


def interpreter(graph: Graph, mend_biases: bool = False) -> Interpreter:
    """With `mend_biases`, a bias has the value that its own scale declares: see `bias_factor`."""
    if missing := [x for x in graph.operands.values() if x.constant and x.data is None]:
        raise ModelError(f"The weights of {graph.name} are missing, {missing[0]} among them.")
    tensors = sum(operand.nbytes for operand in graph.operands.values() if not operand.constant)
    limits.check_limit(f"The size in bytes of all tensors of {graph.name}", tensors, limits.ARENA_BYTES // 4)
    resolve("fake").require_kernels(filter(reference.refusal, graph.nodes()))
    kernels = {node.index: _mended_kernel(node) if mend_biases else _kernel(node) for node in graph.nodes()}
    return Interpreter(graph, lambda node: kernels[node.index])


def on_results(change: Callable[[OperandIndex, Any], Any]) -> Tap:
    """A tap that shows each result to `change`, which returns what the later operations are to read in its place."""

    def tap(node: Node, arguments: list[Any], kernel: Callable[..., Sequence[Any]]) -> list[Any]:
        results = zip(node.operation.outputs, kernel(*arguments), strict=False)
        return [None if index is None else change(index, result) for index, result in results]

    return tap


def has_stale_biases(graph: Graph) -> bool:
    return any(bias_factor(node) != 1 for node in graph.nodes())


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


def _mended_kernel(node: Node) -> Prepared:
    if (factor := bias_factor(node)) == 1:
        return _kernel(node)
    bias = node.input(BIAS)
    assert bias.data is not None
    assert bias.quantization is not None
    scales = Quantization(tuple(scale * factor for scale in bias.quantization.scale), bias.quantization.zero_point)
    mended = replace(bias, data=np.rint(bias.data / factor).astype(bias.dtype), quantization=scales)
    kernel = _kernel(replace(node, inputs=(*node.inputs[:BIAS], mended, *node.inputs[BIAS + 1 :])))
    return Prepared(lambda *inputs: kernel.run(*inputs[:BIAS], mended.data, *inputs[BIAS + 1 :]))


def _kernel(node: Node) -> Prepared:
    """Its results are contiguous, and are never a state that a later operation updates."""
    kernel = fake.prepare(node) if reference.refusal(node) else reference.prepare(node)
    settled = detached if has_effect(node) else _contiguous
    return Prepared(lambda *inputs: [settled(result) for result in kernel.run(*inputs)])


def _contiguous(value: Any) -> Any:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray | np.generic) else value
