"""A model as steps, which are what is matched. A step is one of the file's operations with the conversions after it."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from engine.diffing.encodings import Encoding, encodings_of
from engine.inputs.checking import is_floating
from engine.ir import Array, Graph, Node, Operand, OperandIndex
from engine.ops import Axes, Kind, traits_of
from engine.passes import simplify

INPUT, OUTPUT, CONVERSION = "input", "output", "conversion"
CONVERSIONS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Quantize", "Dequantize", "FakeQuant"}
# Converters exchange the operators of one family for each other.
FAMILIES = {
    **dict.fromkeys([*CONVERSIONS, "Cast"], CONVERSION),
    **dict.fromkeys(["AveragePool", "GlobalAveragePool", "ReduceMean"], "mean"),
    **dict.fromkeys(["MaxPool", "GlobalMaxPool", "ReduceMax"], "maximum"),
    **dict.fromkeys(["Relu", "Clip"], "clamp"),
    **dict.fromkeys(["Identity", "Dropout"], "identity"),
    "Sum": "Add",
    "StridedSlice": "Slice",
}
KINDS_AS_FAMILIES = (Kind.RESHAPE, Kind.SHUFFLE, Kind.SOFTMAX, Kind.RESIZE, Kind.RECURRENT)
SKETCH_ROWS, SKETCH_COLUMNS = 8, 32


@dataclass(eq=False)
class Layer:
    """A model's input or output is a step too. It has a `port` and no nodes."""

    side: "Side" = field(repr=False)
    position: int
    name: str
    nodes: list[Node] = field(default_factory=list)
    port: Operand | None = None
    before: list["Layer"] = field(default_factory=list, repr=False)
    after: list["Layer"] = field(default_factory=list, repr=False)

    @cached_property
    def lead(self) -> Node:
        """Upgrading an old operator may put helpers before it."""
        return next((node for node in self.nodes if node.index == node.operation.file_index), self.nodes[0])

    @cached_property
    def outputs(self) -> list[Operand]:
        return [self.port] if self.port else list(filter(None, self.nodes[-1].outputs))

    @cached_property
    def size(self) -> int:
        return self.outputs[0].size if self.outputs else 0

    @cached_property
    def kind(self) -> Kind:
        return traits_of(self.lead.type).kind if self.nodes else Kind.OTHER

    @cached_property
    def family(self) -> str:
        if self.port:
            return OUTPUT if self.position >= len(self.side.graph.inputs) else INPUT
        if self.kind is Kind.PRODUCT:
            return "convolution" if traits_of(self.lead.type).axes is Axes.IMAGE else "matrix product"
        name = plain_type(self.lead).removeprefix("QLinear")
        family = self.kind.name if self.kind in KINDS_AS_FAMILIES else FAMILIES.get(name, name)
        return f"{family} of several" if self.kind is Kind.ELEMENTWISE and len(self.before) > 1 else family

    @cached_property
    def minor(self) -> bool:
        """Whether a converter may insert it, drop it or fuse it into a neighbour."""
        light = self.kind in (Kind.ELEMENTWISE, Kind.RESHAPE, Kind.SHUFFLE)
        return len(self.before) == 1 and (light or self.family in (CONVERSION, "identity", "Pad"))

    @property
    def joins(self) -> bool:
        """Whether it concatenates or adds several tensors, so that one scale must hold them all."""
        return self.family in ("Concat", "Add of several", "Sub of several")

    @property
    def computes(self) -> bool:
        """False if it only moves or converts values."""
        return bool(self.nodes) and self.family != CONVERSION and not traits_of(self.lead.type).moves_data

    @cached_property
    def encoding(self) -> Encoding | None:
        """The last integer form that its result takes."""
        written = (index for node in reversed(self.nodes) for index in node.operation.writes[:1])
        return next(filter(None, map(self.side.encodings.get, written)), None)

    @cached_property
    def weights(self) -> Operand | None:
        """A product's weights, or another operation's largest constant of real numbers."""
        if self.kind is Kind.PRODUCT:
            weights = self.lead.optional_input(traits_of(self.lead.type).weights)
            return weights if weights and weights.data is not None and weights.data.ndim > 1 else None
        real = (x for x in self.constants if is_floating(x.dtype) or x.index in self.side.encodings)
        return max(real, key=lambda operand: operand.size, default=None)

    @cached_property
    def constants(self) -> list[Operand]:
        return [operand for operand in self.lead.inputs if operand and operand.data is not None] if self.nodes else []

    def filters(self) -> Array | None:
        """The weights as real numbers, with the output channels on the first axis."""
        if self.weights is None or self.weights.data is None or not self.weights.size:
            return None
        values = self.side.real(self.weights, self.weights.data)
        if traits_of(self.lead.type).quantized and not is_floating(values.dtype):
            return None  # integers whose scale is not known
        if self.kind is not Kind.PRODUCT:
            return values.reshape(1, -1)
        lead = self.lead
        if self.family == "convolution":
            return values.swapaxes(0, 1) if "Transpose" in lead.type else values
        rows_are_outputs = lead.attributes.get("transB") or lead.attributes.get("adj_y") or "Connected" in lead.type
        return values if rows_are_outputs else np.moveaxis(values, -1, 0)

    @cached_property
    def sketch(self) -> Array | None:
        """A few evenly spaced weights of a few filters."""
        filters = self.filters()
        if filters is None:
            return None
        rows = filters[:: math.ceil(len(filters) / SKETCH_ROWS)]
        rows = rows.reshape(len(rows), -1)
        return np.nan_to_num(rows[:, :: math.ceil(rows.shape[1] / SKETCH_COLUMNS)].astype(np.float64))


