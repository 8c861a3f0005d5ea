"""Other ways to compute an operator that an accelerator refuses. The model's inputs and outputs stay as they are.

A substitute takes a model that it may add tensors to, and one of its operators. It returns the operators that write
the same outputs, or None if it does not apply. Whether the accelerator takes those is for the caller to find out.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from engine.common.quantities import counted
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import FileTensor, Operator
from engine.ir import Quantization

Operators = list[Operator] | None

LARGEST_RESIZE = 8
# These have int8 kernels that take any scales.
INTEGER_TYPES = ("ABS", "ADD", "ELU", "EXP", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG", "MUL", "SUB")
EXACT = "The values are exactly the same."
ONE_STEP = "Values there change by at most 1 quantisation step."


@dataclass(frozen=True)
class Substitute:
    name: str
    operators: Callable[[EditableModel, Operator], Operators]
    summary: str
    exact: bool = True
    caller: str = ""  # how the code that runs the model must change, if it must
    holds_sizes: bool = False  # whether its operators are made for one size of image
    accuracy: str = ""  # how the values change, where neither of the usual sentences holds

    def applied(
        self, model: EditableModel, positions: Collection[int]
    ) -> tuple[EditableModel, dict[int, list[Operator]]]:
        """The model with the operators at these positions replaced where it applies, and what replaces each."""
        edited = model.copy()
        new = {n: operators for n in positions if (operators := self.operators(edited, model.operators[n]))}
        if not new:
            return model, {}
        edited.operators = [each for n, operator in enumerate(model.operators) for each in new.get(n, [operator])]
        accuracy = self.accuracy or (EXACT if self.exact else ONE_STEP)
        summary = f"{self.summary}, in {counted(len(new), 'place')}. {accuracy}"
        edited = edited.changed(self.name, summary, self.caller)
        return edited.at_declared_sizes() if self.holds_sizes else edited, new


def merge_cast(model: EditableModel, operator: Operator) -> Operators:
    """An input's integers are their own real values, so they can be read as quantised with a scale of 1."""
    cast = _quantized_from(model, operator)
    if cast is None or cast.type != "CAST" or (index := cast.inputs[0]) not in model.inputs:
        return None
    source = model.tensors[index]
    only_cast = all(model.operators[n].type == "CAST" for n in model.consumers()[index])
    if not (only_cast and _is_byte(source) and source.quantization in (None, Quantization((1.0,), (0,)))):
        return None
    model.tensors[index] = replace(source, quantization=Quantization((1.0,), (0,)))
    return [replace(operator, inputs=(index,))]


def merge_requantization(model: EditableModel, operator: Operator) -> Operators:
    before = _quantized_from(model, operator)
    source = _dequantized(model, before.outputs[0]) if before else None
    return None if source is None else [replace(operator, inputs=(source,))]


def compute_in_integers(model: EditableModel, operator: Operator) -> Operators:
    """Older converters left an operator in float, between DEQUANTIZE and QUANTIZE, if it had no int8 kernel yet."""
    inner = _quantized_from(model, operator)
    if inner is None or inner.type not in INTEGER_TYPES:
        return None
    sources = [source for index in inner.inputs if (source := _dequantized(model, index)) is not None]
    if len(sources) < len(inner.inputs) or any(
        model.tensors[n].dtype != np.int8 for n in (*sources, *operator.outputs)
    ):
        return None
    return [replace(inner, inputs=tuple(sources), outputs=operator.outputs)]


def split_resize(model: EditableModel, operator: Operator) -> Operators:
    """Interpolating between interpolated points gives the same line, if the old points are among the new ones."""
    aligned = bool(operator.options.get("align_corners"))
    bilinear = operator.type == "RESIZE_BILINEAR" and not operator.options.get("half_pixel_centers")
    if not (bilinear or (operator.type == "RESIZE_NEAREST_NEIGHBOR" and not aligned)):
        return None
    before, after = (model.tensors[n].shape for n in (operator.inputs[0], operator.outputs[0]))
    if len(before) != 4 or len(after) != 4 or model.tensors[operator.inputs[1]].data is None:
        return None
    spans = [extent - aligned for extent in before[1:3]]
    factor = (after[1] - aligned) // max(spans[0], 1)
    is_power = factor.bit_count() == 1 and after[1:3] == tuple(span * factor + aligned for span in spans)
    if not (is_power and LARGEST_RESIZE < factor <= LARGEST_RESIZE**2):
        return None
    first = 1 << (factor.bit_length() - 1) // 2
    sides = [span * first + aligned for span in spans]
    middle = model.like(operator.outputs[0], "partly", shape=(before[0], *sides, before[3]))
    return [
        replace(operator, inputs=(operator.inputs[0], model.constant(sides)), outputs=(middle,)),
        replace(operator, inputs=(middle, operator.inputs[1])),
    ]


