"""The operators that copy a box out of a tensor. They give the same values, at very different speeds.

TFLite Micro's SLICE copies one value at a time, STRIDED_SLICE one pixel, and GATHER all that lies under one index.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from engine.backends.micro.calls import KernelCall
from engine.backends.micro.instructions import instructions_of
from engine.backends.micro.kernels import missing_kernel
from engine.backends.micro.targets import MicroTarget
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import Operator


def slicing(
    model: EditableModel, source: int, begin: Sequence[int], result: int, target: MicroTarget | None
) -> Operator:
    """The operator with the fewest instructions on the target. Without one it is SLICE, whose record is smallest."""
    ways = _ways(model, source, begin, result)
    if target is None:
        return next(ways)
    usable = (way for way in ways if way.type == "SLICE" or not missing_kernel(KernelCall(way, model.tensors), target))
    return min(usable, key=lambda way: instructions_of(way, model.tensors, target))


def _ways(model: EditableModel, source: int, begin: Sequence[int], result: int) -> Iterator[Operator]:
    whole, part = model.tensors[source], model.tensors[result]
    yield Operator("SLICE", (source, model.constant(begin), model.constant(part.signature or part.shape)), (result,))

    end = np.add(begin, part.shape)
    cut = [axis for axis, extent in enumerate(part.shape) if extent != whole.shape[axis]]
    if len(cut) == 1:
        [axis] = cut
        yield Operator("GATHER", (source, model.constant(range(begin[axis], end[axis]))), (result,), {"axis": axis})

    bounds = (model.constant(each) for each in (begin, end, np.ones_like(end)))
    yield Operator("STRIDED_SLICE", (source, *bounds), (result,), {"end_mask": 1})  # the batch may be free
