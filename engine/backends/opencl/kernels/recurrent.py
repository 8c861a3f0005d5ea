"""LSTM, GRU and RNN, in two launches.

The first multiplies the inputs of all time steps by their weights. In the second, one work item takes each sequence
through time, since each step needs the whole state of the one before.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from engine.backends.opencl.codegen.index import Index, Lanes, length
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer, plus, scratch_tensor
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.movement import checked
from engine.backends.opencl.kernels.registry import Form, one_of, operator
from engine.backends.opencl.kernels.tiles import Columns, Tile, choose_tile, tile_grid
from engine.backends.opencl.kernels.values import Stage, Values
from engine.ir import Array, Node, varying

INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES = range(1, 8)
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
ATTRIBUTES = ("activations", "direction", "hidden_size", "input_forget", "layout", "linear_before_reset")


def _check_layer(node: Node) -> str | None:
    if not (node.input(INPUT_WEIGHTS).constant and node.input(STATE_WEIGHTS).constant):
        return "weights that are not constant"
    if len(node.input().shape) != 3 or len(node.input(STATE_WEIGHTS).shape) != 3 or varying(node.input().shape[1:]):
        return f"an input of {node.input().type_text}"
    (steps, batch, features), size = node.input().shape, node.input(STATE_WEIGHTS).shape[2]
    directions = 2 if node.attributes.get("direction") == "bidirectional" else 1
    usual = ACTIVATIONS[node.type] * directions
    if tuple(node.attributes.get("activations", usual))[: len(usual)] != usual:
        return "other activations than the usual ones"
    rows, state = GATES[node.type] * size, (directions, batch, size)
    inputs = (directions, rows, features), (directions, rows, size), (directions, 2 * rows), (batch,), state, state
    pairs = (
        *zip(node.inputs[1:], (*inputs, (directions, 3 * size)), strict=False),
        *zip(node.outputs, ((steps, *state), state, state), strict=False),
    )
    misfit = next((operand for operand, shape in pairs if operand and operand.shape != shape), None)
    return f"{misfit.type_text}, which does not fit {node.input().type_text}" if misfit else None


_CHECKS = (
    one_of("layout", 0),
    one_of("input_forget", 0),
    one_of("direction", "forward", "reverse", "bidirectional"),
    _check_layer,
)


@operator(*GATES, form=Form.STAGES, attributes=ATTRIBUTES, dtypes=frozenset({"float32"}), checks=_CHECKS, bounded=True)
def recurrent(node: Node, target: Target) -> list[Stage]:
    layer = _Layer(node)
    return [layer.project, layer.recur]


class _Layer:
    def __init__(self, node: Node) -> None:
        self.node, self.gates = node, GATES[node.type]
        self.steps, self.batch, self.features = node.input().shape
        self.directions, _, self.size = node.input(STATE_WEIGHTS).shape
        self.projected = scratch_tensor((self.directions, int(self.steps), self.batch, self.gates * self.size))

    def project(self, values: Values) -> None:
        writer, source, weights = values.writer, self.node.input(), self.node.input(INPUT_WEIGHTS)
        rows = self.steps * self.batch
        height, columns = choose_tile(writer.target, int(rows), self.gates * self.size)
        table = writer.table("weights", "float", _packed, weights, 1, columns)
        with tile_grid(writer, rows, height, columns.blocks, 4 * self.features, weights.nbytes, self.directions) as at:
            tile, first = Tile(writer, height, columns), (at.batch * columns.blocks + at.block) * self.features
            with writer.loop("k", self.features, unroll=4) as k:
                tile.step(
                    lambda i: writer.load(source, ((*divmod(at.first_row + i, self.batch), k),)),
                    tile.packed(table, first + k),
                )
            with tile.each() as (i, j, total):
                column, row = columns.first(at.block, j), divmod(at.first_row + i, self.batch)
                lanes = tuple((at.batch, *row, column + lane) for lane in range(columns.width))
                writer.store(self.projected, lanes, self.with_bias(writer, total, at.batch, column, columns.width))

    def recur(self, values: Values) -> None:
        with values.writer.grid(("direction", self.directions), ("sequence", self.batch)) as (direction, number):
            _Sequence(self, values, direction, number).write()

    def with_bias(self, writer: Writer, total: str, direction: Index, column: Index, width: int) -> str:
        bias = self.node.optional_input(BIAS)
        if bias is None:
            return total
        return f"{total} + {writer.load(bias, tuple((direction, column + lane) for lane in range(width)))}"


class _Sequence:
    """One sequence in one direction. Its scratch has a row for each gate's sums, and then two for the state."""

    def __init__(self, layer: _Layer, values: Values, direction: Index, number: Index) -> None:
        self.layer, self.node, self.values, self.writer = layer, layer.node, values, values.writer
        self.direction, self.number = direction, number
        self.width = math.gcd(layer.size, self.writer.target.lanes)  # vectors that overlapped would update twice
        self.type = vector("float", self.width)
        self.hidden, self.cell = layer.gates, layer.gates + 1  # a GRU has its reset state in the place of a cell
        scratch = scratch_tensor((layer.directions * layer.batch, layer.gates + 2, layer.size))
        start = (direction * layer.batch + number) * ((layer.gates + 2) * layer.size)
        self.rows = self.writer.variable("__global float *", "rows", plus(self.writer.pointer(scratch, True), start))

    def write(self) -> None:
        writer, layer, count = self.writer, self.layer, self._count()
        every, *last = (*self.node.outputs, None, None)[:3]
        with self._units() as unit:
            for row, position in ((self.hidden, FIRST_HIDDEN), (self.cell, FIRST_CELL)):
                first = self.node.optional_input(position)
                self._put(row, unit, writer.load(first, self._state(unit)) if first else f"({self.type})(0)")
        with writer.loop("step", count) as step:
            time = self._time(step, count)
            {"LSTM": self._lstm, "GRU": self._gru, "RNN": self._rnn}[self.node.type](time)
            if every:
                with self._units() as unit:
                    writer.store(every, self._state(unit, time), self._get(self.hidden, unit))
        if every and self.node.optional_input(LENGTHS):
            with writer.loop("step", layer.steps) as step, writer.when([f"{step} >= {count}"]), self._units() as unit:
                writer.store(every, self._state(unit, step), f"({self.type})(0)")
        with self._units() as unit:
            for output, row in zip(last, (self.hidden, self.cell), strict=True):
                if output:
                    state = f"{count} > 0 ? {self._get(row, unit)} : ({self.type})(0)"
                    writer.store(output, self._state(unit), writer.let(self.type, "last", state))

    def _count(self) -> Index:
        """How many steps this sequence has."""
        lengths = self.node.optional_input(LENGTHS)
        if lengths is None:
            return length(self.layer.steps)
        given = self.values.at(lengths, ((self.number,),))
        return checked(self.writer, given, self.layer.steps, "a sequence's length is not within its input.")

    def _time(self, step: Index, count: Index) -> Index:
        direction, backwards = self.node.attributes.get("direction", "forward"), count - step - 1
        if direction == "forward":
            return step
        time = str(backwards) if direction == "reverse" else f"{self.direction} ? {backwards} : {step}"
        return self.writer.bounded("time", time, 0, int(self.layer.steps) - 1)

    def _rnn(self, time: Index) -> None:
        self._multiply(self.hidden, range(1))
        with self._units() as unit:
            self._put(self.hidden, unit, self._tanh(self._gate(0, unit, time)))

    def _lstm(self, time: Index) -> None:
        self._multiply(self.hidden, range(4))
        with self._units() as unit:
            before = self.writer.let(self.type, "before", self._get(self.cell, unit))
            admit, forget = (self._sigmoid(self._peeping(gate, unit, time, before)) for gate in (0, 2))
            candidate = self._tanh(self._gate(3, unit, time))
            cell = self.writer.let(self.type, "cell", f"{forget} * {before} + {admit} * {candidate}")
            self._put(self.cell, unit, cell)
            self._put(self.hidden, unit, f"{self._sigmoid(self._peeping(1, unit, time, cell))} * {self._tanh(cell)}")

    def _gru(self, time: Index) -> None:
        resets_first = not self.node.attributes.get("linear_before_reset")
        self._multiply(self.hidden, range(2 if resets_first else 3))
        if resets_first:
            with self._units() as unit:
                reset = self._sigmoid(self._gate(1, unit, time))
                self._put(self.cell, unit, f"{reset} * {self._get(self.hidden, unit)}")
            self._multiply(self.cell, range(2, 3))
        with self._units() as unit:
            scale = "" if resets_first else f" * {self._sigmoid(self._gate(1, unit, time))}"
            candidate, keep = self._tanh(self._gate(2, unit, time) + scale), self._sigmoid(self._gate(0, unit, time))
            self._put(self.hidden, unit, f"(1.0f - {keep}) * {candidate} + {keep} * {self._get(self.hidden, unit)}")

    def _multiply(self, row: int, gates: range) -> None:
        """Some gates' sums, from one row of the state."""
        writer, layer, size = self.writer, self.layer, self.layer.size
        _, columns = choose_tile(writer.target, 1, size)
        table = writer.table("weights", "float", _packed, self.node.input(STATE_WEIGHTS), layer.gates, columns)
        with writer.loop("gate", len(gates)) as turn, writer.loop("block", columns.blocks) as block:
            tile, gate = Tile(writer, 1, columns), turn + gates.start
            first = ((self.direction * layer.gates + gate) * columns.blocks + block) * size
            with writer.loop("k", size, unroll=2) as k:
                tile.step(lambda _: f"{self.rows}[{k + row * size}]", tile.packed(table, first + k))
            with tile.each() as (_, j, total):
                place = columns.first(block, j) + gate * size
                biased = layer.with_bias(writer, total, self.direction, place + layer.gates * size, columns.width)
                self._put(0, place, biased, columns.width)

    def _gate(self, gate: int, unit: Index, time: Index) -> str:
        """The input's part plus the state's. A factor that is appended scales only the state's."""
        column = unit + gate * self.layer.size
        lanes = tuple((self.direction, time, self.number, column + lane) for lane in range(self.width))
        return f"{self.writer.load(self.layer.projected, lanes)} + {self._get(gate, unit)}"

    def _peeping(self, gate: int, unit: Index, time: Index, cell: str) -> str:
        peepholes, total = self.node.optional_input(PEEPHOLES), self._gate(gate, unit, time)
        if peepholes is None:
            return total
        lanes = tuple((self.direction, unit + gate * self.layer.size + lane) for lane in range(self.width))
        return f"{total} + {self.writer.load(peepholes, lanes)} * {cell}"

    def _sigmoid(self, x: str) -> str:
        return self.writer.let(self.type, "gate", f"1.0f / (1.0f + {call('exp', self.writer, f'-({x})', self.width)})")

    def _tanh(self, x: str) -> str:
        return f"(2.0f * {self._sigmoid(f'2.0f * ({x})')} - 1.0f)"

    @contextmanager
    def _units(self) -> Iterator[Index]:
        """Loops over the hidden units, a vector at a time."""
        with self.writer.loop("vector", self.layer.size // self.width) as number:
            yield number * self.width

    def _state(self, unit: Index, *time: Index) -> Lanes:
        return tuple((*time, self.direction, self.number, unit + lane) for lane in range(self.width))

    def _get(self, row: int, unit: Index) -> str:
        first = unit + row * self.layer.size
        return self.writer.read("float", self.rows, [first + lane for lane in range(self.width)])

    def _put(self, row: int, unit: Index, value: str, width: int = 0) -> None:
        width, at = width or self.width, plus(self.rows, unit + row * self.layer.size)
        self.writer.line(f"*({at}) = {value};" if width == 1 else f"store(float, {width}, {at}, {value});")


def _packed(weights: Array, parts: int, columns: Columns) -> Array:
    """Each direction's rows are packed in so many parts."""
    return columns.pack(weights.reshape(len(weights) * parts, columns.count, -1).swapaxes(1, 2))