def transpose_for_argmax(model: EditableModel, operator: Operator) -> Operators:
    if operator.type != "ARG_MAX" or (axes := model.tensors[operator.inputs[1]].data) is None:
        return None
    source, rank = operator.inputs[0], len(model.tensors[operator.inputs[0]].shape)
    if rank < 2 or (axis := int(axes.flat[0]) % rank) == rank - 1:
        return None
    transpose = _transpose(model, source, [*(n for n in range(rank) if n != axis), axis])
    return [transpose, replace(operator, inputs=(*transpose.outputs, model.constant(rank - 1)))]


def shuffle_by_transpose(model: EditableModel, operator: Operator) -> Operators:
    """Moving blocks between depth and space swaps two axes of a four-dimensional view."""
    if operator.type not in ("DEPTH_TO_SPACE", "SPACE_TO_DEPTH") or len(model.tensors[operator.inputs[0]].shape) != 4:
        return None
    source, block = operator.inputs[0], operator.options["block_size"]
    batch, height, width, depth = model.tensors[source].shape
    view = (batch * height, width, block, depth // block)
    if operator.type == "SPACE_TO_DEPTH":
        view = (batch * height // block, block, width // block, block * depth)
    blocks = model.like(source, "blocks", shape=view)
    transpose = _transpose(model, blocks, [0, 2, 1, 3])
    result = model.tensors[operator.outputs[0]].shape
    view_shape, result_shape = (model.constant(model.batch_signature(shape) or shape) for shape in (view, result))
    return [
        Operator("RESHAPE", (source, view_shape), (blocks,)),
        transpose,
        Operator("RESHAPE", (*transpose.outputs, result_shape), operator.outputs),
    ]


SUBSTITUTES = (
    Substitute(
        "merge-cast",
        merge_cast,
        "An input's CAST to float and the QUANTIZE after it become one QUANTIZE between integers",
        exact=False,
        caller="Your code writes the same bytes. The input now has a scale of 1 and a zero point of 0.",
    ),
    Substitute(
        "merge-requantize", merge_requantization, "A DEQUANTIZE and a QUANTIZE become one QUANTIZE", exact=False
    ),
    Substitute(
        "integer-operator", compute_in_integers, "A float operator between int8 tensors computes in int8", exact=False
    ),
    Substitute("split-resize", split_resize, "A large resize becomes two smaller ones", exact=False, holds_sizes=True),
    Substitute("last-axis-argmax", transpose_for_argmax, "An ARG_MAX works on the last axis, after a TRANSPOSE"),
    Substitute(
        "transpose-blocks", shuffle_by_transpose, "A move between depth and space becomes a TRANSPOSE", holds_sizes=True
    ),
)


def writer_of(model: EditableModel, index: int) -> Operator | None:
    return next((operator for operator in model.operators if index in operator.outputs), None)


def _is_byte(tensor: FileTensor) -> bool:
    return tensor.dtype in (np.int8, np.uint8) and not tensor.packed_bits


def _is_quantized_byte(tensor: FileTensor) -> bool:
    return _is_byte(tensor) and tensor.quantization is not None and len(tensor.quantization.scale) == 1


def _quantized_from(model: EditableModel, operator: Operator) -> Operator | None:
    """If the operator quantises floats to bytes, the one that wrote the floats."""
    if operator.type != "QUANTIZE" or model.tensors[operator.inputs[0]].dtype.kind != "f":
        return None
    return writer_of(model, operator.inputs[0]) if _is_quantized_byte(model.tensors[operator.outputs[0]]) else None


def _dequantized(model: EditableModel, index: int) -> int | None:
    """The quantised tensor that these floats were made from."""
    writer = writer_of(model, index)
    if writer is None or writer.type != "DEQUANTIZE" or not _is_quantized_byte(model.tensors[writer.inputs[0]]):
        return None
    return writer.inputs[0]


def _transpose(model: EditableModel, source: int, order: list[int]) -> Operator:
    result = model.like(source, "transposed", shape=tuple(model.tensors[source].shape[axis] for axis in order))
    return Operator("TRANSPOSE", (source, model.constant(order)), (result,))
