"""Write each QDQ pattern, a float operation between DequantizeLinear and QuantizeLinear, as one integer operation.

Its weights then stay as small as the file has them. What matches no pattern here runs in floats, as it is written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.ir import Array, Graph, Node, Operand, OperandIndex, Origin, Shape
from engine.ops import traits_of
from engine.ops.qlinear import DEQUANTIZE, QLINEAR, QUANTIZE, Scaled
from engine.passes.editing import Edit, only_user
from engine.passes.remove_dead_code import remove_dead_code
from engine.passes.small_weights import as_bytes, keep_weights_small, scale_axis

INTEGER_TYPES = {form.type: type for type, form in QLINEAR.items()}
BYTES = (np.dtype(np.int8), np.dtype(np.uint8))
NO_LIMITS = (-np.inf, np.inf)
FLOAT32 = 1  # its number in ONNX
MOST_BIAS_ERROR = 0.05  # in steps of the output: how far rounding a bias to the scale of the sums may move it


@dataclass(frozen=True)
class _Ending:
    """The QuantizeLinear that takes an operation's result, perhaps after a Relu or a Clip."""

    nodes: tuple[Node, ...]
    output: Scaled
    bounds: tuple[int, int] | None  # the stored values that the clamp allows, if those are not all


def fold_quantization(graph: Graph) -> Graph:
    if not any(operation.type in DEQUANTIZE for operation in graph.operations.values()):
        return graph
    folding = _Folding(graph)
    for node in graph.nodes():
        plain = node.operation.opset is None and len(node.outputs) == 1 and node.outputs[0] and node.inputs
        if plain and node.index not in folding.edit.replaced and not folding.fold(node):
            keep_weights_small(folding.edit, node)
    return remove_dead_code(folding.edit.apply())


