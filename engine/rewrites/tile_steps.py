"""The steps that compute one tile of a region, as plain records. The search prices them, and `tile` builds them.

A pass backwards finds the part of each tensor that the tile needs. A pass forwards then computes those parts. At the
image's border, a window needs padding on some sides only, which TFLite's operators cannot express. There are two ways:

- Lean: the operator keeps SAME padding on all sides. Its outputs beside a cut are wrong, but nothing needs them, and a
  later SLICE drops them. This makes the fewest copies. Poolings always work so, since they do not count their padding.
- Padded: a PAD adds the border, and the convolution becomes VALID. This computes the fewest values.
"""

from typing import NamedTuple

from engine.formats.tflite.records import Operator
from engine.rewrites.regions import Region
from engine.rewrites.windows import SAME, VALID, Box, PartRule, covers, has_window


class TensorPart(NamedTuple):
    """A part of a tensor. Its box goes past the tensor's edges if it has been padded."""

    tensor: int
    box: Box
    step: int = -1  # the step that writes it; -1 for a whole entry


class TileStep(NamedTuple):
    operator: Operator | None  # the operator that it is a copy of; None for an added SLICE or PAD
    inputs: tuple[TensorPart, ...]  # in the order of the footprint's images
    output: TensorPart
    padding: int | None = None  # of a convolution or a pooling

    @property
    def is_slice(self) -> bool:
        return self.operator is None and contains(self.inputs[0].box, self.output.box)


class EmptyTile(Exception):
    """The tile lies so far in a padding's border that it would read nothing, or too little to mirror."""


def tile_steps(region: Region, box: Box, padded: bool) -> tuple[list[TileStep], list[TensorPart]]:
    """The steps, of which the first slice the entries, and the tile of each exit. `box` is on `region.image`."""
    return _Tile(region, box, padded).steps()


def contains(outer: Box, inner: Box) -> bool:
    return covers(outer[0], inner[0]) and covers(outer[1], inner[1])


class _Tile:
    def __init__(self, region: Region, box: Box, padded: bool) -> None:
        self.region, self.padded = region, padded
        self.results = {index: self._scaled(box, index) for index in region.exits}
        self.needed = dict(self.results)
        self.done: list[TileStep] = []

    def steps(self) -> tuple[list[TileStep], list[TensorPart]]:
        region, needed = self.region, self.needed
        work = []
        for operator, footprint in reversed(region.footprints.items()):
            read, padding = self._reads(operator, footprint, needed[operator.outputs[0]])
            work.append((operator, footprint, read, padding))
            for position in footprint.images:
                index = operator.inputs[position]
                needed[index] = _union(needed[index], read) if index in needed else read

        pieces = {}
        for index in region.entries:
            _, height, width, _ = region.tensors[index].shape
            pieces[index] = self._resized(TensorPart(index, ((0, height), (0, width))), needed[index])
        for operator, footprint, read, padding in reversed(work):
            inputs = [pieces[operator.inputs[position]] for position in footprint.images]
            pieces[operator.outputs[0]] = self._compute(operator, footprint, inputs, read, padding)
        results = [self._resized(pieces[index], box) for index, box in self.results.items()]
        return self.done, results

    def _scaled(self, box: Box, index: int) -> Box:
        (top, bottom), (left, right) = box
        (rows, columns), (_, height, width, _) = self.region.image, self.region.tensors[index].shape
        return (top * height // rows, bottom * height // rows), (left * width // columns, right * width // columns)

    def _reads(self, operator: Operator, footprint: PartRule, wanted: Box) -> tuple[Box, int | None]:
        """The part of its input that the operator needs, and the padding with which it will run."""
        rows, columns = footprint.rows, footprint.columns
        window = rows.reads(wanted[0]), columns.reads(wanted[1])
        inside = rows.inside(window[0]), columns.inside(window[1])
        for (low, high), (start, stop) in zip(inside, window, strict=True):
            mirrored = max(low - start, stop - high) if operator.type == "MIRROR_PAD" else 0
            if high - low <= mirrored:
                raise EmptyTile
        if not has_window(footprint.type):
            return inside, None
        if inside == window or (self.padded and footprint.type == "Conv"):
            return inside, VALID
        return (rows.same_span(wanted[0]), columns.same_span(wanted[1])), SAME

    def _compute(
        self, operator: Operator, footprint: PartRule, inputs: list[TensorPart], read: Box, padding: int | None
    ) -> TensorPart:
        rows, columns = footprint.rows, footprint.columns
        index = operator.outputs[0]
        wanted, tensors = self.needed[index], self.region.tensors
        if footprint.type == "Pad":
            return self._add(operator, (self._resized(inputs[0], read),), index, wanted)
        # Surplus values are carried along, since a SLICE is a copy, unless the operator would make more of them.
        carry = not self.padded and tensors[index].shape[3] <= tensors[inputs[0].tensor].shape[3]
        if padding is None:
            box = _common([piece.box for piece in inputs]) if carry or len(inputs) == 1 else read
            return self._add(operator, tuple(self._resized(piece, box) for piece in inputs), index, box)

        piece = inputs[0]
        if carry and (box_given := _gives(footprint, piece.box, padding)) and contains(box_given, wanted):
            return self._add(operator, (piece,), index, box_given, padding)
        piece = self._resized(piece, read)
        if padding == VALID:
            piece = self._resized(piece, (rows.reads(wanted[0]), columns.reads(wanted[1])))
        box_given = _gives(footprint, piece.box, padding)
        assert box_given
        return self._add(operator, (piece,), index, box_given, padding)

    def _resized(self, piece: TensorPart, box: Box) -> TensorPart:
        """A SLICE of the piece if the box is smaller, and a PAD if it is larger."""
        return piece if piece.box == box else self._add(None, (piece,), piece.tensor, box)

    def _add(
        self,
        operator: Operator | None,
        inputs: tuple[TensorPart, ...],
        index: int,
        box: Box,
        padding: int | None = None,
    ) -> TensorPart:
        self.done.append(TileStep(operator, inputs, TensorPart(index, box, len(self.done)), padding))
        return self.done[-1].output


def _gives(footprint: PartRule, box: Box, padding: int) -> Box | None:
    rows, columns = footprint.rows.gives(box[0], padding), footprint.columns.gives(box[1], padding)
    return (rows, columns) if rows and columns else None


def _union(a: Box, b: Box) -> Box:
    return (min(a[0][0], b[0][0]), max(a[0][1], b[0][1])), (min(a[1][0], b[1][0]), max(a[1][1], b[1][1]))


def _common(boxes: list[Box]) -> Box:
    rows, columns = ((max(box[n][0] for box in boxes), min(box[n][1] for box in boxes)) for n in (0, 1))
    return rows, columns
