"""The ways to split one region so that it stays under a given peak, each with its price."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from engine.backends.micro.head import ALIGNMENT, head_buffers
from engine.backends.micro.targets import MicroTarget
from engine.fitting.prices import Price, PriceList, total
from engine.formats.tflite.editing import EditableModel
from engine.memory.problem import round_up
from engine.rewrites.channels import ChannelSplit
from engine.rewrites.regions import Region
from engine.rewrites.tile_steps import EmptyTile, TensorPart, tile_steps
from engine.rewrites.tiling import Tiling
from engine.rewrites.windows import Box

MOST_STRIPS, MOST_COLUMNS, MOST_GROUPS = 32, 6, 32
MOVABLE = (np.int8, np.int16, np.float32)  # what TFLite Micro's SLICE, PAD and CONCATENATION all take
IMPOSSIBLE = 1 << 60


class PricedSplit(NamedTuple):
    split: Tiling | ChannelSplit
    peak: int  # the most bytes alive while the region runs, with the kernels' scratch
    price: Price  # what it adds to the model's


class Liveness:
    """The bytes alive during each operator of a model, and just before it."""

    def __init__(self, model: EditableModel, target: MicroTarget) -> None:
        self.model, count = model, len(model.operators)
        self.sizes, self.ends = dict[int, int](), dict[int, int]()
        during, before = [0] * (count + 2), [0] * (count + 2)
        for buffer in head_buffers(model, target=target):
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
    price: Price


_UNUSABLE = _Cost(IMPOSSIBLE, IMPOSSIBLE, IMPOSSIBLE, IMPOSSIBLE, Price())


class TilingPricer:
    def __init__(self, liveness: Liveness, prices: PriceList, region: Region) -> None:
        self.region, self.prices = region, prices
        self.entries = liveness.freed_by(region.entries, region.stop)
        self.others = liveness.before[region.start] - self.entries  # alive throughout
        exits = [liveness.sizes.get(index, 0) for index in region.exits]
        self.exits, self.height, self.width = sum(exits), *region.image
        self.floor = self.others + max(self.entries, self.exits + max(exits))  # the joining holds an exit twice
        self.whole = total(prices.whole[region.start : region.stop])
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
                    if option and option.price.work > most_work:
                        option = None
                    self._last[key] = option
                if option:
                    yield option
                    assert isinstance(option.split, Tiling)
                    if len(option.split.rows) - 1 <= columns + 1:  # narrower tiles would only have more halo
                        break

    def _fewest_strips(self, limit: int, padded: bool, slices_first: bool, columns: int) -> PricedSplit | None:
        """From the bottom up, each strip is as tall as fits beside the results above it and the slices below it."""
        rows, peak, later_slices, prices = [self.height], self.floor, 0, list[Price]()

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
            peak = max(peak, strip_peak(top))
            prices.append(cost.price)
            later_slices += cost.slices
            rows.append(top)
        if slices_first:
            peak = max(peak, self.others + self.entries + later_slices)
        tiling = Tiling(
            self.region.start, self.region.stop, tuple(rows[::-1]), self._edges(columns), padded, slices_first
        )
        prices += [self.prices.join(index, 1, len(rows) - 1) for index in self.region.exits]
        return PricedSplit(tiling, peak, total(prices).beyond(self.whole)) if peak <= limit else None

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
            joins = [self.prices.join(index, 2, columns, (bottom - top) / self.height) for index in self.region.exits]
            waiting = [sum(tile.slices for tile in tiles[n + 1 :]) for n in range(columns)]
            self._strips[key] = _Cost(
                max(joined, *(done[n] + tile.peak for n, tile in enumerate(tiles))),
                max(joined, *(done[n] + tile.peak + waiting[n] for n, tile in enumerate(tiles))),
                sum(tile.slices for tile in tiles),
                done[-1],
                total([*(tile.price for tile in tiles), *joins]),
            )
        return self._strips[key]

    def _tile(self, box: Box, padded: bool) -> _Cost:
        tensors = self.region.tensors
        try:
            steps, results = tile_steps(self.region, box, padded)
        except EmptyTile:
            return _UNUSABLE
        self.steps_priced += len(steps)
        counts = [self._count(step.output) for step in steps]
        sizes = [
            round_up(n * tensors[step.output.tensor].dtype.itemsize, ALIGNMENT)
            for n, step in zip(counts, steps, strict=True)
        ]
        last_use = {piece.step: n for n, step in enumerate(steps) for piece in step.inputs}
        last_use.update((piece.step, len(steps)) for piece in results)
        alive = peak = slices = 0
        prices = []
        for n, step in enumerate(steps):
            if step.operator is None and tensors[step.output.tensor].dtype not in MOVABLE:
                return _UNUSABLE
            price, scratch = self.prices.step(self.region, step)
            prices.append(price)
            alive += sizes[n]
            peak = max(peak, alive + scratch)
            read = {piece.step for piece in step.inputs}
            alive -= sum(sizes[earlier] for earlier in read if earlier >= 0 and last_use[earlier] == n)
            if -1 in read:
                slices += sizes[n] if step.is_slice else IMPOSSIBLE
        return _Cost(peak, peak, slices, alive, total(prices))

    def _count(self, piece: TensorPart) -> int:
        (top, bottom), (left, right) = piece.box
        batch, _, _, channels = self.region.tensors[piece.tensor].shape
        return batch * (bottom - top) * (right - left) * channels


def channel_options(liveness: Liveness, prices: PriceList, start: int, stop: int) -> Iterator[PricedSplit]:
    """One for each number of groups, from 2 up."""
    tensors, chain = liveness.model.tensors, liveness.model.operators[start:stop]
    entry, result = liveness.freed_by([chain[0].inputs[0]], stop), liveness.sizes.get(chain[-1].outputs[0], 0)
    others, channels = liveness.before[start] - entry, tensors[chain[-1].outputs[0]].shape[-1]
    first, *inner = (liveness.during[n] - others - prices.scratch[n] for n in range(start, stop))
    whole = total(prices.whole[start:stop])
    for groups in range(2, min(MOST_GROUPS, channels) + 1):
        width, done = math.ceil(channels / groups), result / groups
        steps = [prices.group(operator, width) for operator in chain]
        # Tensors shrink with the group. Scratch is what its kernels ask for.
        sizes = zip([first - entry, *inner], steps, strict=True)
        convolution, *rest = (nbytes * width / channels + scratch for nbytes, (_, scratch) in sizes)
        peaks = (
            entry + done * (groups - 2) + max([convolution, *rest]),
            entry + done * (groups - 1) + convolution,  # the last group frees the entry after its convolution
            done * (groups - 1) + max(rest, default=0),
            2 * result,
        )
        wide = channels % groups or groups
        parts = [price for price, _ in steps] * wide
        if wide < groups:
            parts += [prices.group(operator, width - 1)[0] for operator in chain] * (groups - wide)
        price = total([*parts, prices.join(chain[-1].outputs[0], -1, groups)]).beyond(whole)
        yield PricedSplit(ChannelSplit(start, stop, groups), others + math.ceil(max(peaks)), price)