class _Folding:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.edit = graph, Edit(graph)

    def fold(self, node: Node) -> bool:
        """Whether the node was replaced."""
        ending = self._ending(node)
        if node.type in ("Conv", "Gemm", "MatMul"):
            return self._product(node, ending)
        if ending is None:
            return False
        return self._clamp(node, ending) or self._movement(node, ending) or self._arithmetic(node, ending)

    def _clamp(self, node: Node, ending: _Ending) -> bool:
        """A Relu or a Clip that keeps the scale can clamp the stored values."""
        limits = _limits(node)
        source = self._dequantized(node.input()) if limits else None
        if limits is None or source is None or _encoding(source) != _encoding(ending.output):
            return False
        bounds = self._constants(_in_steps(limits, source), source.tensor)
        self._replace(node, "Clip", [source.tensor, *(self.edit.operands[bound] for bound in bounds)], ending)
        return True

    def _movement(self, node: Node, ending: _Ending) -> bool:
        """An operation that only chooses among its inputs' elements can choose among the stored ones."""
        traits = traits_of(node.type)
        nearest = node.type == "Resize" and node.attributes.get("mode", "nearest") == "nearest"
        nearest &= node.attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize"
        if not (nearest or node.type == "MaxPool" or (traits.moves_data and node.type not in ("Pad", "Dropout"))):
            return False
        count = len(node.inputs) if node.type == "Concat" else 1
        sources = self._sources(node.inputs[:count])
        if not sources or any(_encoding(source) != _encoding(ending.output) for source in sources):
            return False
        self._replace(node, node.type, [*(source.tensor for source in sources), *node.inputs[count:]], ending)
        return True

    def _arithmetic(self, node: Node, ending: _Ending) -> bool:
        if node.type not in INTEGER_TYPES:
            return False
        condition = node.input() if node.type == "Where" else None
        sources = self._sources(node.inputs[1:] if condition else node.inputs)
        if not sources or any(source.tensor.dtype != ending.output.tensor.dtype for source in sources):
            return False
        type = INTEGER_TYPES[node.type]
        attributes = {"opset": 13} if node.type == "Softmax" else {}
        self._replace(node, type, QLINEAR[type].inputs(sources, ending.output, condition), ending, **attributes)
        return True

    def _product(self, node: Node, ending: _Ending | None) -> bool:
        channel_axis = 0 if node.type == "Conv" or node.attributes.get("transB") else len(node.input(1).shape) - 1
        if node.type == "MatMul" and min(len(operand.shape) for operand in node.operands) < 2:
            return False
        source, weights = self._dequantized(node.input()), self._weights(node, channel_axis)
        if source is None or weights is None or node.attributes.get("alpha", 1) != 1:
            return False
        given = node.optional_input(2)
        bias = self._integer_bias(node, source, weights, ending.output) if given and ending else None
        if ending is None or (given and not bias):
            return self._product_to_floats(node, source, weights)
        type = INTEGER_TYPES[node.type]
        self._replace(node, type, QLINEAR[type].inputs([source, weights], ending.output, bias), ending)
        return True

    def _weights(self, node: Node, channel_axis: int) -> Scaled | None:
        """A convolution's weights of fewer bits become bytes. A matrix of them is smaller in MatMulNBits."""
        maker = self._maker(node.input(1))
        if maker and node.type == "Conv":
            maker = replace(maker, inputs=tuple(as_bytes(self.edit, x) if x else None for x in maker.inputs))
        return self._scaled(maker, maker.input(), node.input(1), channel_axis) if maker else None

    def _product_to_floats(self, node: Node, source: Scaled, weights: Scaled) -> bool:
        """Integer sums, which are then scaled, and get the bias as a float."""
        edit, bias = self.edit, node.optional_input(2)
        if not weights.tensor.constant or node.attributes.get("beta", 1) != 1:
            return False
        pixel = (1,) * (len(weights.tensor.shape) - 2)
        if node.type == "Gemm":
            self._replace(node, INTEGER_TYPES["Gemm"], [*source, *weights], None)
        elif node.type == "MatMul":
            inputs = [operand for pair in zip(source, weights, strict=True) for operand in pair]
            self._replace(node, "com.microsoft.MatMulIntegerToFloat", inputs, None)
        else:
            inputs = [source.tensor, weights.tensor, source.zero_point, weights.zero_point]
            self._replace(node, "ConvInteger", inputs, None)
            self._append(node, "Cast", [], np.dtype(np.int32), to=FLOAT32)
            shape, scales = (weights.scale.size, *pixel), weights.scale.data
            factors = None if scales is None else scales.reshape(shape) * np.float32(_number(source.scale))
            self._append(node, "Mul", [edit.constant("factors", shape, np.dtype(np.float32), factors)])
        if bias:
            self._append(node, "Add", [self._column(node, bias, pixel) if node.type == "Conv" else bias.index])
        return True

    def _column(self, node: Node, bias: Operand, pixel: Shape) -> OperandIndex:
        """A convolution's bias, shaped to broadcast over its result."""
        edit, shape = self.edit, (bias.size, *pixel)
        if bias.constant:
            return edit.constant(bias.name, shape, bias.dtype, None if bias.data is None else bias.data.reshape(shape))
        column = edit.operand(bias, shape=shape)
        reshape = edit.beside(node.operation, "Reshape", [bias.index, edit.array("shape", np.array(shape))], column)
        edit.replace(node.index, reshape, *edit.replaced[node.index])
        return column

    def _integer_bias(self, node: Node, source: Scaled, weights: Scaled, output: Scaled) -> Operand | None:
        """The bias in the scale of the sums. Quantisers store it so, but a file may also have another scale."""
        bias = node.input(2)
        maker = self._maker(bias)
        if not all(operand.constant for operand in (filter(None, maker.inputs) if maker else [bias])):
            return None
        real = _real_bias(maker) if maker else bias.data
        if len(bias.shape) != 1 or (weights.scale.size > 1 and weights.scale.size != bias.size):
            return None
        steps = None
        if real is not None and weights.scale.data is not None:
            scales = _number(source.scale) * weights.scale.data.astype(np.float64).ravel()
            with np.errstate(all="ignore"):
                exact = node.attributes.get("beta", 1) * real.astype(np.float64) / scales
                error = np.abs(np.rint(exact) - exact) * np.abs(scales) / _number(output.scale)
            if not ((error <= MOST_BIAS_ERROR) & (np.abs(exact) < 2**30)).all():
                return None
            steps = np.rint(exact).astype(np.int32)
        return self.edit.operands[self.edit.constant(bias.name, bias.shape, np.dtype(np.int32), steps)]

    def _replace(
        self, node: Node, type: str, inputs: Sequence[Operand | None], ending: _Ending | None, **attributes: Any
    ) -> None:
        edit, absorbed = self.edit, ending.nodes if ending else ()
        output = ending.output.tensor if ending else node.output()
        operation = replace(
            node.operation,
            type=type,
            inputs=tuple(operand.index if operand else None for operand in inputs),
            outputs=(output.index,),
            attributes={name: value for name, value in node.attributes.items() if name != "beta"} | attributes,
            origins=self._origins(node, absorbed),
        )
        for other in absorbed:
            edit.replace(other.index)
        edit.replace(node.index, operation)
        if ending and ending.bounds:
            self._append(node, "Clip", self._constants(ending.bounds, output))

    def _constants(self, bounds: tuple[int, int], like: Operand) -> list[OperandIndex]:
        return [self.edit.array("bound", np.array(bound, like.dtype)) for bound in bounds]

    def _append(
        self, node: Node, type: str, others: Sequence[OperandIndex], dtype: Any = None, **attributes: Any
    ) -> None:
        """Add a step after those that replace the node. `dtype` is that of its input, if not of its output."""
        edit = self.edit
        *earlier, last = edit.replaced[node.index]
        result = self.graph.operands[last.writes[0]]
        between = edit.operand(result, name=f"{result.name}/before {type}", dtype=dtype or result.dtype)
        step = edit.beside(node.operation, type, [between, *others], result.index, **attributes)
        edit.replace(node.index, *earlier, replace(last, outputs=(between,)), step)

    def _origins(self, node: Node, absorbed: Sequence[Node]) -> tuple[Origin, ...]:
        makers = filter(None, map(self._maker, filter(None, dict.fromkeys(node.inputs))))
        own = [maker for maker in makers if only_user(self.graph, maker.output().index)]
        return tuple(origin for part in (node, *own, *absorbed) for origin in part.operation.origins)

    def _maker(self, operand: Operand) -> Node | None:
        """The DequantizeLinear that defines the operand, if one does."""
        maker = self.graph.node(self.graph.defs[operand.index]) if operand.index in self.graph.defs else None
        return maker if maker and maker.type in DEQUANTIZE else None

    def _sources(self, operands: Sequence[Operand | None]) -> list[Scaled]:
        """None at all, unless each operand is dequantised."""
        sources = [operand and self._dequantized(operand) for operand in operands]
        return [source for source in sources if source] if all(sources) else []

    def _dequantized(self, operand: Operand) -> Scaled | None:
        maker = self._maker(operand)
        return self._scaled(maker, maker.input(), operand) if maker else None

    def _scaled(self, node: Node, stored: Operand, real: Operand, channel_axis: int | None = None) -> Scaled | None:
        """A conversion's 8-bit tensor, if it has one known scale, or one for each index along `channel_axis`."""
        scale, zero_point = node.input(1), node.optional_input(2)
        if stored.dtype not in BYTES or real.dtype != np.float32 or scale.dtype != np.float32:
            return None
        if not all(operand.constant for operand in node.inputs[1:] if operand) or node.attributes.get("precision"):
            return None
        if scale.size == 1:
            if scale.data is None or (zero_point and zero_point.data is None) or not 0 < _number(scale) < np.inf:
                return None
        elif channel_axis is None or scale_axis(node) != channel_axis:
            return None
        if zero_point is None:
            zero_point = self.edit.operands[self.edit.array("zero point", np.zeros(scale.shape, stored.dtype))]
        return Scaled(stored, scale, zero_point)

    def _ending(self, node: Node) -> _Ending | None:
        nodes = [only_user(self.graph, node.output().index)]
        if nodes[0] and (limits := _limits(nodes[0])):
            nodes.append(only_user(self.graph, nodes[0].output().index))
        else:
            limits = NO_LIMITS
        last = nodes[-1]
        if last is None or last.type not in QUANTIZE or not (output := self._scaled(last, last.output(), last.input())):
            return None
        bounds = _in_steps(limits, output)
        return _Ending(tuple(filter(None, nodes)), output, None if bounds == _in_steps(NO_LIMITS, output) else bounds)


