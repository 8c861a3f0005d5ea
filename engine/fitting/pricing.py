"""The ways to split one region so that it stays under a given peak, each with its price in arithmetic and tail."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from engine.backends.micro.head import ALIGNMENT, head_buffers
from engine.backends.micro.host import OPERATOR_BYTES, TENSOR_BYTES, USUAL_OPERATOR_BYTES
from engine.backends.micro.needs import scratch_sizes
from engine.backends.micro.tail import operator_tail
from engine.formats.tflite.editing import EditableModel
from engine.memory.problem import round_up
from engine.rewrites.channels import ChannelSplit
from engine.rewrites.regions import Region
from engine.rewrites.tile_steps import EmptyTile, TensorPart, contains, tile_steps
from engine.rewrites.tiling import Tiling
from engine.rewrites.windows import Box

MOST_STRIPS, MOST_COLUMNS, MOST_GROUPS = 32, 6, 32
MOVABLE = (np.int8, np.int16, np.float32)  # what TFLite Micro's SLICE, PAD and CONCATENATION all take
JOIN_BYTES = OPERATOR_BYTES["CONCATENATION"] + TENSOR_BYTES
IMPOSSIBLE = 1 << 60


class PricedSplit(NamedTuple):
    split: Tiling | ChannelSplit
    peak: int  # the most bytes alive while the region runs
    work: int  # the arithmetic that it adds
    tail: int  # the bytes of tail that it adds


class Liveness:
    """The bytes alive during each operator of a model, and just before it."""

    def __init__(self, model: EditableModel) -> None:
        self.model, count = model, len(model.operators)
        self.sizes, self.ends = dict[int, int](), dict[int, int]()
        during, before = [0] * (count + 2), [0] * (count + 2)
        for buffer in head_buffers(model):
            size = round_up(buffer.size, ALIGNMENT)
            during[buffer.lower] += size
            during[buffer.upper] -= size
            if (index := buffer.tensor) is not None:
                self.sizes[index] = size
                self.ends[index] = buffer.upper + 1 if index in model.outputs else buffer.upper
                before[0 if index in model.inputs else buffer.lower + 1] += size
                before[self.ends[index]] -= size
        self.during, self.before = list(accumulate(during))[:count], list(accumulate(before))[: count + 1]

    def freed_by(self, tensors: list[int], stop: int) -> int:
        """The bytes of those tensors that no operator from `stop` on reads."""
        return sum(self.sizes[index] for index in tensors if self.ends.get(index, IMPOSSIBLE) <= stop)


class _Cost(NamedTuple):
    """Of a tile, or of a strip of them. Its peaks count its own tensors alone."""

    peak: int
    peak_sliced_first: int  # with the slices of the strip's later tiles
    slices: int  # the bytes that it slices from the entries; IMPOSSIBLE if it reads one whole
    result: int
    work: int
    tail: int


class TilingPricer:
    def __init__(self, liveness: Liveness, region: Region) -> None:
        self.region, tensors = region, region.tensors
        self.entries = liveness.freed_by(region.entries, region.stop)
        self.others = liveness.before[region.start] - self.entries  # alive throughout
        exits = [liveness.sizes.get(index, 0) for index in region.exits]
        self.exits, self.height, self.width = sum(exits), *region.image
        self.floor = self.others + max(self.entries, self.exits + max(exits))  # the joining holds an exit twice
        self.work = sum(
            each.work * math.prod(tensors[operator.outputs[0]].shape) for operator, each in region.footprints.items()
        )
        self.tail = sum(operator_tail(operator, tensors) + TENSOR_BYTES for operator in region.operators)
        self.steps_priced = 0
        self._strips: dict[tuple[int, int, int, bool], _Cost] = {}
        self._last: dict[tuple[bool, bool, int], PricedSplit | None] = {}

    def options(self, peak: int, most_work: float) -> Iterator[PricedSplit]:
        """Call it with falling peaks: what fails once is not tried again."""
        for padded, slices_first in product((False, True), (False, True) if self.entries else (False,)):
            for columns in range(1, min(MOST_COLUMNS, self.width) + 1):
                key = padded, slices_first, columns
                option = self._last.get(key)
                if key not in self._last or (option and option.peak > peak):
                    option = self._fewest_strips(peak, *key) if peak >= self.floor else None
                    if option and option.work > most_work:
                        option = None
                    self._last[key] = option
                if option:
                    yield option
                    assert isinstance(option.split, Tiling)
                    if len(option.split.rows) - 1 <= columns + 1:  # narrower tiles would only have more halo
                        break

    def _fewest_strips(self, limit: int, padded: bool, slices_first: bool, columns: int) -> PricedSplit | None:
        """From the bottom up, each strip is as tall as fits beside the results above it and the slices below it."""
        rows, peak, work, tail, later_slices = [self.height], self.floor, -self.work, -self.tail, 0

        def strip_peak(top: int) -> int:
            cost = self._strip(top, rows[-1], columns, padded)
            held = self.others + self.exits * top // self.height
            if slices_first:
                return held + later_slices + cost.peak_sliced_first
            if len(rows) == 1 and columns == 1 and cost.slices < IMPOSSIBLE:  # the last slice frees the entries
                return held + max(self.entries + cost.slices, cost.peak)
            return held + self.entries + cost.peak

        while rows[-1]:
            highest = 1 if len(rows) == 1 and columns == 1 else 0  # one tile would be no tiling
            top = bisect_left(range(rows[-1]), True, highest, key=lambda top: strip_peak(top) <= limit)
            if top >= rows[-1] or len(rows) > MOST_STRIPS:
                return None
            cost = self._strip(top, rows[-1], columns, padded)
            peak, work, tail = max(peak, strip_peak(top)), work + cost.work, tail + cost.tail
            later_slices += cost.slices
            rows.append(top)
        if slices_first:
            peak = max(peak, self.others + self.entries + later_slices)
        tiling = Tiling(
            self.region.start, self.region.stop, tuple(rows[::-1]), self._edges(columns), padded, slices_first
        )
        tail += JOIN_BYTES * len(self.region.exits)
        return PricedSplit(tiling, peak, max(work, 0), tail) if peak <= limit else None

    def _edges(self, columns: int) -> tuple[int, ...]:
        return tuple(self.width * n // columns for n in range(columns + 1))

    def _strip(self, top: int, bottom: int, columns: int, padded: bool) -> _Cost:
        if top and bottom < self.height:  # inner strips of one height cost about the same, so the middle one is priced
            rows = bottom - top
            top = (self.height - rows) // 2
            bottom = top + rows
        key = top, bottom, columns, padded
        if key not in self._strips:
            tiles = [self._tile(((top, bottom), span), padded) for span in pairwise(self._edges(columns))]
            done = [0, *accumulate(tile.result for tile in tiles)]
            joined = 2 * done[-1] if columns > 1 else 0
            joins = JOIN_BYTES * len(self.region.exits) if columns > 1 else 0
            waiting = [sum(tile.slices for tile in tiles[n + 1 :]) for n in range(columns)]
            self._strips[key] = _Cost(
                max(joined, *(done[n] + tile.peak for n, tile in enumerate(tiles))),
                max(joined, *(done[n] + tile.peak + waiting[n] for n, tile in enumerate(tiles))),
                sum(tile.slices for tile in tiles),
                done[-1],
                sum(tile.work for tile in tiles),
                sum(tile.tail for tile in tiles) + joins,
            )
        return self._strips[key]

    def _tile(self, box: Box, padded: bool) -> _Cost:
        tensors = self.region.tensors
        try:
            steps, results = tile_steps(self.region, box, padded)
        except EmptyTile:
            return _Cost(*[IMPOSSIBLE] * 6)
        self.steps_priced += len(steps)
        counts = [self._count(step.output) for step in steps]
        sizes = [
            round_up(n * tensors[step.output.tensor].dtype.itemsize, ALIGNMENT)
            for n, step in zip(counts, steps, strict=True)
        ]
        last_use = {piece.step: n for n, step in enumerate(steps) for piece in step.inputs}
        last_use.update((piece.step, len(steps)) for piece in results)
        alive = peak = slices = work = tail = 0
        for n, (operator, inputs, output, _) in enumerate(steps):
            alive += sizes[n]
            peak = max(peak, alive)
            alive -= sum(sizes[step] for step in {piece.step for piece in inputs} if step >= 0 and last_use[step] == n)
            is_slice = operator is None and contains(inputs[0].box, output.box)
            if any(piece.step < 0 for piece in inputs):
                slices += sizes[n] if is_slice else IMPOSSIBLE
            if operator:
                work += counts[n] * self.region.footprints[operator].work
                tail += operator_tail(operator, tensors) + TENSOR_BYTES
            elif tensors[output.tensor].dtype not in MOVABLE:
                return _Cost(*[IMPOSSIBLE] * 6)
            else:
                tail += OPERATOR_BYTES["SLICE" if is_slice else "PAD"] + 2 * TENSOR_BYTES
        return _Cost(peak, peak, slices, alive, work, tail)

    def _count(self, piece: TensorPart) -> int:
        (top, bottom), (left, right) = piece.box
        batch, _, _, channels = self.region.tensors[piece.tensor].shape
        return batch * (bottom - top) * (right - left) * channels


def channel_options(liveness: Liveness, start: int, stop: int) -> list[PricedSplit]:
    """One for each number of groups, from 2 up."""
    tensors, chain = liveness.model.tensors, liveness.model.operators[start:stop]
    entry, result = liveness.freed_by([chain[0].inputs[0]], stop), liveness.sizes.get(chain[-1].outputs[0], 0)
    others, channels = liveness.before[start] - entry, tensors[chain[-1].outputs[0]].shape[-1]
    inner = [nbytes - others for nbytes in liveness.during[start + 1 : stop]]
    first = liveness.during[start] - others - entry - sum(scratch_sizes(chain[0], tensors))
    copy = sum(OPERATOR_BYTES.get(each.type, USUAL_OPERATOR_BYTES) + TENSOR_BYTES * len(each.inputs) for each in chain)
    options = []
    for groups in range(2, min(MOST_GROUPS, channels) + 1):
        share, done = math.ceil(channels / groups) / channels, result / groups
        peaks = (
            entry + done * (groups - 2) + share * max([first, *inner]),
            entry + done * (groups - 1) + share * first,  # the last group frees the entry after its convolution
            done * (groups - 1) + share * max(inner, default=0),
            2 * result,
        )
        tail = copy * (groups - 1) + JOIN_BYTES * math.ceil((groups - 1) / 9)
        options.append(PricedSplit(ChannelSplit(start, stop, groups), others + math.ceil(max(peaks)), 0, tail))
    return options
