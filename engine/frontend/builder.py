"""Write a graph in a few lines of Python."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from engine.common import limits
from engine.errors import GraphError
from engine.formats.module_names import from_node_name, joined
from engine.ir import (
    UNKNOWN,
    UNRANKED,
    Builder,
    Graph,
    Node,
    Operand,
    OperandIndex,
    Operation,
    OperationIndex,
    Origin,
    Role,
)
from engine.passes.label_layouts import label_layouts
from engine.shapes import Fact, Shapes, infer_shapes
from engine.shapes.propagation import Propagation


class GraphBuilder:
    """A graph in its building phase. Operators and attributes are ONNX's; shapes are inferred as you go.

    >>> builder = GraphBuilder("tiny")
    >>> image = builder.input("image", (1, 3, 32, 32))
    >>> features = builder.op("Relu", builder.conv(image, 8, kernel=3))
    >>> builder.finish(builder.op("GlobalAveragePool", features))
    <Graph 'tiny', model: 3 operations, 6 operands>
    """

    def __init__(self, name: str = "graph", seed: int = 0) -> None:
        self.name = name
        self._builder = Builder()
        self._random = np.random.default_rng(seed)
        self._inference = Propagation("built", {})
        self._facts: dict[OperandIndex, Fact] = {}
        self._inputs: list[OperandIndex] = []
        self._weight_bytes = 0
        self._modules: list[tuple[str, str]] = []  # the name and class of each one that is open

    @contextmanager
    def module(self, name: str, class_name: str = "") -> Iterator[None]:
        """The operations that are added inside `with builder.module("layers.0"):` form a module. Modules nest."""
        if not name or "/" in name:
            raise GraphError(f"A module needs a name without '/', not {name!r}. For a path, nest the modules.")
        self._modules.append((name, class_name))
        try:
            yield
        finally:
            self._modules.pop()

    def input(self, name: str, shape: Sequence[int | str], dtype: DTypeLike = np.float32) -> Operand:
        """A model input. A string in `shape` names a free dimension."""
        if any(self._builder.operands[index].name == name for index in self._inputs):
            raise GraphError(f"There is already an input called {name!r}. Give this one another name.")
        _check_extents(name, [extent for extent in shape if not isinstance(extent, str)])
        extents = [UNKNOWN if isinstance(extent, str) else extent for extent in shape]
        operand = self._add(name, extents, dtype, signature=tuple(shape) if UNKNOWN in extents else None)
        self._inputs.append(operand.index)
        return operand

    def constant(self, value: ArrayLike, name: str = "") -> Operand:
        """An array keeps its dtype; Python's floats become float32, and its integers int64."""
        try:
            array = np.array(value)
        except (ValueError, OverflowError) as error:
            raise GraphError(f"A constant must be a number or a regular array of them: {error}") from error
        if array.dtype.kind in "OSU":
            raise GraphError(f"A constant must be a number or a regular array of them, not {value!r}.")
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        array.setflags(write=False)
        name = name or f"constant_{len(self._builder.operands)}"
        return self._add(name, array.shape, array.dtype, role=Role.CONSTANT, data=array)

    def weights(self, *shape: int, name: str = "", positive: bool = False) -> Operand:
        """Seeded random float32 weights, scaled so that a layer keeps its input's magnitude.

        `positive` ones lie around 1 instead, as scales and variances do.
        """
        _check_extents(name or "weights", shape)
        self._weight_bytes += 4 * math.prod(shape)
        limits.check_limit("The size in bytes of the random weights", self._weight_bytes, limits.FOLDED_BYTES)
        fan_in = math.prod(shape[1:]) if len(shape) > 2 else math.prod(shape[:1])
        if positive:
            values = self._random.random(shape, np.float32) + np.float32(0.5)
        else:
            values = self._random.standard_normal(shape, np.float32) * np.float32(math.sqrt(2 / max(fan_in, 1)))
        return self.constant(values, name or f"weights_{len(self._builder.operands)}")

    def op(self, type: str, *inputs: Operand | ArrayLike | None, name: str = "", **attributes: Any) -> Operand:
        """Add an operation and give its output, called `name`. Numbers and arrays among the inputs become constants."""
        name = name or f"{type.lower()}_{len(self._builder.operations)}"
        return self.op_with_outputs(type, inputs, [name], **attributes)[0]

    def op_with_outputs(
        self, type: str, inputs: Sequence[Operand | ArrayLike | None], outputs: Sequence[str], /, **attributes: Any
    ) -> tuple[Operand, ...]:
        """Add an operation with these outputs, by name, and give them all."""
        given = tuple(None if value is None else self._operand(value) for value in inputs)
        indices = tuple(operand.index if operand else None for operand in given)
        attributes = {key: tuple(value) if isinstance(value, list) else value for key, value in attributes.items()}
        position = OperationIndex(len(self._builder.operations))
        limits.check_limit("The number of operations", position + 1, limits.OPERATIONS)

        # Infer first, so that a mistake leaves the builder as it was.
        blanks = tuple(Operand(OperandIndex(-1), name, UNRANKED, np.dtype(object)) for name in outputs)
        trial = Operation(position, type, indices, tuple(blank.index for blank in blanks), attributes, outputs[0])
        facts = [self._facts[operand.index] if operand else None for operand in given]
        _, inferred = self._inference.step(Node(trial, given, blanks), facts, stale=False, strict=True)

        results = tuple(self._add(name, fact.shape, fact.dtype) for name, fact in zip(outputs, inferred, strict=True))
        self._facts.update({result.index: fact for result, fact in zip(results, inferred, strict=True)})
        module = from_node_name(outputs[0])
        if self._modules:
            names, classes = zip(*self._modules, strict=True)
            module = {"scope": joined(names), "classes": classes}
        origins = (Origin(int(position), type, outputs[0], **module),)
        self._builder.add_operation(
            type, indices, [x.index for x in results], attributes, name=outputs[0], origins=origins
        )
        return results

    def conv(
        self, image: Operand, channels: int, kernel: int = 3, stride: int = 1, group: int = 1, name: str = ""
    ) -> Operand:
        """A padded 2-D convolution with random weights and bias."""
        if len(image.shape) != 4 or image.shape[1] < 1 or group < 1:
            raise GraphError(f"conv takes an image of shape [N,C,H,W] and a positive group, not {image.type_text}.")
        weights = self.weights(channels, image.shape[1] // group, kernel, kernel)
        window = {"kernel_shape": (kernel, kernel), "pads": (kernel // 2,) * 4, "strides": (stride, stride)}
        return self.op("Conv", image, weights, self.weights(channels), name=name, group=group, **window)

    def dense(self, features: Operand, units: int, name: str = "") -> Operand:
        """A fully connected layer over the last axis, with random weights and bias."""
        if not features.shape or features.shape[-1] < 1:
            raise GraphError(f"dense takes a tensor whose last dimension is known, not {features.type_text}.")
        product = self.op("MatMul", features, self.weights(features.shape[-1], units))
        return self.op("Add", product, self.weights(units), name=name)

    def finish(self, *outputs: Operand, shapes: Shapes | None = None, notes: Sequence[str] = ()) -> Graph:
        """Verify the graph and leave the building phase."""
        indices = list(dict.fromkeys(self._operand(output).index for output in outputs))
        if len({self._builder.operands[index].name for index in indices}) != len(indices) or not indices:
            raise GraphError("A graph needs at least one output, and a name of its own for each.")
        graph = self._builder.finish(self._inputs, indices, name=self.name, notes=tuple(notes), digest=self._digest())
        return label_layouts(infer_shapes(graph, shapes))

    def _digest(self) -> str:
        """Takes the place of a file's hash, so that saved set-ups and caches can tell built graphs apart."""
        digest = hashlib.sha256(repr([*self._builder.operands.values(), *self._builder.operations.values()]).encode())
        for operand in self._builder.operands.values():
            if operand.data is not None:
                digest.update(operand.data.tobytes())
        return digest.hexdigest()

    def _add(self, name: str, shape: Sequence[int], dtype: DTypeLike, **fields: Any) -> Operand:
        operand = self._builder.operands[self._builder.add_operand(name, shape, dtype, **fields)]
        self._facts[operand.index] = Fact.of(operand)
        return operand

    def _operand(self, value: Operand | ArrayLike) -> Operand:
        if not isinstance(value, Operand):
            return self.constant(value)
        if self._builder.operands.get(value.index) is not value:
            raise GraphError(f"{value} belongs to another graph. Use the operands that this builder gave you.")
        return value


def _check_extents(name: str, extents: Sequence[Any]) -> None:
    if not all(isinstance(extent, int | np.integer) and extent >= 0 for extent in extents):
        raise GraphError(f"The dimensions of {name!r} must be whole numbers from 0 up, not {list(extents)}.")
    limits.check_limit(f"The rank of {name!r}", len(extents), limits.RANK)
    limits.check_limit(f"The number of elements of {name!r}", math.prod(n or 1 for n in extents), limits.TENSOR_BYTES)