def _in_steps(limits: tuple[float, float], scaled: Scaled) -> tuple[int, int]:
    dtype, scale, zero_point = _encoding(scaled)
    with np.errstate(over="ignore"):
        steps = np.rint(np.array(limits, np.float32) / np.float32(scale))
    low, high = (steps + zero_point).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return int(low), int(high)


def _limits(node: Node) -> tuple[float, float] | None:
    """The bounds of a Relu, or of a Clip that has known ones."""
    if node.type not in ("Relu", "Clip") or node.operation.opset is not None:
        return None
    if node.type == "Relu":
        return 0, np.inf
    low, high = node.optional_input(1), node.optional_input(2)
    if any(bound and (bound.data is None or bound.size != 1 or np.isnan(bound.data).any()) for bound in (low, high)):
        return None
    return _number(low) if low else -np.inf, _number(high) if high else np.inf


def _real_bias(maker: Node) -> Array | None:
    given = maker.optional_input(2)
    stored, scale, zero_point = maker.input().data, maker.input(1).data, given.data if given else 0
    if stored is None or scale is None or zero_point is None:
        return None
    return (stored.astype(np.float64) - zero_point) * scale.ravel()


def _encoding(scaled: Scaled) -> tuple[np.dtype[Any], float, float]:
    return scaled.tensor.dtype, _number(scaled.scale), _number(scaled.zero_point) if scaled.zero_point else 0


def _number(operand: Operand) -> float:
    assert operand.data is not None
    return float(operand.data.item())
