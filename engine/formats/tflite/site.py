"""What a translator sees of one operator, and the registry of translators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from engine.formats.tflite.records import OMITTED, Operator, Tensor
from engine.ir import OperandIndex
from engine.ops.activations import FUSED_ACTIVATIONS

if TYPE_CHECKING:
    from engine.formats.tflite.scope import Scope


class UntranslatableError(Exception):
    """An operator that is valid but beyond us. It stays in the graph as the file has it, for the fake backend."""


@dataclass(frozen=True)
class Translated:
    """An operator in the IR's words. Its outputs are the operator's own."""

    type: str
    inputs: Sequence[OperandIndex | None]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Site:
    """An operator in its subgraph. Asking for what it should have, but lacks, raises ValueError."""

    scope: "Scope"
    operator: Operator

    @property
    def inputs(self) -> list[OperandIndex | None]:
        return [self.scope.operand(index) for index in self.operator.inputs]

    def step(self, type: str, inputs: Sequence[OperandIndex | None] | None = None, /, **attributes: Any) -> Translated:
        """On the operator's own inputs unless others are given, with its fused activation. None is no attribute."""
        code = self.option("fused_activation_function")
        if code and code not in FUSED_ACTIVATIONS:
            raise UntranslatableError(f"it has fused activation number {code}")
        attributes["activation"] = FUSED_ACTIVATIONS.get(code)
        given = list(self.inputs if inputs is None else inputs)
        while given and given[-1] is None:
            given.pop()
        kept = {name: int(v) if isinstance(v, bool) else v for name, v in attributes.items() if v is not None}
        return Translated(type, given, kept)

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != OMITTED

    def input(self, position: int = 0) -> OperandIndex | None:
        return self.scope.operand(self.operator.inputs[position]) if self.has(position) else None

    def tensor(self, position: int = 0, rank: int | None = None) -> Tensor:
        if not self.has(position):
            raise ValueError(f"it lacks its input {position}")
        tensor = self.scope.subgraph.tensors[self.operator.inputs[position]]
        if rank not in (None, len(tensor.shape)):
            raise ValueError(f"its input {position} should have {rank} dimensions, but is {list(tensor.shape)}")
        return tensor

    @property
    def output(self) -> Tensor:
        if not self.operator.outputs or self.operator.outputs[0] == OMITTED:
            raise ValueError("it has no output")
        return self.scope.subgraph.tensors[self.operator.outputs[0]]

    def integers(self, position: int) -> list[int] | None:
        """An input's values in a flat list, or None if only a run can tell them."""
        tensor = self.tensor(position)
        if tensor.dtype.kind not in "iu":
            raise ValueError(f"its input {position} should hold integers, but is {tensor.dtype.name}")
        data = self.scope.operands[OperandIndex(self.operator.inputs[position])].data
        return None if data is None else data.ravel().tolist()

    def constant(self, name: str, value: ArrayLike, dtype: DTypeLike = np.int64) -> OperandIndex:
        """A new operand for what ONNX takes as an input, and TFLite as an option or in another form."""
        return self.scope.add_constant(f"{self.output.name}/{name}", np.asarray(value, dtype))

    def rounding(self, mode: str = "double") -> str | None:
        """The attribute that says how an integer result is rescaled. A float operation has none."""
        return mode if self.output.quantization else None

    def input_quantization(self, weights: int, asymmetric: bool) -> str | None:
        """The attribute of a hybrid operation, which quantises its float input afresh in every run."""
        if self.output.dtype.kind != "f" or not self.tensor(weights).quantization:
            return None
        return "asymmetric" if asymmetric else "symmetric"


Translator = Callable[[Site], Translated | None]  # None for an operator that does nothing in a run
TRANSLATORS: dict[str, Translator] = {}
CUSTOM_TRANSLATORS: dict[str, Translator] = {}


def translates(*types: str, custom: bool = False) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        (CUSTOM_TRANSLATORS if custom else TRANSLATORS).update(dict.fromkeys(types, translator))
        return translator

    return register
