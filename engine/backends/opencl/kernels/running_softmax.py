"""Attention's loop over the keys, and its form for a prompt. `token_attention` has the form for a token.

The queries of all heads that share a key head are the *rows* of one problem, so those keys are never copied. The keys
are taken a chunk at a time. Each row keeps its largest score so far, its total weight and its weighted sum of values,
and scales the last two down when a larger score turns up. So only one chunk's scores are ever held.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from engine.backends.opencl.codegen.index import Index, ceil_div, length
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer
from engine.backends.opencl.kernels.attention_inputs import AttentionInputs, Positions
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.tiles import Columns, Tile, tile_cycles
from engine.backends.opencl.kernels.values import Values

NO_SCORE = "-FLT_MAX"  # finite, so that a hidden key's weight is exp(-infinity) and not exp(NaN)

QueryIn = Callable[[Index], tuple[Index, Index]]  # the head and the time of the row in a lane


class RunningSoftmax:
    chunk: int  # keys

    def __init__(self, inputs: AttentionInputs, target: Target) -> None:
        self.inputs, self.attention, self.target = inputs, inputs.attention, target
        self.rows = self.attention.query.time * self.attention.group

    def query_of(self, key_head: Index, row: Index) -> tuple[Index, Index]:
        """A row's head and time."""
        time, member = divmod(row, self.attention.group)
        return key_head * self.attention.group + member, time

    @contextmanager
    def chunks(self, writer: Writer, begin: str, end: str) -> Iterator[tuple[Index, Index]]:
        """Loops over the keys. Gives each chunk's first key, and its number of keys."""
        with writer.block(f"for (int chunk = {begin}; chunk < {end}; chunk += {self.chunk})"):
            count = writer.bounded("count", f"least({end} - chunk, {self.chunk})", 0, self.chunk)
            yield Index.of("chunk", 0, int(self.attention.keys)), count

    def key_before(self, key: Index, end: str) -> Index:
        """A chunk's last vector or tile may reach past the end. It reads the last key again, and hides those scores."""
        return Index.of(f"least({key}, {end} - 1)", 0, int(self.attention.keys) - 1)


def largest_divisor(number: int, limit: int) -> int:
    return next(divisor for divisor in range(max(limit, 1), 0, -1) if number % divisor == 0)


