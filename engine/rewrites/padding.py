"""Folds an explicit PAD into the convolutions after it, where SAME padding does exactly what it did."""

from dataclasses import replace

from engine.common.quantities import counted
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import Operator
from engine.rewrites.windows import SAME, VALID, footprint, sliding


def fold_padding(model: EditableModel) -> EditableModel:
    edited, readers, folded = model.copy(), model.consumers(), 0
    for pad in model.operators:
        if pad.type != "PAD" or pad.custom or len(pad.outputs) != 1 or pad.outputs[0] in model.outputs:
            continue
        users = readers[pad.outputs[0]]
        if users and all(_absorbs(model, model.operators[n], pad) for n in users):
            for n in users:
                user = model.operators[n]
                inputs, options = (pad.inputs[0], *user.inputs[1:]), {**user.options, "padding": SAME}
                edited.operators[n] = replace(user, inputs=inputs, options=options)
            folded += 1
    summary = f"Convolutions with SAME padding do the work of {counted(folded, 'PAD')}."
    return edited.changed("fold-padding", summary) if folded else model


def _absorbs(model: EditableModel, user: Operator, pad: Operator) -> bool:
    border, window = footprint(pad, model.tensors), footprint(user, model.tensors)
    if not (border and window and window.type == "Conv" and user.options.get("padding") == VALID):
        return False
    source, padded = model.tensors[pad.inputs[0]], model.tensors[pad.outputs[0]]
    same_values = source.quantization == padded.quantization and source.shape[::3] == padded.shape[::3]
    # Under another input size, SAME padding may differ from the PAD's.
    fixed_size = -1 not in (source.signature or ())[1:3]
    return (
        same_values
        and fixed_size
        and pad.outputs[0] not in user.inputs[1:]
        and all(
            sliding(added.input, axis.reach, axis.stride, SAME) == (axis.output, added.before)
            for added, axis in ((border.rows, window.rows), (border.columns, window.columns))
        )
    )
