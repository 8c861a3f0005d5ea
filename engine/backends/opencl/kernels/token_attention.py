"""The form of attention's running softmax for a token."""

import math

from engine.backends.opencl.codegen.index import ZERO, Index, ceil_div
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer, address, plus, scratch_tensor
from engine.backends.opencl.kernels.attention_inputs import AttentionInputs, Positions, head_lanes
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.rows import SUM, across_lanes
from engine.backends.opencl.kernels.running_softmax import NO_SCORE, RunningSoftmax, largest_divisor
from engine.backends.opencl.kernels.tiles import Columns, Tile
from engine.backends.opencl.kernels.values import Stage, Values
from engine.ops.attention import Heads

LARGER = ("greatest({0}, {1})", NO_SCORE)
LINE = 16  # floats in a cache line
MOST_SPANS = 32


class FewQueries(RunningSoftmax):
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
            positions = inputs.positions(values, batch)
            self._start(values, positions, key_head)
            share = writer.let("int", "share", f"(ends[{rows - 1}] - begins[0] + {self.spans - 1}) / {self.spans}")
            begin = writer.let("int", "begin", f"begins[0] + {span.grouped} * {share}")
            end = writer.let("int", "stop", f"least({begin} + {share}, ends[{rows - 1}])")
            with self.chunks(writer, begin, end) as (first, count):
                self._score(values, batch, key_head, first, count, end)
                self._weigh(writer, count)
                self._mix(values, batch, key_head, first, count)
            with writer.loop("row", rows) as row:
                self._store(values, batch, key_head, span, row)

    def _start(self, values: Values, positions: Positions, key_head: Index) -> None:
        writer, rows = values.writer, self.rows
        writer.line(f"{self.type} queries[{rows}][{self.key_vectors}], mixed[{rows}][{self.value_vectors}];")
        writer.line(f"{self.type} scores[{rows}][{self.chunk // self.width}], totals[{rows}];")
        writer.line(f"float tops[{rows}], shrinks[{rows}];")
        writer.line(f"int begins[{rows}], ends[{rows}];")
        with writer.loop("row", rows) as row:
            head, time = self.query_of(key_head, row)
            begin, end = self.inputs.visible(positions, time)
            writer.line(f"begins[{row}] = {begin}, ends[{row}] = {end}, tops[{row}] = {NO_SCORE}, totals[{row}] = 0;")
            with writer.unrolled("vector", self.key_vectors) as number:
                writer.line(f"queries[{row}][{number}] = {self.inputs.query(values, positions, head, time, number)};")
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
        vectors = largest_divisor(self.value_vectors, self.target.accumulators // min(self.rows, 4))
        height = largest_divisor(self.rows, self.target.accumulators // vectors)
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
