"""Writes one kernel, line by line."""

import math
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.resources import files

import numpy as np
from numpy.typing import DTypeLike

from engine.backends.base import Slice
from engine.backends.opencl.codegen.halves import FLOAT16, HALF, conversions, table_from_floats, table_of_halves
from engine.backends.opencl.codegen.index import (
    ZERO,
    Index,
    Lanes,
    Point,
    ceil_div,
    length,
    ravel,
    shifted,
    unravel_in_run,
)
from engine.backends.opencl.codegen.language import c_type, vector
from engine.backends.opencl.codegen.launch import Argument, ErrorFlag, KernelTable, Launch, RunLengths
from engine.backends.opencl.codegen.target import Target
from engine.ir import Array, Extent, Layout, Operand, OperandIndex, Shape

PRELUDE = files(__package__).joinpath("prelude.cl").read_text(encoding="utf-8")
LAYOUT = Layout.NHWC
SCRATCH = OperandIndex(-1)
ITEMS_PER_THREAD = 16  # on a CPU: enough to balance the threads, and few enough to add no overhead
USUAL_COUNT = 8  # what a count that varies is taken to be, in choosing how to spread light work


def scratch_tensor(shape: Shape, dtype: DTypeLike = np.float32) -> Operand:
    """Memory that a unit's launches use while they run."""
    return Operand(SCRATCH, "", shape, np.dtype(dtype))


def stored_type(operand: Operand) -> str:
    """The C type of its elements in memory."""
    return "ushort" if operand.dtype == FLOAT16 else c_type(operand.dtype)


def address(operand: Operand, point: Point) -> Index:
    """An element's position among the operand's stored elements."""
    axes = operand.axes(LAYOUT)
    return ravel([point[axis] for axis in axes], [operand.shape[axis] for axis in axes])


def addresses(operand: Operand, lanes: Lanes) -> list[Index]:
    """The `address` of each lane. Most lie a fixed distance from the first, and those are quicker to compute."""
    first = lanes[0]
    if any(at.terms != start.terms for point in lanes for at, start in zip(point, first, strict=True)):
        return [address(operand, point) for point in lanes]
    base, strides = address(operand, first), [stride(operand, axis) for axis in range(len(first))]
    offsets = [sum(at.constant * step for at, step in zip(point, strides, strict=True)) for point in lanes]
    return [base + (offset - offsets[0]) for offset in offsets]


def stride(operand: Operand, axis: int) -> int:
    axes = operand.axes(LAYOUT)
    return math.prod(int(operand.shape[inner]) for inner in axes[axes.index(axis) + 1 :])


def plus(pointer: str, position: Index) -> str:
    """Terms are added to the pointer one by one, so that constant ones can become an instruction's displacement."""
    return pointer if position == ZERO else f"{pointer} + {position}".replace("+ -", "- ")


def element(pointer: str, position: Index) -> str:
    return f"{pointer}[{position}]" if len(position.terms) < 2 else f"*({plus(pointer, position)})"