class ManyQueries(RunningSoftmax):
    """For a prompt, where arithmetic is the limit. Each lane is a row, so the softmax never crosses lanes.

    Both products are then register tiles that read the keys and the values an element at a time, as they lie.
    """

    chunk = 64

    def __init__(self, inputs: AttentionInputs, target: Target) -> None:
        super().__init__(inputs, target)

        def height(vectors: int) -> int:
            return largest_divisor(8, target.accumulators // vectors)

        def cycles(vectors: int) -> float:
            return tile_cycles(8, height(vectors), Columns(int(self.rows), target.lanes, vectors))

        vectors = min((1, 2, 3), key=cycles) if target.cpu else 1
        self.columns, self.height = Columns(vectors * target.lanes, target.lanes, vectors), height(vectors)
        self.type = vector("float", target.lanes)

    def attend(self, values: Values) -> None:
        writer, attention, size = values.writer, self.attention, self.columns.count
        counts = ("batch", attention.batch), ("head", attention.key.count), ("block", ceil_div(self.rows, size))
        with writer.grid(*counts) as (batch, key_head, block):
            last = length(self.rows) - 1

            def query_in(lane: Index) -> tuple[Index, Index]:
                """Lanes after the last row repeat it."""
                return self.query_of(key_head, Index.of(f"least({block * size + lane}, {last})", 0, last.high))

            self._start(values, self.inputs.positions(values, batch), query_in)
            begin = writer.let("int", "begin", "((int *)begins)[0]")
            end = writer.let("int", "stop", f"((int *)ends)[{size - 1}]")
            with self.chunks(writer, begin, end) as (first, count):
                self._score(values, batch, key_head, query_in, first, count, end)
                self._weigh(writer, count)
                self._mix(values, batch, key_head, first, count)
            self._transpose(writer, "mixed", attention.value.size)
            with writer.loop("lane", size) as lane, writer.when([f"{block * size + lane} <= {last}"]):
                inverse = writer.let("float", "inverse", self.inputs.inverse(f"((float *)totals)[{lane}]"))
                with writer.loop("vector", attention.value.size // self.inputs.width) as number:
                    mixed = self._of_one_row("mixed", lane, number)
                    self.inputs.finish(values, batch, *query_in(lane), number, f"{mixed} * {inverse}")

    def _of_one_row(self, array: str, lane: Index, number: Index) -> str:
        """A vector of one row's features, in an array that is not transposed yet, or has been transposed back."""
        lanes, width = self.columns.width, self.inputs.width
        (square, part), (j, row) = divmod(number, lanes // width), divmod(lane, lanes)
        return f"(({vector('float', width)} *)&{array}[{square * lanes + row}][{j}])[{part}]"

    def _transpose(self, writer: Writer, array: str, features: int) -> None:
        """Turns vectors of one row's features into vectors of one feature's rows, or back."""
        lanes, vectors = self.columns.width, self.columns.vectors
        with writer.loop("square", ceil_div(features, lanes)) as square, writer.loop("j", vectors) as j:
            writer.line(f"{call('transpose', writer, f'&{array}[{square * lanes}][{j}], {vectors}', lanes)};")

    def _start(self, values: Values, positions: Positions, query_in: QueryIn) -> None:
        writer, inputs, attention, vectors = values.writer, self.inputs, self.attention, self.columns.vectors
        for array, heads in (("queries", attention.key), ("mixed", attention.value)):
            writer.line(f"{self.type} {array}[{heads.size + -heads.size % self.columns.width}][{vectors}];")
        writer.line(
            f"{self.type} scores[{self.chunk}][{vectors}], tops[{vectors}], totals[{vectors}], shrinks[{vectors}];"
        )
        writer.line(f"{vector('int', self.columns.width)} begins[{vectors}], ends[{vectors}];")
        with writer.loop("lane", self.columns.count) as lane:
            head, time = query_in(lane)
            begin, end = inputs.visible(positions, time)
            writer.line(f"((int *)begins)[{lane}] = {begin}, ((int *)ends)[{lane}] = {end};")
            with writer.loop("vector", attention.key.size // inputs.width) as number:
                query = inputs.query(values, positions, head, time, number)
                writer.line(f"{self._of_one_row('queries', lane, number)} = {query};")
        self._transpose(writer, "queries", attention.key.size)
        with writer.unrolled("j", vectors) as j:
            writer.line(f"tops[{j}] = {NO_SCORE}, totals[{j}] = 0;")
            with writer.loop("feature", attention.value.size) as feature:
                writer.line(f"mixed[{feature}][{j}] = 0;")

    def _score(
        self, values: Values, batch: Index, key_head: Index, query_in: QueryIn, first: Index, count: Index, end: str
    ) -> None:
        writer, inputs, height, width = values.writer, self.inputs, self.height, self.columns.width
        with writer.loop("part", (count + height - 1) // height) as part:
            start = first + part * height
            tile = Tile(writer, height, self.columns)
            with writer.loop("feature", self.attention.key.size, unroll=2) as feature:
                tile.step(
                    lambda i: inputs.cached(
                        values, inputs.keys, batch, key_head, self.key_before(start + i, end), [feature]
                    ),
                    lambda j: f"queries[{feature}][{j}]",
                )
            with tile.each() as (i, j, total):
                key = self.key_before(start + i, end)
                points = tuple((batch, *query_in(j * width + lane), key) for lane in range(width))
                score = inputs.adjusted(values, total, points)
                if inputs.hides_keys:
                    score = f"{start + i} >= begins[{j}] && {start + i} < ends[{j}] ? {score} : -INFINITY"
                writer.line(f"scores[{part * height + i}][{j}] = {score};")

    def _weigh(self, writer: Writer, count: Index) -> None:
        width = self.columns.width
        with writer.loop("j", self.columns.vectors) as j:
            top = writer.variable(self.type, "top", f"tops[{j}]")
            with writer.loop("k", count) as k:
                writer.line(f"{top} = greatest({top}, scores[{k}][{j}]);")
            writer.line(f"shrinks[{j}] = {call('exp', writer, f'tops[{j}] - {top}', width)};")
            total = writer.variable(self.type, "total", f"totals[{j}] * shrinks[{j}]")
            with writer.loop("k", count) as k:
                weight = writer.let(self.type, "weight", call("exp", writer, f"scores[{k}][{j}] - {top}", width))
                writer.line(f"{total} += {weight}, scores[{k}][{j}] = {self.inputs.mixable(weight)};")
            writer.line(f"tops[{j}] = {top}, totals[{j}] = {total};")

    def _mix(self, values: Values, batch: Index, key_head: Index, first: Index, count: Index) -> None:
        writer, inputs, size = values.writer, self.inputs, self.attention.value.size
        height = largest_divisor(size, self.height)
        with writer.loop("band", size // height) as band:
            tile = Tile(writer, height, self.columns)
            with writer.loop("k", count) as k:
                tile.step(
                    lambda i: inputs.cached(values, inputs.values, batch, key_head, first + k, [band * height + i]),
                    lambda j: f"scores[{k}][{j}]",
                )
            with tile.each() as (i, j, total):
                mixed = f"mixed[{band * height + i}][{j}]"
                writer.line(f"{mixed} = {mixed} * {inputs.mixable(f'shrinks[{j}]')} + {total};")
