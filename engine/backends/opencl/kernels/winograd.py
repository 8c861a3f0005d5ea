"""3x3 convolution on a CPU by Winograd's minimal filtering, which trades multiplications for additions.

The output is cut into patches of 2x2 or 4x4 pixels. Each patch's input is transformed into 16 or 36 points; at each
point the channels go through an ordinary matrix product; and the products are transformed back into pixels.
A piece of work does all three for a group of patches, so that the points stay in its core's cache.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from engine.backends.opencl.codegen.index import Index, ceil_div, unravel
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import element, plus
from engine.backends.opencl.kernels.stencil import with_bias
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_tile, tile_cycles
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import Plane, plane_of
from engine.ir import Array, Node

MOST_PATCHES = 32  # in a group
MEMORY_BYTES_PER_CYCLE = 4  # what one core reads from main memory
LINE = 16  # floats in a cache line. One line of padding between planes keeps them in different cache sets.

Reader = Callable[[int, Index], str]  # gives the value at a row and a column of a patch


@dataclass(frozen=True)
class Transform:
    """The three one-dimensional transforms; each is applied down the columns and then along the rows."""

    inputs: tuple[str, ...]
    filters: tuple[tuple[float, float, float], ...]
    outputs: tuple[str, ...]
    cycles: int  # to transform one vector of a patch, either way

    @property
    def side(self) -> int:
        return len(self.outputs)

    @property
    def points(self) -> int:
        return len(self.inputs) ** 2


TRANSFORMS = (
    Transform(
        inputs=("{0} - {2}", "{1} + {2}", "{2} - {1}", "{1} - {3}"),
        filters=((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
        outputs=("{0} + {1} + {2}", "{1} - {2} - {3}"),
        cycles=60,
    ),
    Transform(
        inputs=(
            "4 * {0} + ({4} - 5 * {2})",
            "({4} - 4 * {2}) + ({3} - 4 * {1})",
            "({4} - 4 * {2}) - ({3} - 4 * {1})",
            "({4} - {2}) + 2 * ({3} - {1})",
            "({4} - {2}) - 2 * ({3} - {1})",
            "4 * {1} + ({5} - 5 * {3})",
        ),
        filters=(
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
        outputs=(
            "{0} + ({1} + {2}) + ({3} + {4})",
            "({1} - {2}) + 2 * ({3} - {4})",
            "({1} + {2}) + 4 * ({3} + {4})",
            "({1} - {2}) + 8 * ({3} - {4}) + {5}",
        ),
        cycles=160,
    ),
)


@dataclass(frozen=True)
class Scheme:
    """How the work is cut up: into `groups` of `tiles` x `height` patches, and the output channels into `parts`."""

    transform: Transform
    groups: int
    tiles: int
    height: int
    columns: Columns
    parts: int

    @property
    def patches(self) -> int:
        return self.tiles * self.height

    @property
    def blocks(self) -> int:
        return ceil_div(self.columns.blocks, self.parts)


def choose_scheme(target: Target, node: Node) -> Scheme | None:
    """The quickest scheme by a rough count of cycles, or None if direct convolution is as quick."""
    window = plane_of(node)
    plain = all((axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in (window.y, window.x))
    wide = min(window.channels_in, window.channels_out) >= target.lanes
    if not (target.cpu and plain and wide and node.type == "Conv" and node.attributes.get("group", 1) == 1):
        return None
    transforms = [transform for transform in TRANSFORMS if target.patch in (None, transform.side)]
    schemes = [scheme for transform in transforms for scheme in _schemes(target, window, transform)]
    if not schemes:
        return None
    best = min(schemes, key=lambda scheme: (_cycles(target, window, scheme), scheme.patches, scheme.parts))
    pixels = math.prod(window.pixels)
    direct = tile_cycles(pixels, *choose_tile(target, pixels, window.channels_out)) * 9 * window.channels_in
    direct = max(direct * _slowness(target), node.input(1).nbytes / MEMORY_BYTES_PER_CYCLE) / target.threads
    return best if target.patch or _cycles(target, window, best) < 0.85 * direct else None


def _slowness(target: Target) -> float:
    """Some processors take two cycles for 16 lanes and others one. No driver says which, so we assume the mean."""
    return 1.5 if target.lanes == 16 else 1


def _schemes(target: Target, window: Plane, transform: Transform) -> Iterator[Scheme]:
    count = math.prod(_patch_counts(window, transform))
    for size in sorted({ceil_div(count, ceil_div(count, most)) for most in range(4, MOST_PATCHES + 1)}):
        height, columns = choose_tile(target, size, window.channels_out)
        tiles = ceil_div(size, height)
        groups = ceil_div(count, tiles * height)
        for parts in {1, min(ceil_div(target.threads, groups), columns.blocks)}:
            yield Scheme(transform, groups, tiles, height, columns, parts)


def _patch_counts(window: Plane, transform: Transform) -> tuple[int, int, int]:
    return window.batch, ceil_div(window.y.outputs, transform.side), ceil_div(window.x.outputs, transform.side)


def _cycles(target: Target, window: Plane, scheme: Scheme) -> float:
    points, depth, channels = scheme.transform.points, window.channels_in, scheme.blocks * scheme.columns.per_block
    transforms = scheme.patches * (depth + channels) / target.lanes * scheme.transform.cycles
    products = points * (depth + 3) * tile_cycles(scheme.patches, scheme.height, scheme.columns) / scheme.parts
    # Weights come from main memory once, then from a cache; so do the points, if they outgrow the core's own.
    weight_bytes, point_bytes = 4 * points * depth * channels, 4 * points * scheme.patches * (depth + channels)
    cached = target.cached_bytes
    traffic = weight_bytes / 48 if weight_bytes > cached else 0
    if point_bytes > cached:
        traffic += point_bytes / 12
    from_memory = weight_bytes / MEMORY_BYTES_PER_CYCLE
    rounds = ceil_div(scheme.groups * scheme.parts, target.threads)
    return rounds * (transforms + traffic) + max(rounds * products * _slowness(target), from_memory)


class Winograd:
    def __init__(self, values: Values, node: Node, scheme: Scheme) -> None:
        self.values, self.writer, self.node, self.scheme = values, values.writer, node, scheme
        self.window, self.transform = plane_of(node), scheme.transform
        self.width = scheme.columns.width
        self.type = vector("float", self.width)
        self.counts = _patch_counts(self.window, self.transform)
        self.channels = scheme.blocks * scheme.columns.per_block  # in one part
        self.input_plane = scheme.patches * self.window.channels_in + LINE
        self.output_plane = scheme.patches * self.channels + LINE

    def write(self) -> None:
        writer, scheme, points = self.writer, self.scheme, self.transform.points
        size = points * (self.input_plane + self.output_plane)
        with writer.pieces_with_scratch(scheme.groups * scheme.parts, size) as (piece, inputs):
            part, group = unravel(piece, (scheme.parts, scheme.groups))
            part, group = writer.index("part", part), writer.index("group", group)
            products = writer.variable("__global float *", "products", f"{inputs} + {points * self.input_plane}")
            with self._each_patch(group) as (slot, corner):
                self._transform_inputs(inputs, slot, corner)
            self._multiply(inputs, products, part)
            with self._each_patch(group) as (slot, corner):
                self._transform_outputs(products, part, slot, corner)

    @contextmanager
    def _each_patch(self, group: Index) -> Iterator[tuple[Index, Sequence[Index]]]:
        """The last group may be short. Its spare slots hold stale values, whose products are never read."""
        writer, side = self.writer, self.transform.side
        with writer.loop("slot", self.scheme.patches) as slot:
            patch = group * self.scheme.patches + slot
            with writer.when(patch.within(math.prod(self.counts))):
                image, y, x = unravel(writer.bounded("patch", str(patch), 0, math.prod(self.counts) - 1), self.counts)
                yield slot, (writer.index("image", image), writer.index("y", y * side), writer.index("x", x * side))

    def _transform_inputs(self, inputs: str, slot: Index, corner: Sequence[Index]) -> None:
        """Transform a patch's input into its points."""
        writer, window, (image, y, x) = self.writer, self.window, corner
        depth, size = window.channels_in, len(self.transform.inputs)
        with writer.loop("vector", ceil_div(depth, self.width)) as block:
            channel = writer.index("channel", (block * self.width).at_most(depth - self.width))

            def pixel(down: int, across: Index) -> str:
                row, column = window.y.source(y, down), window.x.source(x, across)
                lanes = window.lanes(image, row, column, channel, self.width)
                value = writer.variable(self.type, "pixel", "0")
                with writer.when(row.within(window.y.inputs) + column.within(window.x.inputs)):
                    writer.line(f"{value} = {writer.load(self.node.input(), lanes)};")
                return value

            for down, across, value in self._both_ways(self.transform.inputs, pixel):
                at = (down * size + across) * self.input_plane + slot * depth + channel
                writer.line(f"store(float, {self.width}, {plus(inputs, at)}, {value});")

    def _multiply(self, inputs: str, products: str, part: Index) -> None:
        writer, scheme, depth, columns = self.writer, self.scheme, self.window.channels_in, self.scheme.columns
        packing = self.transform, columns, scheme.parts
        weights = writer.table("weights", "float", _packed, self.node.input(1), *packing)
        points, large = self.transform.points, 4 * self.node.input(1).nbytes > writer.target.cached_bytes
        with (
            writer.loop("point", points) as point,
            writer.loop("block", scheme.blocks) as block,
            writer.loop("tile", scheme.tiles) as number,
        ):
            tile, first = Tile(writer, scheme.height, columns), number * scheme.height
            panel = ((part * points + point) * scheme.blocks + block) * depth
            rows = writer.variable("__global float *", "rows", plus(inputs, point * self.input_plane + first * depth))
            with writer.loop("k", depth, unroll=4) as k:
                if large:
                    tile.prefetch(weights, panel + depth, depth, k, number, scheme.tiles)
                tile.step(lambda i: element(rows, i * depth + k), tile.packed(weights, panel + k))
            with tile.each() as (i, j, total):
                channel = block * columns.per_block + j * self.width
                at = point * self.output_plane + (first + i) * self.channels + channel
                writer.line(f"store(float, {self.width}, {plus(products, at)}, {total});")

    def _transform_outputs(self, products: str, part: Index, slot: Index, corner: Sequence[Index]) -> None:
        """Transform a patch's products into its pixels."""
        writer, window, (image, y, x) = self.writer, self.window, corner
        size, vectors = len(self.transform.inputs), self.channels // self.width
        with writer.loop("vector", vectors) as own:
            number = part * vectors + own
            with writer.when(number.within(ceil_div(window.channels_out, self.width))):
                channel = writer.index("channel", (number * self.width).at_most(window.channels_out - self.width))

                def product(down: int, across: Index) -> str:
                    at = (across + down * size) * self.output_plane + slot * self.channels + own * self.width
                    return writer.let(self.type, "product", f"load(float, {self.width}, {plus(products, at)})")

                for down, across, value in self._both_ways(self.transform.outputs, product):
                    row, column = y + down, x + across
                    with writer.when(row.within(window.y.outputs) + column.within(window.x.outputs)):
                        lanes = window.lanes(image, row, column, channel, self.width)
                        result = with_bias(self.values, self.node, value, channel, self.width)
                        self.values.finish(self.node, lanes, result)

    def _both_ways(self, formulas: Sequence[str], read: Reader) -> Iterator[tuple[Index, int, str]]:
        """Apply the formulas down the columns, then along the rows. Yields each result with its row and column."""
        writer, size = self.writer, len(self.transform.inputs)
        halfway = writer.name("halfway")
        writer.line(f"{self.type} {halfway}[{len(formulas)}][{size}];")
        with writer.loop("across", size) as across:
            column = [read(down, across) for down in range(size)]
            for position, formula in enumerate(formulas):
                writer.line(f"{halfway}[{position}][{across}] = {formula.format(*column)};")
        with writer.loop("down", len(formulas)) as down:
            row = [writer.let(self.type, "v", f"{halfway}[{down}][{position}]") for position in range(size)]
            for position, formula in enumerate(formulas):
                with writer.block(""):
                    yield down, position, writer.let(self.type, "v", formula.format(*row))


def _packed(weights: Array, transform: Transform, columns: Columns, parts: int) -> Array:
    """The transformed filters as [part, point, block, input channel, output channel]."""
    both_ways = np.kron(transform.filters, transform.filters).astype(np.float32)
    blocks = columns.pack(weights.reshape(*weights.shape[:2], 9).transpose(2, 1, 0))
    blocks = np.pad(blocks, [(0, 0), (0, -columns.blocks % parts), (0, 0), (0, 0)])
    return both_ways @ blocks.reshape(9, parts, -1).swapaxes(0, 1)
