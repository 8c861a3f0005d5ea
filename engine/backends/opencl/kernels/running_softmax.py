"""The two forms of attention's loop over the keys: one for a token, and one for a prompt.

The queries of all heads that share a key head are the *rows* of one problem, so those keys are never copied. The keys
are taken a chunk at a time. Each row keeps its largest score so far, its total weight and its weighted sum of values,
and scales the last two down when a larger score turns up. So only one chunk's scores are ever held.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from engine.backends.opencl.codegen.index import ZERO, Index, ceil_div, length
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer, address, plus, scratch_tensor
from engine.backends.opencl.kernels.attention_inputs import AttentionInputs, Timeline, head_lanes
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.rows import SUM, across_lanes
from engine.backends.opencl.kernels.tiles import Columns, Tile, tile_cycles
from engine.backends.opencl.kernels.values import Stage, Values
from engine.ops.attention import Heads

NO_SCORE = "-FLT_MAX"  # finite, so that a hidden key's weight is exp(-infinity) and not exp(NaN)
LARGER = ("greatest({0}, {1})", NO_SCORE)
LINE = 16  # floats in a cache line
MOST_SPANS = 32

QueryIn = Callable[[Index], tuple[Index, Index]]  # the head and the time of the row in a lane


class _Form:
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


def _largest_divisor(number: int, limit: int) -> int:
    return next(divisor for divisor in range(max(limit, 1), 0, -1) if number % divisor == 0)


class FewQueries(_Form):
    """For a token, where reading the cache is the limit. Vectors run along a head's features.

    There may be fewer key heads than threads, so each head's keys are cut into spans. A last launch merges them.
    """

    chunk = 32

    def __init__(self, inputs: AttentionInputs, target: Target) -> None:
        super().__init__(inputs, target)
        attention = self.attention
        self.width = inputs.width
        self.type = vector("float", self.width)
        self.key_vectors, self.value_vectors = attention.key.size // self.width, attention.value.size // self.width
        heads = int(attention.batch) * attention.key.count
        spans = target.threads // math.gcd(target.threads, heads) if target.cpu else MOST_SPANS
        self.spans = min(spans, MOST_SPANS, ceil_div(int(attention.keys), self.chunk))
        # For each row of each span: the weighted sum, and then the largest score and the total weight.
        self.parts = scratch_tensor(
            (int(attention.batch), attention.key.count, self.spans, self.rows, attention.value.size + LINE)
        )

    def stages(self) -> list[Stage]:
        return [self.attend] if self.spans == 1 else [self.attend, self.merge]

    def attend(self, values: Values) -> None:
        writer, inputs, attention, rows = values.writer, self.inputs, self.attention, self.rows
        counts = ("batch", attention.batch), ("head", attention.key.count), ("span", self.spans)
        with writer.grid(*counts) as (batch, key_head, span):
            timeline = inputs.timeline(values, batch)
            self._start(values, timeline, key_head)
            share = writer.let("int", "share", f"(ends[{rows - 1}] - begins[0] + {self.spans - 1}) / {self.spans}")
            begin = writer.let("int", "begin", f"begins[0] + {span.grouped} * {share}")
            end = writer.let("int", "stop", f"least({begin} + {share}, ends[{rows - 1}])")
            with self.chunks(writer, begin, end) as (first, count):
                self._score(values, batch, key_head, first, count, end)
                self._weigh(writer, count)
                self._mix(values, batch, key_head, first, count)
            with writer.loop("row", rows) as row:
                self._store(values, batch, key_head, span, row)

    def _start(self, values: Values, timeline: Timeline, key_head: Index) -> None:
        writer, rows = values.writer, self.rows
        writer.line(f"{self.type} queries[{rows}][{self.key_vectors}], mixed[{rows}][{self.value_vectors}];")
        writer.line(f"{self.type} scores[{rows}][{self.chunk // self.width}], totals[{rows}];")
        writer.line(f"float tops[{rows}], shrinks[{rows}];")
        writer.line(f"int begins[{rows}], ends[{rows}];")
        with writer.loop("row", rows) as row:
            head, time = self.query_of(key_head, row)
            begin, end = self.inputs.visible(timeline, time)
            writer.line(f"begins[{row}] = {begin}, ends[{row}] = {end}, tops[{row}] = {NO_SCORE}, totals[{row}] = 0;")
            with writer.unrolled("vector", self.key_vectors) as number:
                writer.line(f"queries[{row}][{number}] = {self.inputs.query(values, timeline, head, time, number)};")
            with writer.unrolled("vector", self.value_vectors) as number:
                writer.line(f"mixed[{row}][{number}] = 0;")

    def _score(self, values: Values, batch: Index, key_head: Index, first: Index, count: Index, end: str) -> None:
        """Each key has a vector of partial sums. A tree adds up their lanes, and leaves one score in each lane."""
        writer, inputs, width = values.writer, self.inputs, self.width

        def summed(keys: list[Index]) -> str:
            if len(keys) > 1:
                a, b = summed(keys[: len(keys) // 2]), summed(keys[len(keys) // 2 :])
                pairs = f"({self.type})({a}.even, {b}.even) + ({self.type})({a}.odd, {b}.odd)"
                return writer.let(self.type, "pairs", pairs)
            total = writer.variable(self.type, "products", "0")
            with writer.unrolled("vector", self.key_vectors) as number:
                key = inputs.cached(values, inputs.keys, batch, key_head, keys[0], inputs.features(number))
                writer.line(f"{total} += queries[{row}][{number}] * {key};")
            return total

        with writer.loop("part", (count + width - 1) // width) as part:
            start = first + part * width
            keys = [writer.index("key", self.key_before(start + lane, end)) for lane in range(width)]
            places = f"({vector('int', width)})({', '.join(map(str, range(width)))}) + {start}"
            places = writer.let(vector("int", width), "places", places)
            with writer.loop("row", self.rows) as row:
                each = ceil_div(width, self.rows)
                self._prefetch(writer, inputs.values, batch, key_head, start + row * each, each)
                head, time = self.query_of(key_head, row)
                scores = inputs.adjusted(values, summed(keys), tuple((batch, head, time, key) for key in keys))
                seen = f"{places} >= begins[{row}] && {places} < least(ends[{row}], {end})"
                writer.line(f"scores[{row}][{part}] = {seen} ? {scores} : -INFINITY;")

    def _weigh(self, writer: Writer, count: Index) -> None:
        parts = (count + self.width - 1) // self.width
        with writer.loop("row", self.rows) as row:
            tops = writer.variable(self.type, "largest", f"tops[{row}]")
            with writer.loop("part", parts) as part:
                writer.line(f"{tops} = greatest({tops}, scores[{row}][{part}]);")
            top = across_lanes(writer, LARGER, tops, self.width)
            writer.line(f"shrinks[{row}] = {call('exp', writer, f'tops[{row}] - {top}', 1)};")
            writer.line(f"tops[{row}] = {top}, totals[{row}] *= shrinks[{row}];")
            with writer.loop("part", parts) as part:
                score = f"scores[{row}][{part}]"
                writer.line(f"totals[{row}] += {score} = {call('exp', writer, f'{score} - {top}', self.width)};")

    def _mix(self, values: Values, batch: Index, key_head: Index, first: Index, count: Index) -> None:
        writer, inputs = values.writer, self.inputs
        vectors = _largest_divisor(self.value_vectors, self.target.accumulators // min(self.rows, 4))
        height = _largest_divisor(self.rows, self.target.accumulators // vectors)
        columns = Columns(self.attention.value.size, self.width, vectors)
        with writer.loop("band", self.rows // height) as band, writer.loop("block", columns.blocks) as block:
            tile = Tile(writer, height, columns)
            with writer.loop("k", count) as k:
                self._prefetch(writer, inputs.keys, batch, key_head, first + k + self.chunk, 1)
                tile.step(
                    lambda i: f"((float *)scores[{band * height + i}])[{k}]",
                    lambda j: inputs.cached(
                        values, inputs.values, batch, key_head, first + k, inputs.features(block * vectors + j)
                    ),
                )
            with tile.each() as (i, j, total):
                mixed = f"mixed[{band * height + i}][{block * vectors + j}]"
                writer.line(f"{mixed} = {mixed} * shrinks[{band * height + i}] + {total};")

    def _prefetch(self, writer: Writer, heads: Heads, batch: Index, head: Index, first: Index, count: int) -> None:
        """While it reads a chunk's keys it asks for their values, and while it reads those, for the next keys."""
        with writer.unrolled("ahead", count) as ahead, writer.unrolled("line", ceil_div(heads.size, LINE)) as line:
            (point,) = head_lanes(heads, batch, head, first + ahead, [line * LINE])
            writer.line(f"expect_soon({plus(writer.pointer(heads.operand), address(heads.operand, point))});")

    def _store(self, values: Values, batch: Index, key_head: Index, span: Index, row: Index) -> None:
        writer, size = values.writer, self.attention.value.size
        total = across_lanes(writer, SUM, f"totals[{row}]", self.width)
        with writer.unrolled("vector", self.value_vectors) as number:
            mixed = f"mixed[{row}][{number}]"
            if self.spans == 1:
                self.inputs.finish(
                    values, batch, *self.query_of(key_head, row), number, f"{mixed} * {self.inputs.inverse(total)}"
                )
                return
            lanes = tuple((batch, key_head, span, row, feature) for feature in self.inputs.features(number))
            writer.store(self.parts, lanes, mixed)
        writer.store(self.parts, ((batch, key_head, span, row, ZERO + size),), f"tops[{row}]")
        writer.store(self.parts, ((batch, key_head, span, row, ZERO + size + 1),), total)

    def merge(self, values: Values) -> None:
        writer, attention = values.writer, self.attention
        size, each = ZERO + attention.value.size, attention.key.count if self.target.cpu else 1

        def part(*features: Index) -> str:
            return writer.load(self.parts, tuple((batch, key_head, span, row, feature) for feature in features))

        with (
            writer.grid(("batch", attention.batch), ("heads", attention.key.count // each)) as (batch, heads),
            writer.loop("own", each) as own,
            writer.loop("row", self.rows) as row,
        ):
            key_head = heads * each + own
            top, total = writer.variable("float", "top", NO_SCORE), writer.variable("float", "total", "0")
            writer.line(f"float weights[{self.spans}];")
            with writer.loop("span", self.spans) as span:
                writer.line(f"{top} = greatest({top}, {part(size)});")
            with writer.loop("span", self.spans) as span:
                writer.line(f"weights[{span}] = {call('exp', writer, f'{part(size)} - {top}', 1)};")
                writer.line(f"{total} += weights[{span}] * {part(size + 1)};")
            with writer.loop("vector", self.value_vectors) as number:
                mixed = writer.variable(self.type, "mixed", "0")
                with writer.loop("span", self.spans) as span:
                    writer.line(f"{mixed} += weights[{span}] * {part(*self.inputs.features(number))};")
                self.inputs.finish(
                    values, batch, *self.query_of(key_head, row), number, f"{mixed} * {self.inputs.inverse(total)}"
                )


class ManyQueries(_Form):
    """For a prompt, where arithmetic is the limit. Each lane is a row, so the softmax never crosses lanes.

    Both products are then register tiles that read the keys and the values an element at a time, as they lie.
    """

    chunk = 64

    def __init__(self, inputs: AttentionInputs, target: Target) -> None:
        super().__init__(inputs, target)

        def height(vectors: int) -> int:
            return _largest_divisor(8, target.accumulators // vectors)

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

            self._start(values, self.inputs.timeline(values, batch), query_in)
            begin = writer.let("int", "begin", "((int *)begins)[0]")
            end = writer.let("int", "stop", f"((int *)ends)[{size - 1}]")
            with self.chunks(writer, begin, end) as (first, count):
                self._score(values, batch, key_head, query_in, first, count, end)
                self._weigh(writer, count)
                self._mix(values, batch, key_head, first, count)
            with writer.loop("lane", size) as lane, writer.when([f"{block * size + lane} <= {last}"]):
                inverse = writer.let("float", "inverse", self.inputs.inverse(f"((float *)totals)[{lane}]"))
                with writer.loop("vector", attention.value.size // self.inputs.width) as number:
                    places = [feature * size + lane for feature in self.inputs.features(number)]
                    mixed = writer.read("float", "((float *)mixed)", places)
                    self.inputs.finish(values, batch, *query_in(lane), number, f"{mixed} * {inverse}")

    def _start(self, values: Values, timeline: Timeline, query_in: QueryIn) -> None:
        writer, inputs, attention, vectors = values.writer, self.inputs, self.attention, self.columns.vectors
        writer.line(f"{self.type} queries[{attention.key.size}][{vectors}], mixed[{attention.value.size}][{vectors}];")
        writer.line(
            f"{self.type} scores[{self.chunk}][{vectors}], tops[{vectors}], totals[{vectors}], shrinks[{vectors}];"
        )
        writer.line(f"{vector('int', self.columns.width)} begins[{vectors}], ends[{vectors}];")
        with writer.loop("lane", self.columns.count) as lane:
            head, time = query_in(lane)
            begin, end = inputs.visible(timeline, time)
            writer.line(f"((int *)begins)[{lane}] = {begin}, ((int *)ends)[{lane}] = {end};")
            with writer.loop("vector", attention.key.size // inputs.width) as number:
                query = writer.let(
                    vector("float", inputs.width), "query", inputs.query(values, timeline, head, time, number)
                )
                for place, feature in enumerate(inputs.features(number)):
                    element = f"{query}.s{place:x}" if inputs.width > 1 else query
                    writer.line(f"((float *)queries[{feature}])[{lane}] = {element};")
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
        height = _largest_divisor(size, self.height)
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
