"""What a translator sees of one operator, and the registry of translators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from engine.formats.tflite.records import OMITTED, FileTensor, Operator
from engine.ir import Operand, OperandIndex, Role
from engine.ops.activations import FUSED_ACTIVATIONS

if TYPE_CHECKING:
    from engine.formats.tflite.scope import SubgraphTranslation


class UntranslatableError(Exception):
    """A valid operator that Glassrun cannot translate. It stays in the graph unchanged, for the fake backend."""


@dataclass(frozen=True)
class Translated:
    """An operator's type, inputs and attributes in the IR. Its outputs do not change."""

    type: str
    inputs: tuple[OperandIndex | None, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Site:
    """An operator in its subgraph. A method raises ValueError if the operator lacks what is asked for."""

    scope: "SubgraphTranslation"
    operator: Operator

    @property
    def inputs(self) -> tuple[OperandIndex | None, ...]:
        return tuple(map(self.scope.operand, self.operator.inputs))

    def emit(self, type: str, inputs: Sequence[OperandIndex | None] | None = None, /, **attributes: Any) -> Translated:
        """Inputs default to the operator's own. Its fused activation is added, and None attributes are left out."""
        code = self.option("fused_activation_function")
        if code and code not in FUSED_ACTIVATIONS:
            raise UntranslatableError(f"it has fused activation number {code}")
        attributes["activation"] = FUSED_ACTIVATIONS.get(code)
        given = list(self.inputs if inputs is None else inputs)
        while given and given[-1] is None:
            given.pop()
        kept = {name: int(v) if isinstance(v, bool) else v for name, v in attributes.items() if v is not None}
        return Translated(type, tuple(given), kept)

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != OMITTED

    def input(self, position: int = 0) -> OperandIndex | None:
        return self.scope.operand(self.operator.inputs[position]) if self.has(position) else None

    def tensor(self, position: int = 0, rank: int | None = None) -> FileTensor:
        """An input. If it must have a `rank` but declares no shape, all its dimensions are free."""
        if not self.has(position):
            raise ValueError(f"it lacks its input {position}")
        tensor = self.scope.subgraph.tensors[self.operator.inputs[position]]
        if rank and tensor.shapeless:
            return self.scope.assume_rank(self.operator.inputs[position], rank)
        if rank not in (None, len(tensor.shape)):
            raise ValueError(f"its input {position} should have {rank} dimensions, but is {list(tensor.shape)}")
        return tensor

    def weights(self, position: int, rank: int) -> FileTensor:
        """An input whose extents the translation depends on."""
        if self.tensor(position).shapeless:
            raise UntranslatableError("its weights are computed and the file does not declare their shape")
        return self.tensor(position, rank)

    @property
    def output(self) -> FileTensor:
        if not self.operator.outputs or self.operator.outputs[0] == OMITTED:
            raise ValueError("it has no output")
        return self.scope.subgraph.tensors[self.operator.outputs[0]]

    def integers(self, position: int) -> list[int] | None:
        """An input's values in a flat list, or None if it is not a constant."""
        tensor = self.tensor(position)
        if tensor.dtype.kind not in "iu":
            raise ValueError(f"its input {position} should hold integers, but is {tensor.dtype.name}")
        data = self.scope.operands[OperandIndex(self.operator.inputs[position])].data
        return None if data is None else data.ravel().tolist()

    def constant(self, name: str, value: ArrayLike, dtype: DTypeLike = np.int64) -> OperandIndex:
        """A new constant, for a value that is an input in ONNX but an option, or differently arranged, in TFLite."""
        data, name = np.asarray(value, dtype), f"{self.output.name}/{name}"
        return self.scope.add(Operand(OperandIndex(0), name, data.shape, data.dtype, Role.CONSTANT, data=data))

    def rounding(self, mode: str = "double") -> str | None:
        """The attribute that says how an integer result is rescaled. A float operation has none."""
        return mode if self.output.quantization else None

    def input_quantization(self, weights: int, asymmetric: bool = False) -> str | None:
        """The attribute of a hybrid operation, which quantises its float input in every run."""
        if self.output.dtype.kind != "f" or not self.tensor(weights).quantization:
            return None
        return "asymmetric" if asymmetric or self.option("asymmetric_quantize_inputs") else "symmetric"


Translator = Callable[[Site], Translated | None]  # None for an operator that does nothing in a run
TRANSLATORS: dict[str, Translator] = {}
CUSTOM_TRANSLATORS: dict[str, Translator] = {}


def translates(*types: str, custom: bool = False) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        (CUSTOM_TRANSLATORS if custom else TRANSLATORS).update(dict.fromkeys(types, translator))
        return translator

    return register
