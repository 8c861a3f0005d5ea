"""What a TFLite or Circle file holds, as plain records. `parse` makes them and `serialize` writes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.ir import Array, Quantization, Shape

OMITTED = -1  # in place of a tensor's index: an optional input that is not given


@dataclass(frozen=True, eq=False)
class FileTensor:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    data: Array | None = field(default=None, repr=False)
    quantization: Quantization | None = None
    variable: bool = False
    signature: Shape | None = None  # the shape with -1 for each dimension that may change, if there is one
    unreadable: str = ""  # the encoding of its values, if Glassrun cannot decode it
    packed_bits: int = 0  # the width of a value in the file, if that is under a byte

    @property
    def shapeless(self) -> bool:
        """Whether its shape may be undeclared. Converters that leave a shape to the run write that of a scalar."""
        return not self.shape and self.data is None


@dataclass(frozen=True, eq=False)
class Operator:
    type: str  # a builtin's name, such as CONV_2D, or a custom operation's own
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # by the schema's names, such as stride_w
    custom_options: bytes | None = None  # None for a builtin
    intermediates: tuple[int, ...] = ()

    @property
    def custom(self) -> bool:
        return self.custom_options is not None


@dataclass(eq=False)
class Subgraph:
    name: str = "main"
    tensors: list[FileTensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    channels_first: bool = False  # old Circle files only

    def add(self, tensor: FileTensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1


@dataclass(frozen=True)
class Signature:
    name: str
    subgraph: int
    outputs: Mapping[str, int] = field(default_factory=dict)  # each one's tensor, by the signature's name for it
    inputs: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    subgraphs: list[Subgraph]
    format: str = "tflite"  # or "circle"
    notes: tuple[str, ...] = ()
    signatures: tuple[Signature, ...] = ()


def has_side_effects(operator: Operator, tensors: Sequence[FileTensor]) -> bool:
    """Whether it may affect other operators through a state, a subgraph or custom code, and so must keep its order."""
    touched = (tensors[index] for index in operator.inputs + operator.outputs if index != OMITTED)
    opaque = operator.custom or any(name.endswith("subgraph_index") for name in operator.options)
    return opaque or any(tensor.variable or tensor.dtype.hasobject for tensor in touched)
