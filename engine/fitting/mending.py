"""The changes that let TFLite Micro run a model that it cannot run as it is."""

import math
from dataclasses import replace

from engine.backends.micro.needs import RESIZING
from engine.backends.micro.preparing import placeholder_input
from engine.diffing.outputs import NUMPY
from engine.errors import GraphError
from engine.formats.tflite import read
from engine.formats.tflite.editing import EditableModel, free_axes
from engine.formats.tflite.records import OMITTED, has_side_effects
from engine.formats.tflite.writer import write
from engine.ir import OperandIndex, Shape
from engine.rewrites.signed import signed
from engine.rewrites.stand_ins import STAND_INS
from engine.rewrites.substitutes import EXACT
from engine.rewrites.weights import expand_constants, expand_hybrid_weights
from engine.shapes import infer_shapes


def mended(model: EditableModel, data: bytes, may_differ: bool) -> EditableModel:
    """`model` was opened from `data`. Without `may_differ`, its outputs and its caller's code stay as they are."""
    model = expand_constants(_frozen(model, data))
    for stand_in in STAND_INS:
        if may_differ or (stand_in.exact and not stand_in.caller):
            model, _ = stand_in.applied(model, range(len(model.operators)))
    return signed(expand_hybrid_weights(model)) if may_differ else model


def _frozen(model: EditableModel, data: bytes) -> EditableModel:
    """If a declared shape is a placeholder, every tensor gets its real one, and what computed shapes is folded."""
    shapes = _real_shapes(model, data)
    declared = [index for each in model.operators if each.type not in RESIZING for index in each.outputs]
    wrong = [n for n in declared if n in shapes and math.prod(shapes[n]) != math.prod(model.tensors[n].shape)]
    if not wrong:
        return model
    edited = model.copy()
    edited.tensors = [
        replace(tensor, shape=shapes.get(index, tensor.shape), signature=None)
        for index, tensor in enumerate(model.tensors)
    ]
    _fold_shape_arithmetic(edited)
    free = [str(list(model.tensors[index].shape)) for index in model.inputs if free_axes(model.tensors[index])]
    caller = f"In LiteRT too, your code can pass only {' and '.join(free)}." if free else ""
    return edited.changed("freeze-shapes", f"Every tensor declares its real shape, not a placeholder. {EXACT}", caller)


def _real_shapes(model: EditableModel, data: bytes) -> dict[int, Shape]:
    """Those that follow from the inputs' declared shapes. There are none if an input's own is a placeholder."""
    if placeholder_input(model):
        return {}
    graph = read(data)
    given = {
        graph.operands[OperandIndex(n)].name: model.tensors[n].shape for n in model.inputs if model.tensors[n].signature
    }
    try:
        graph = infer_shapes(graph, given)
    except GraphError:
        return {}
    shapes = {
        index: graph.operands[OperandIndex(index)].shape for index in graph.defs.keys() & model.producers().keys()
    }
    return {index: shape for index, shape in shapes.items() if min(shape, default=0) >= 0}


def _fold_shape_arithmetic(model: EditableModel) -> None:
    """The results of SHAPE, and of all that is computed from them alone, become constants."""
    known, arithmetic, others = set[int](), [], []
    for operator in model.operators:
        given = set(operator.inputs) - {OMITTED}
        foldable = set(operator.outputs).isdisjoint(model.outputs) and not has_side_effects(operator, model.tensors)
        if foldable and operator.type == "SHAPE":
            [source], [result] = operator.inputs, operator.outputs
            model.tensors[result] = model.tensors[
                model.constant(model.tensors[source].shape, model.tensors[result].dtype)
            ]
            known.add(result)
        elif foldable and given & known and all(model.tensors[index].data is not None for index in given - known):
            arithmetic.append(operator)
            known.update(operator.outputs)
        else:
            others.append(operator)
    if results := tuple(index for operator in arithmetic for index in operator.outputs):
        alone = replace(model, operators=arithmetic, inputs=(), outputs=results).changed("cut", "")
        [values] = NUMPY.run(write(alone), [[]])
        for index, value in zip(results, values, strict=True):
            model.tensors[index] = replace(model.tensors[index], data=value)
    model.operators = others
