"""Computes a region tile by tile, so that its large inner tensors never exist whole. The outputs do not change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from engine.backends.micro.targets import MicroTarget
from engine.common.quantities import counted
from engine.errors import OptionError
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.records import Operator
from engine.rewrites.regions import Region, add_part, joining
from engine.rewrites.slices import slicing
from engine.rewrites.tile_steps import EmptyTile, TensorPart, TileStep, tile_steps
from engine.rewrites.windows import Box


@dataclass(frozen=True)
class Tiling:
    start: int  # the region's operators, up to but without `stop`
    stop: int
    rows: tuple[int, ...]  # the tiles' edges on the region's image, from 0 to its height
    columns: tuple[int, ...]
    padded: bool = False  # see `tile_steps`
    slices_first: bool = False  # slice the entries for all tiles at the start, so that each slice is freed once used


def tile(model: EditableModel, tiling: Tiling, target: MicroTarget | None = None) -> EditableModel:
    """The copies of an operator share its weights. Parts are cut with what is quickest on `target`, or else SLICE."""
    region, named = Region(model, tiling.start, tiling.stop), f"Operations {tiling.start} to {tiling.stop - 1}"
    if not region.tileable:
        raise OptionError(f"{named} cannot be tiled. Choose convolutions, poolings, paddings and elementwise ones.")
    for edges, extent in zip((tiling.rows, tiling.columns), region.image, strict=True):
        if list(edges) != sorted({0, *edges, extent}) or (edges[0], edges[-1]) != (0, extent):
            raise OptionError(f"The edges {list(edges)} do not rise from 0 to {extent}.")
    height, width = len(tiling.rows) - 1, len(tiling.columns) - 1
    if height * width == 1:
        return model

    edited, operators, first_cuts = model.copy(), list[Operator](), set[Operator]()
    strips: list[list[int]] = []  # for each row of tiles, its part of each exit
    for row, rows in enumerate(pairwise(tiling.rows)):
        tiles = []
        for column, columns in enumerate(pairwise(tiling.columns)):
            try:
                steps, results = tile_steps(region, (rows, columns), tiling.padded)
            except EmptyTile:
                raise OptionError(f"{named} have a tile that is mostly padding. Use larger tiles.") from None
            made: list[int] = []
            for step in steps:
                operators.append(step_operator(edited, region, step, made, row * width + column + 1, target))
                made += operators[-1].outputs
                if step.is_slice and step.inputs[0].step < 0:
                    first_cuts.add(operators[-1])
            tiles.append([made[piece.step] for piece in results])
        strips.append(tiles[0] if width == 1 else [])
        for index, parts in zip(region.exits, zip(*tiles, strict=True), strict=True):
            if width > 1:
                operators += joining(edited, parts, 2, index if height == 1 else None)
                strips[-1] += operators[-1].outputs
    if height > 1:
        for index, parts in zip(region.exits, zip(*strips, strict=True), strict=True):
            operators += joining(edited, parts, 1, index)
    if tiling.slices_first:
        operators.sort(key=lambda operator: operator not in first_cuts)
    edited.operators[tiling.start : tiling.stop] = operators
    layout = counted(height, "strip") if width == 1 else f"{height} × {width} tiles"
    return edited.changed("tile", f"{named} run in {layout}.").at_declared_sizes()


def step_operator(
    model: EditableModel, region: Region, step: TileStep, made: Sequence[int], number: int, target: MicroTarget | None
) -> Operator:
    """`made` holds the tensor that each earlier step of the tile wrote."""
    sources = [piece.tensor if piece.step < 0 else made[piece.step] for piece in step.inputs]
    (top, bottom), (left, right) = step.output.box
    batch, _, _, channels = model.tensors[step.output.tensor].shape
    shape = batch, bottom - top, right - left, channels
    signature = model.batch_signature(shape)  # without one, LiteRT's SLICE would not follow a larger batch
    outputs = (add_part(model, step.output.tensor, shape, number, signature),)
    first = step.inputs[0]
    if step.is_slice:
        return slicing(model, sources[0], (0, top - first.box[0][0], left - first.box[1][0], 0), outputs[0], target)
    if step.operator is None:
        return Operator(
            "PAD", (sources[0], model.constant([(0, 0), *_borders(first, step.output.box), (0, 0)])), outputs
        )

    cut = region.footprints[step.operator]
    inputs, options = list(step.operator.inputs), step.operator.options
    for position, source in zip(cut.images, sources, strict=True):
        inputs[position] = source
    if cut.type == "Pad":
        pads = np.array(model.tensors[inputs[1]].data)
        pads[1:3] = _borders(first, (cut.rows.reads((top, bottom)), cut.columns.reads((left, right))))
        inputs[1] = model.constant(pads, pads.dtype)
    if step.padding is not None:
        options = {**options, "padding": step.padding}
    return replace(step.operator, inputs=tuple(inputs), outputs=outputs, options=options)


def _borders(piece: TensorPart, box: Box) -> list[tuple[int, int]]:
    return [(inner[0] - outer[0], outer[1] - inner[1]) for inner, outer in zip(piece.box, box, strict=True)]