class Side:
    """One of the two models. Its graph has the file's operations one by one, less those that compute constants."""

    def __init__(self, model: Graph) -> None:
        self.model, self.graph = model, simplify(model, fold_operations=False)[-1].graph
        self.encodings = encodings_of(model)
        self.steps: list[Layer] = []
        operands = self.graph.operands
        self.inputs = [self._add(operands[index].name, operands[index]) for index in self.graph.inputs]
        self.makers = makers = dict(zip(self.graph.inputs, self.inputs, strict=True))
        self._add_operations(makers)
        named = zip(self.graph.output_names, self.graph.outputs, strict=True)
        self.outputs = [self._add(name, operands[index]) for name, index in named]
        for step, index in zip(self.outputs, self.graph.outputs, strict=True):
            step.before = [makers[index]] if index in makers else []
        for step in self.steps:
            step.before = [earlier for earlier in dict.fromkeys(step.before) if earlier is not step]
            for earlier in step.before:
                earlier.after.append(step)

    def real(self, operand: Operand, value: Array) -> Array:
        encoding = self.encodings.get(operand.index)
        return encoding.real(value) if encoding else value

    def stored(self, operand: Operand, real: Array) -> Array:
        encoding = self.encodings.get(operand.index)
        return encoding.stored(real) if encoding else real.astype(operand.dtype, copy=False)

    def stored_as(self, constant: Operand) -> Operand:
        """The constant as the file holds it, before the conversion that was folded away."""
        if constant.index not in self.model.defs:
            return constant
        maker = self.model.node(self.model.defs[constant.index])
        return maker.input() if FAMILIES.get(plain_type(maker)) == CONVERSION else constant

    def _add(self, name: str, port: Operand | None = None) -> Layer:
        self.steps.append(Layer(self, len(self.steps), name, port=port))
        return self.steps[-1]

    def _add_operations(self, makers: dict[OperandIndex, Layer]) -> None:
        by_origin: dict[int, Layer] = {}
        for node in self.graph.nodes():
            sources = [makers[index] for index in node.operation.reads if index in makers]
            step = next((source for source in sources if self._finishes(source, node)), None)
            if step is None:
                origin = node.operation.file_index
                step = by_origin[origin] = by_origin.get(origin) or self._add(node.operation.name)
                step.before += sources
            step.nodes.append(node)
            makers.update(dict.fromkeys(node.operation.writes, step))

    def _finishes(self, step: Layer, node: Node) -> bool:
        """Whether the node only converts the step's result, which nothing else reads."""
        results = step.nodes[-1].operation.writes if step.nodes else ()
        if len(results) != 1 or len(node.outputs) != 1 or results[0] in self.graph.output_set:
            return False
        if self.graph.uses[results[0]] != {node.index}:
            return False
        first, name = step.nodes[0], plain_type(node)
        # An integer product's sums become real numbers through a Cast and a Mul by the scales.
        sums = traits_of(first.type).rescales and first.output().dtype == np.int32
        if name == "Cast":
            return is_floating(node.output().dtype) and (sums or is_floating(node.input().dtype))
        if name == "Mul":
            return sums and step.nodes[-1].type == "Cast"
        return name in CONVERSIONS and node.operation.inputs[0] == results[0]


def plain_type(node: Node) -> str:
    """The type without its domain."""
    return node.type.rpartition(".")[2]
