"""The register tile that convolutions and matrix products share.

A piece of work keeps `rows` x `vectors` vectors of sums in registers. At each step of the depth it loads one vector
of weights for each column and one input element for each row, and multiplies every pair. Where the matrix does not
divide into tiles, the last tile moves back to overlap its neighbour, so no tile is ever partly outside.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from engine.backends.opencl.codegen.halves import FLOAT16, HALF
from engine.backends.opencl.codegen.index import Index, ceil_div, unravel
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer, plus
from engine.ir import Array, Extent, Operand
from engine.ir.extent import least

MOST_ROWS = 8  # each row's address takes a register
ADDRESSING_CYCLES = 12  # to find a pixel's row and column, and test them
MOST_WIDENED = 128  # elements of a row of halves that are converted at a time
FEW_USES = 64  # with no more rows than this, reading a weight takes longer than converting it


@dataclass(frozen=True)
class Columns:
    """How `count` columns are divided into blocks of `vectors` vectors of `width` lanes."""

    count: int
    width: int
    vectors: int

    @property
    def blocks(self) -> int:
        return ceil_div(self.count, self.width * self.vectors)

    @property
    def per_block(self) -> int:
        return self.width * self.vectors

    def first(self, block: Index, vector: Index) -> Index:
        return ((block * self.vectors + vector) * self.width).at_most(int(self.count) - self.width)

    def pack(self, matrices: Array) -> Array:
        """[..., depth, count] as [..., blocks, depth, per_block]: the order in which a tile reads it."""
        firsts = np.minimum(np.arange(self.blocks * self.vectors) * self.width, self.count - self.width)
        if self.blocks * self.per_block != self.count:
            matrices = matrices[..., (firsts[:, None] + np.arange(self.width)).reshape(-1)]
        return matrices.reshape(*matrices.shape[:-1], self.blocks, self.per_block).swapaxes(-2, -3)


def tile_cycles(rows: int, height: int, columns: Columns) -> float:
    """Roughly what one step of the depth costs, over the whole matrix."""
    # Two multiplications and two loads a cycle; a sum must wait four cycles for the one before.
    step = max(height * columns.vectors / 2, (height + columns.vectors) / 2, 4) + (height + 2 * columns.vectors) / 16
    return ceil_div(rows, height) * columns.blocks * step


@lru_cache(4096)
def choose_tile(target: Target, rows: int, columns: int, spare: int = 3) -> tuple[int, Columns]:
    """The height and columns of the quickest tile, with `spare` registers besides the sums' to hold operands."""
    tiles = [
        (height, Columns(columns, target.width(columns), vectors))
        for height in range(1, min(rows, MOST_ROWS) + 1)
        for vectors in range(1, target.accumulators // height + 1)
        if height * vectors + min(height, vectors) <= target.accumulators + spare
    ]
    tiles.sort(key=lambda tile: (tile_cycles(rows, *tile), tile[0] * tile[1].vectors))
    return tiles[min(target.tile, len(tiles) - 1)]


def weights_type(target: Target, weights: Operand, rows: int) -> str:
    """How packed weights are stored. Small ones are read from the cache again and again, so they are widened once.

    Floats may be halves too, as when a TFLite file dequantises its float16 weights.
    """
    if weights.size * 4 <= target.cached_bytes:
        return "float"
    streamed = not target.cpu or isinstance(rows, Extent) or rows <= FEW_USES
    return HALF if weights.dtype == FLOAT16 or (streamed and weights.exact_in_halves) else "float"


class Tile:
    def __init__(
        self,
        writer: Writer,
        height: int,
        columns: Columns,
        type: str = "float",
        start: Callable[[Index], str] = lambda _: "0",
    ) -> None:
        """`start` gives the first value of the sums in a column of vectors."""
        self.writer, self.height, self.columns = writer, height, columns
        self._scalar = type
        self.sums = writer.name("sums")
        writer.line(f"{vector(type, columns.width)} {self.sums}[{height}][{columns.vectors}];")
        with self.each() as (_, j, total):
            writer.line(f"{total} = {start(j)};")

    @contextmanager
    def each(self) -> Iterator[tuple[Index, Index, str]]:
        """Loops over the tile, with the row, the vector and its sum."""
        with self.writer.unrolled("j", self.columns.vectors) as j, self.writer.unrolled("i", self.height) as i:
            yield i, j, f"{self.sums}[{i}][{j}]"

    @contextmanager
    def along(
        self, depth: int, source: Operand, read: Callable[[Index, Sequence[Index]], str]
    ) -> Iterator[tuple[Index, Callable[[Index], str]]]:
        """Loops over the depth. Gives the step, and each row's element of `source`, of which `read` gives a vector.

        A CPU converts a vector of halves as quickly as one, so it widens a stretch of each row before it multiplies.
        """
        writer, width = self.writer, math.gcd(int(depth), self.writer.target.lanes)
        if source.dtype != FLOAT16 or not writer.target.cpu or isinstance(depth, Extent) or width == 1:
            with writer.loop("k", depth, unroll=4) as k:
                yield k, lambda i: read(i, [k])
            return
        stretch = next(size for size in range(MOST_WIDENED, 0, -width) if depth % size == 0)
        with writer.loop("stretch", depth // stretch) as number:
            rows = writer.name("rows")
            writer.line(f"float {rows}[{self.height}][{stretch}];")
            with writer.loop("part", stretch // width) as part, writer.unrolled("i", self.height) as i:
                floats = read(i, [number * stretch + part * width + lane for lane in range(width)])
                writer.line(f"store_private(float, {width}, {rows}[{i}] + {part * width}, {floats});")
            with writer.loop("k", stretch, unroll=min(4, stretch // 2)) as k:
                yield number * stretch + k, lambda i: f"{rows}[{i}][{k}]"

    def step(
        self, element: Callable[[Index], str], weights: Callable[[Index], str], update: str = "{} + {} * {}"
    ) -> None:
        """One step of the depth. `update` makes a new sum from the old one, a row's element and a column's weights."""
        with self.writer.unrolled("i", self.height) as i, self.writer.unrolled("j", self.columns.vectors) as j:
            total = f"{self.sums}[{i}][{j}]"
            self.writer.line(f"{total} = {update.format(total, element(i), weights(j))};")

    def packed(self, weights: str, step: Index) -> Callable[[Index], str]:
        """The weights for `step`, counted through all the blocks of a packed table."""
        first, width = step * self.columns.per_block, self.columns.width
        return lambda j: self.writer.read(self._scalar, weights, [first + j * width + lane for lane in range(width)])

    def prefetch(self, weights: str, start: Index, depth: int, step: Index, turn: Index, turns: int) -> None:
        """Prefetch the block that begins at step `start`, a little at a time over the `turns` tiles before its own."""
        pace = ceil_div(self.columns.per_block, turns)
        ahead = start * self.columns.per_block + (turn * depth + step) * pace
        for line in range(0, pace, 16):
            self.writer.line(f"expect({plus(weights, ahead + line)});")


@dataclass(frozen=True)
class Piece:
    batch: Index
    first_row: Index
    block: Index
    turn: Index  # its place among the tiles that use this block of weights one after another
    turns: int


@contextmanager
def tile_grid(
    writer: Writer,
    rows: int,
    height: int,
    blocks: int,
    row_bytes: int,
    weight_bytes: int,
    batches: int = 1,
    run: int | None = None,
) -> Iterator[Piece]:
    """Spread the tiles over work items. With `run`, each tile lies inside one run of so many rows.

    Small weights stay in the cache, so each row of tiles uses all of them. Larger weights are read once for each band
    of rows that fits the cache. Weights that are much larger than the rows are read only once.
    """
    run, cached_bytes = run or rows, writer.target.cached_bytes
    tiles, input_bytes = rows // run * ceil_div(run, height), int(rows) * row_bytes
    if not writer.target.cpu or weight_bytes <= cached_bytes:
        bands = int(tiles)
    elif weight_bytes > 3 * input_bytes:
        bands = 1
    else:
        bands = min(ceil_div(input_bytes, cached_bytes), int(tiles))
    turns = ceil_div(int(tiles), bands)
    counts = ("batch", batches), ("band", ceil_div(tiles, turns)), ("block", blocks), ("turn", least(turns, tiles))
    with writer.grid(*counts) as (batch, band, block, turn):
        number = band * turns + turn
        with writer.when(number.within(tiles)):
            yield Piece(batch, first_row_of(writer, number, rows, height, run), block, turn, turns)


def first_row_of(writer: Writer, tile: Index, rows: int, height: int, run: int) -> Index:
    """The tile's first row. The run's number stays a term of its own, so that dividing by `run` costs nothing."""
    if isinstance(rows, Extent):  # the last tile reads rows past the run's, but none past the bound
        return writer.index("first_row", (tile * height).at_most(int(rows) - height))
    number, inside = unravel(tile, (rows // run, ceil_div(run, height)))
    return writer.index("run", number) * run + writer.index("first_row", (inside * height).at_most(run - height))


def choose_run(target: Target, pixels: int, image_width: int, columns: int, steps: int, spare: int = 3) -> int:
    """How many pixels to cut into tiles at a time: one row of the image, or all of them.

    Inside a row, a tile's pixels are a fixed distance apart, so their addresses cost nothing. But each row's last
    tile may repeat some work.
    """

    def cycles(run: int, addressing: int) -> float:
        tile = choose_tile(target, run, columns, spare)
        return pixels // run * (tile_cycles(run, *tile) * steps + addressing * run * tile[1].blocks)

    return image_width if target.cpu and cycles(image_width, 0) < cycles(pixels, ADDRESSING_CYCLES) else pixels
