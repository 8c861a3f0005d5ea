"""Kernels that visit each element once: elementwise work, movement, Concat and Split."""

import math
from collections.abc import Iterator

from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, replaced, shifted, unravel
from engine.backends.opencl.codegen.writer import LAYOUT, Writer
from engine.backends.opencl.kernels.movement import mover
from engine.backends.opencl.kernels.registry import Form, known_values
from engine.backends.opencl.kernels.values import Values
from engine.ir import Extent, Node, Operand, Role
from engine.ir.extent import highest


def sweep(writer: Writer, shape: tuple[int, ...], like: Operand, flat: bool = False) -> Iterator[Lanes]:
    """Write loops over every element of `shape`, a vector at a time, in the order in which `like` is stored.

    What the caller writes for each `Lanes` becomes a loop's body.
    If `flat`, vectors run on from one row into the next. That wastes no lanes, but suits only dense tensors.
    """
    axes = [axis for axis in like.axes(LAYOUT) if shape[axis] > 1]
    extents = [shape[axis] for axis in axes]
    # A tensor is stored at its bound, so its rows have gaps after an axis that varies.
    dense_from = max((place for place, extent in enumerate(extents) if isinstance(extent, Extent)), default=0)
    split = dense_from if flat or not axes else len(axes) - 1
    outer, run = extents[:split], extents[split:]

    def point(rows: Point, position: Index) -> Point:
        return replaced((ZERO,) * len(shape), axes, (*rows, *unravel(position, run)))

    start, left = 0, math.prod(run)
    while left:  # whole vectors, then what is left in narrower ones
        width = writer.target.width(highest(left))
        if start and isinstance(left, Extent):  # each width is more code, and any may be needed
            width = 4 if width >= 4 else 1
        count, left = divmod(left, width)
        with writer.grid(*[("i", extent) for extent in outer], ("vector", count), light=True) as (*rows, vector):
            yield tuple(point(tuple(rows), vector * width + start + lane) for lane in range(width))
        start += count * width


@mover("Concat", form=Form.SWEEP, attributes=("axis",), bounded=True)
def concat(values: Values, node: Node) -> None:
    output = node.output()
    axis, start = node.attributes["axis"] % len(output.shape), 0
    for part in filter(None, node.inputs):
        if part.role is not Role.CACHE:  # whose rows are there already
            for lanes in sweep(values.writer, part.shape, output):
                values.finish(node, shifted(lanes, axis, start), values.at(part, lanes))
        start += part.shape[axis]


def _check_split(node: Node) -> str | None:
    return "an omitted output" if None in node.outputs else None


@mover(
    "Split", form=Form.SWEEP, attributes=("axis", "num_outputs"), checks=[known_values(1), _check_split], bounded=True
)
def split(values: Values, node: Node) -> None:
    whole = node.input()
    axis, start = node.attributes.get("axis", 0) % len(whole.shape), 0
    for part in filter(None, node.outputs):
        for lanes in sweep(values.writer, part.shape, part):
            values.writer.store(part, lanes, values.at(whole, shifted(lanes, axis, start)))
        start += part.shape[axis]