class Writer:
    def __init__(self, target: Target, into: Slice | None = None) -> None:
        """With `into`, the kernel stores its output as a slice of a larger tensor."""
        self.target = target
        self._into = into
        self.gathers = 0  # vectors so far that were read lane by lane
        # The variables that are in scope at the current line, by the elements that they hold.
        self.known: ChainMap[Hashable, str] = ChainMap()
        self._lines: list[str] = []
        self._names: Counter[str] = Counter()
        self._pointers: dict[Argument, str] = {}
        self._to_halves: set[str] = set()  # the pointers whose elements are converted as they are read
        self._parameters: list[str] = []
        self._offsets: list[str] = []
        self._functions: dict[str, None] = {("#define FOR_CPU\n" if target.cpu else "") + PRELUDE: None}
        self._items = 0

    def finish(self, kind: str, comment: str) -> Launch:
        for number in sorted(set(re.findall(r"\blength(\d+)\b", "\n".join(self._lines)))):
            lengths = self._buffer(RunLengths(), "lengths", "const int *restrict ")
            self._offsets.append(f"const int length{number} = {lengths}[{number}];")
        body = "".join(f"    {line}\n" for line in (*self._offsets, *self._lines))
        parameters, functions, arguments = tuple(self._parameters), tuple(self._functions), tuple(self._pointers)
        size = self._items, self.target.group
        return Launch(kind, comment, parameters, body, functions, arguments, *size, self.target.batched)

    # Statements

    def line(self, text: str) -> None:
        self._lines.append("    " * (len(self.known.maps) - 1) + text)

    def name(self, stem: str) -> str:
        """A name that the kernel has not used yet."""
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}_{self._names[stem]}"

    def let(self, type: str, stem: str, value: str) -> str:
        return self.variable(f"const {type}", stem, value)

    def variable(self, type: str, stem: str, value: str) -> str:
        name = self.name(stem)
        self.line(f"{type} {name} = {value};")
        return name

    def index(self, stem: str, value: Index) -> Index:
        """Give an index a name. Its parts are hidden from later simplification."""
        return self.bounded(stem, str(value), value.low, value.high)

    def bounded(self, stem: str, value: str, low: int, high: int) -> Index:
        return Index(constant=low) if low == high else Index.of(self.let("int", stem, value), low, high)

    def function(self, source: str) -> None:
        self._functions[source] = None

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}")

    def when(self, conditions: Sequence[str]) -> AbstractContextManager[None]:
        return self.block(f"if ({' && '.join(conditions)})") if conditions else nullcontext()

    @contextmanager
    def loop(self, stem: str, count: int | Index, unroll: int = 1) -> Iterator[Index]:
        if count == 1:
            yield ZERO
            return
        name, end = self.name(stem), count if isinstance(count, Index) else length(count)
        pragma = "unroll" if unroll >= end.high and not end.terms else f"unroll {unroll}"
        with self.block(f'_Pragma("{pragma}") for (int {name} = 0; {name} < {end}; {name}++)'):
            yield Index.of(name, 0, end.high - 1)

    def unrolled(self, stem: str, count: int) -> AbstractContextManager[Index]:
        return self.loop(stem, count, unroll=count)

    @contextmanager
    def grid(self, *dimensions: tuple[str, int], light: bool = False) -> Iterator[Point]:
        """Spread independent pieces of work over work items, one piece for each point of the named dimensions.

        On a CPU only the outer dimensions are spread, and a work item loops over the rest. Still fewer are spread
        if the pieces are `light`: so cheap that computing their coordinates would take a noticeable time.
        A kernel may have several grids; each gets work items of its own.
        """
        counts = [count for _, count in dimensions]
        wanted = ITEMS_PER_THREAD * self.target.threads
        enough = wanted // 4 if light else wanted
        usual = [(USUAL_COUNT if light else 1) if isinstance(count, Extent) else count for count in counts]
        spread = len(counts)
        while self.target.cpu and spread > 1 and math.prod(usual[: spread - 1]) >= enough:
            spread -= 1
        pieces = math.prod(counts[:spread])
        with ExitStack() as stack:
            if isinstance(pieces, Extent) and self.target.cpu:
                _, piece = stack.enter_context(self._shares(pieces, min(enough, int(pieces))))
            else:
                piece = stack.enter_context(self._pieces(pieces, max(pieces // wanted, 1) if self.target.cpu else 1))
            outer = unravel_in_run(piece, counts[:spread])
            point = [self.index(stem, value) for (stem, _), value in zip(dimensions, outer, strict=False)]
            point += [stack.enter_context(self.loop(stem, count)) for stem, count in dimensions[spread:]]
            yield tuple(point)

    @contextmanager
    def _pieces(self, pieces: int, each: int) -> Iterator[Index]:
        """The numbers of the pieces that this work item does, `each` in a row."""
        with self._work_items(ceil_div(pieces, each)) as item:
            if each == 1:
                yield Index.of(item, 0, int(pieces) - 1)
                return
            piece, end = self.name("piece"), self.let("int", "end", f"least({each} * {item} + {each}, {pieces})")
            with self.block(f'_Pragma("unroll 1") for (int {piece} = {each} * {item}; {piece} < {end}; {piece}++)'):
                yield Index.of(piece, 0, pieces - 1)

    @contextmanager
    def _shares(self, pieces: Extent, items: int) -> Iterator[tuple[Index, Index]]:
        """This work item and its pieces, where a fixed number of items share as many pieces as the run has."""
        with self._work_items(items) as item:
            piece, count = self.name("piece"), self.let("long", "pieces", str(length(pieces)))
            first, end = f"{count} * {item} / {items}", self.let("int", "end", f"{count} * ({item} + 1) / {items}")
            with self.block(f'_Pragma("unroll 1") for (int {piece} = {first}; {piece} < {end}; {piece}++)'):
                yield Index.of(item, 0, items - 1), Index.of(piece, 0, int(pieces) - 1)

    @contextmanager
    def _work_items(self, count: int) -> Iterator[str]:
        """Adds work items to the kernel, and gives the name of the number that each has among them."""
        item = self.let("int", "item", "id" + (f" - {self._items}" if self._items else ""))
        conditions = [f"{item} >= 0"] if self._items else []
        self._items += int(count)
        with self.when([*conditions, f"{item} < {length(count)}"]):
            yield item

    @contextmanager
    def pieces_with_scratch(self, pieces: int, floats: int) -> Iterator[tuple[Index, str]]:
        """Like `grid`, but each piece also gets a pointer to scratch memory. The pieces of one thread share theirs."""
        each = ceil_div(int(pieces), self.target.threads)
        items, floats = ceil_div(int(pieces), each), ceil_div(int(floats), 16) * 16
        shared = self.pointer(scratch_tensor((items, floats)), written=True)
        with ExitStack() as stack:
            if isinstance(pieces, Extent):
                item, piece = stack.enter_context(self._shares(pieces, items))
            else:
                piece = stack.enter_context(self._pieces(pieces, each))
                item = piece // each
            yield piece, self.variable("__global float *", "own", f"{shared} + {(item * floats).grouped}")

    # Memory

    def pointer(self, operand: Operand, written: bool = False) -> str:
        """The name of the pointer to an operand's first element."""
        type = stored_type(operand)
        if operand.constant:
            return self.table(
                "fixed", HALF if operand.dtype == FLOAT16 else type, np.transpose, operand, operand.axes(LAYOUT)
            )
        stem = "work" if operand.index == SCRATCH else "out" if written else "in"
        return self._with_offset(operand, stem, type if written else f"const {type}")

    def table(self, stem: str, type: str, make: Callable[..., Array], *arguments: Hashable) -> str:
        arguments = tuple(item.original if isinstance(item, Operand) else item for item in arguments)
        if type == HALF:
            name = self.table(stem, "ushort", table_of_halves, make, *arguments)
            self._to_halves.add(name)
            return name
        if make is not table_of_halves and any(isinstance(x, Operand) and x.dtype == FLOAT16 for x in arguments):
            make, arguments = table_from_floats, (make, *arguments)
        return self._buffer(KernelTable(make, arguments), stem, f"const {type} *restrict ")

    def error_flag(self, message: str) -> str:
        return self._with_offset(ErrorFlag(message), "alarm", "int")

    def _with_offset(self, argument: Argument, stem: str, type: str) -> str:
        """A pointer into a buffer that other things share."""
        if argument not in self._pointers:
            name = self._pointers[argument] = self.name(stem)
            self._parameters += [f"__global {type} *{name}", f"const ulong {name}_offset"]
            self._offsets.append(f"{name} += {name}_offset;")
            if isinstance(argument, Operand) and argument.dtype == FLOAT16:
                self._to_halves.add(name)
        return self._pointers[argument]

    def _buffer(self, argument: Argument, stem: str, type: str) -> str:
        if argument not in self._pointers:
            self._pointers[argument] = self.name(stem)
            self._parameters.append(f"__global {type}{self._pointers[argument]}")
        return self._pointers[argument]

    def read(self, type: str, pointer: str, positions: Sequence[Index]) -> str:
        """The expression for a vector of elements: one load if they lie side by side."""
        if pointer in self._to_halves:
            return self.widened(self._stored("ushort", pointer, positions), len(positions))
        return self._stored(type, pointer, positions)

    def widened(self, bits: str, width: int) -> str:
        """The floats that some halves stand for."""
        self.function(conversions(width))
        return f"widen{width}({bits})"

    def narrowed(self, floats: str, width: int) -> str:
        """The bits of the nearest halves."""
        self.function(conversions(width))
        return f"narrow{width}({floats})"

    def _stored(self, type: str, pointer: str, positions: Sequence[Index]) -> str:
        first, width = positions[0], len(positions)
        if width == 1:
            return element(pointer, first)
        if all(position == first for position in positions):
            return f"({type}{width})({element(pointer, first)})"
        if _adjacent(positions):
            return f"load({type}, {width}, {plus(pointer, first)})"
        self.gathers += 1
        return f"({type}{width})({', '.join(element(pointer, position) for position in positions)})"

    def load(self, operand: Operand, lanes: Lanes) -> str:
        return self.read(c_type(operand.dtype), self.pointer(operand), addresses(operand, lanes))

    def store(self, operand: Operand, lanes: Lanes, value: str) -> None:
        if self._into:
            operand, lanes = self._into.whole, shifted(lanes, self._into.axis, self._into.start)
        type, width, pointer = stored_type(operand), len(lanes), self.pointer(operand, written=True)
        if operand.dtype == FLOAT16:
            value = self.narrowed(value, width)
        positions = addresses(operand, lanes)
        if width == 1:
            self.line(f"{element(pointer, positions[0])} = {value};")
        elif _adjacent(positions):
            self.line(f"store({type}, {width}, {plus(pointer, positions[0])}, {value});")
        else:
            self.gathers += 1
            scattered = self.let(vector(type, width), "scattered", value)
            for lane, position in enumerate(positions):
                self.line(f"{element(pointer, position)} = {scattered}.s{lane:x};")


def _adjacent(positions: Sequence[Index]) -> bool:
    return all(position == positions[0] + lane for lane, position in enumerate(positions))
