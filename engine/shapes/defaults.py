"""Sizes for the free dimensions that the user left out. They are guessed from names, and must fit each other."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from engine.errors import GraphError, LimitError
from engine.formats.onnx.tensors import ANONYMOUS
from engine.ir import UNKNOWN, Graph, Node, Operand, OperandIndex, Shape
from engine.ops.attention import past_sizes
from engine.shapes.binding import NAMELESS, Symbols, evaluate_symbol, is_mask_length
from engine.shapes.propagation import MisfitError

Bound = Mapping[OperandIndex, Shape]
Axis = tuple[OperandIndex, int]
Attempt = Callable[[Bound, Symbols], Graph]  # infers the graph for these shapes, or raises

TOKENS = 128
SAMPLES = 512
PIXELS = 224
# What the search tries, beside the sizes that the failing operation shows.
COMMON_SIZES = (TOKENS, 256, SAMPLES, 1024, 16_000, 64, 32, 28, 1)
SEARCH_STEPS = 20_000  # operations inferred, over all its attempts
STEPS_PER_ATTEMPT = 20  # what an attempt costs before its first operation


class Defaults:
    def __init__(self, graph: Graph, bound: Bound, symbols: Symbols) -> None:
        self.graph, self.bound, self.symbols = graph, bound, symbols
        self.axes = [(index, axis) for index, shape in bound.items() for axis in range(len(shape))]
        self.free = [axis for axis in self.axes if bound[axis[0]][axis[1]] == UNKNOWN]
        self.told: dict[Axis, int] = {}  # the sizes that operations asked for

    def first_that_fits(self, attempt: Attempt) -> Graph:
        """The graph for the likeliest sizes that fit. If none do, raises the error that the usual sizes gave."""
        empty_cache = {axis: 0 for axis in self.free if self._may_be_cache(axis)}
        ones = dict.fromkeys(self.free, 1)
        errors = []
        for chosen in ({}, empty_cache, ones) if empty_cache else ({}, ones):
            try:
                return self._with_head_sizes(attempt, chosen)
            except (GraphError, LimitError) as error:
                errors.append(error)
        if isinstance(errors[0], MisfitError) and (graph := self._search(attempt, errors[0].node)):
            return graph
        raise errors[0]

    def _with_head_sizes(self, attempt: Attempt, chosen: Mapping[Axis, int]) -> Graph:
        """Attempts these sizes. The size of a cache's heads is not guessed: its attention says what it must be."""
        while True:
            try:
                return attempt(*self._filled(chosen))
            except MisfitError as error:
                told = {axis: size for axis, size in past_sizes(error.node).items() if axis in self.free}
                if not told.keys() - self.told.keys():
                    raise
                self.told |= told

    def _search(self, attempt: Attempt, failing: Node) -> Graph | None:
        """Change a few sizes at a time, and keep each change that lets inference reach a later operation."""
        positions = {index: position for position, index in enumerate(self.graph.operations)}
        chosen: dict[Axis, int] = {}
        changes, steps = self._changes(chosen, failing), 0
        while steps < SEARCH_STEPS and (change := next(changes, None)):
            steps += STEPS_PER_ATTEMPT + positions[failing.index]
            try:
                return attempt(*self._filled(chosen | change))
            except MisfitError as error:
                if positions[error.node.index] > positions[failing.index]:
                    chosen, failing = chosen | change, error.node
                    changes = self._changes(chosen, failing)
            except (GraphError, LimitError):
                continue
        return None

    def _changes(self, chosen: Mapping[Axis, int], failing: Node) -> Iterator[dict[Axis, int]]:
        """One size for one axis, or for several axes that now have the same size, such as a height and a width."""
        shapes, _ = self._filled(chosen)
        current = {axis: shapes[axis[0]][axis[1]] for axis in self.free if "batch" not in self._name(axis).lower()}
        alike = [tuple(axis for axis in current if current[axis] == size) for size in current.values()]
        alone = [(axis,) for axis in sorted(current, key=lambda axis: -axis[1])]
        shown = [extent for operand in failing.inputs if operand for extent in operand.shape if extent > 0]
        for group in dict.fromkeys(chain((axes for axes in alike if all(axis for _, axis in axes)), alone, alike)):
            for size in dict.fromkeys((*COMMON_SIZES, *shown)):
                if size != current[group[0]]:
                    yield dict.fromkeys(group, size)

    def _filled(self, chosen: Mapping[Axis, int]) -> tuple[Bound, Symbols]:
        """Every input's shape, with the usual sizes wherever `chosen` has none."""
        chosen = {**chosen, **self.told}
        symbols, sizes = dict(self.symbols), {axis: self.bound[axis[0]][axis[1]] for axis in self.axes}
        # A symbol takes its size from its first axis here. Sums come last, since they are worked out from the others.
        for axis in sorted(self.free, key=lambda axis: (axis not in chosen, self._is_total(axis))):
            name = self._name(axis)
            usual = self._total(sizes) if self._is_total(axis) else None
            candidates = evaluate_symbol(name, symbols), chosen.get(axis), usual, self._usual(axis)
            sizes[axis] = next(size for size in candidates if size is not None)
            if name not in NAMELESS:
                symbols[name] = sizes[axis]
        shapes = {index: tuple(sizes[index, axis] for axis in range(len(shape))) for index, shape in self.bound.items()}
        return shapes, symbols

    def _total(self, sizes: Mapping[Axis, int]) -> int | None:
        """The length of a language model's cache plus that of its new tokens, if the model has both."""
        past = [sizes[axis] for axis in self.axes if self._is_past(axis) and self._is_symbolic(axis)]
        others = [axis for axis in self.axes if axis[1] == 1 and not _is_cache(self._operand(axis))]
        tokens = [sizes[axis] for axis in others if not (self._is_total(axis) or self._is_past(axis))]
        return past[0] + tokens[0] if past and tokens and UNKNOWN not in (past[0], tokens[0]) else None

    def _is_total(self, axis: Axis) -> bool:
        return is_mask_length(self._operand(axis), axis[1]) or bool(re.search(r"total|\+", self._name(axis).lower()))

    def _is_past(self, axis: Axis) -> bool:
        """Whether it is the length of a language model's cache. Some exporters say so only in the input's name."""
        name = self._name(axis).lower()
        in_cache = _is_cache(self._operand(axis)) and axis[1] >= 2
        return in_cache or ("past" in name and not self._is_total(axis))

    def _may_be_cache(self, axis: Axis) -> bool:
        operand = self._operand(axis)
        shaped_like_one = axis[1] == 2 and [extent == UNKNOWN for extent in operand.shape[1:]] == [False, True, False]
        return operand.dtype.kind == "f" and (shaped_like_one or self._is_past(axis))

    def _usual(self, axis: Axis) -> int:
        operand, position, name = self._operand(axis), axis[1], self._name(axis).lower()
        rank = len(operand.shape)
        if "batch" in name or self._is_past(axis):
            return 1
        if re.search("seq|length|token|time|frame", name) and not (operand.dtype.kind == "f" and rank <= 2):
            return TOKENS
        if position == 0:
            return 1
        if rank == 4:
            channel_axis = 3 if operand.shape[3] in (1, 3, 4) else 1
            return 3 if position == channel_axis else PIXELS
        if position == rank - 1:
            return SAMPLES if operand.dtype.kind == "f" else TOKENS
        is_sequence_of_vectors = rank == 3 and operand.shape[0] in (1, UNKNOWN) and operand.shape[2] != UNKNOWN
        return TOKENS if is_sequence_of_vectors else 1

    def _is_symbolic(self, axis: Axis) -> bool:
        signature = self._operand(axis).signature
        return signature is not None and len(signature) > axis[1] and isinstance(signature[axis[1]], str)

    def _name(self, axis: Axis) -> str:
        signature = self._operand(axis).signature or ()
        return str(signature[axis[1]]) if self._is_symbolic(axis) else ANONYMOUS

    def _operand(self, axis: Axis) -> Operand:
        return self.graph.operands[axis[0]]


def _is_cache(operand: Operand) -> bool:
    return len(operand.shape) >= 4 and bool(re.search("past|cache", operand.name.lower()))
