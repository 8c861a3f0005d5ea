"""Finds views: tensors that can share another's bytes. Some operations then need no kernel."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from engine.backends.base import Backend, BackendMemory, Slice
from engine.compiler.arenas.lifespans import Precedence
from engine.compiler.lowering import Lowered
from engine.ir import Node, Operand, OperandIndex, OperationIndex, Role, Unit
from engine.ir.extent import same_padding, varying
from engine.ops import Kind, traits_of, types_of

RESHAPE, IN_PLACE, CONCAT = "reshape", "in-place", "concat"
RELABELLINGS = {*types_of(Kind.RESHAPE), "Identity", "Transpose"}


@dataclass(frozen=True)
class TensorView:
    """A tensor that lives `offset` bytes into `of`. `operation` is the one that allows this."""

    of: OperandIndex
    offset: int
    kind: str
    operation: OperationIndex
    slice: Slice | None = None  # set if its elements alternate with those of other parts


def reshaped_input(lowered: Lowered, index: OperationIndex) -> OperandIndex | None:
    """The operation's input, if its output is the very same bytes under another shape."""
    unit, operation = lowered.units.get(index), lowered.graph.operations[index]
    if unit is None or unit.lead.type not in RELABELLINGS:
        return None
    is_view = only_relabels(unit, lowered.backends[index], lowered.homes[operation.writes[0]])
    return operation.inputs[0] if is_view else None


def only_relabels(unit: Unit, backend: Backend, home: BackendMemory) -> bool:
    """Whether the unit's output, in that memory, is its input's bytes under another shape."""
    members = _copying_members(unit, backend, RELABELLINGS)
    if not members or any(later.input().index != earlier.output().index for earlier, later in pairwise(members)):
        return False
    return all(_keeps_bytes(member, home) for member in members)


def _keeps_bytes(node: Node, home: BackendMemory) -> bool:
    source, result = node.input(), node.output()
    if not _same_elements(source, result):
        return False
    before, after = _stored_axes(source, home), _stored_axes(result, home)
    if traits_of(node.type).kind is Kind.RESHAPE:
        return before == sorted(before) and after == sorted(after) and same_padding(source.shape, result.shape)
    if node.type == "Transpose":
        permutation = node.attributes.get("perm") or range(len(source.shape))[::-1]
        return before == [permutation[axis] for axis in after]
    return before == after


def overwritable_inputs(lowered: Lowered, index: OperationIndex) -> list[OperandIndex]:
    """The inputs that the operation's kernel can write its output over."""
    unit = lowered.units.get(index)
    if unit is None or len(unit.outputs) != 1 or not _in_arena(output := unit.outputs[0]):
        return []
    assert output
    allowed = lowered.backends[index].overwritable(unit)
    return [
        wired
        for own, wired in zip(unit.inputs, lowered.graph.operations[index].inputs, strict=True)
        if own and wired is not None and own.index in allowed and _in_arena(own) and own.nbytes == output.nbytes
    ]


def concatenated_parts(lowered: Lowered, index: OperationIndex) -> list[tuple[Operand, TensorView]]:
    """Each input of a concatenation and its place in the output, if all of them can be made there."""
    unit = lowered.units.get(index)
    if unit is None or len(_copying_members(unit, lowered.backends[index], {"Concat"})) != 1:
        return []
    node = lowered.graph.node(index)
    if not all(_same_elements(part, node.output()) for part in node.inputs):
        return []
    whole, parts = node.output(), [part for part in node.inputs if part]
    home = lowered.homes[whole.index]
    axis, stored = node.attributes["axis"] % len(whole.shape), _stored_axes(whole, home)
    if varying(part.shape[axis] for part in parts):
        return []
    axes = whole.axes(home.layout)
    step = whole.dtype.itemsize * math.prod(int(whole.shape[inner]) for inner in axes[axes.index(axis) + 1 :])
    starts = [0, *accumulate(part.shape[axis] for part in parts[:-1])]
    one_after_another = stored[:1] == [axis] and all(
        start * step % home.alignment == 0 and _stored_axes(part, home) == [a for a in stored if part.shape[a] != 1]
        for part, start in zip(parts, starts, strict=True)
    )
    if not one_after_another and not all(_can_be_a_slice(lowered, part.index) for part in parts):
        return []
    return [
        (
            part,
            TensorView(
                whole.index, start * step, CONCAT, index, None if one_after_another else Slice(whole, axis, start)
            ),
        )
        for part, start in zip(parts, starts, strict=True)
    ]


def _can_be_a_slice(lowered: Lowered, part: OperandIndex) -> bool:
    """Kernels read only dense tensors, so the concatenation must be the part's one user."""
    graph, producer = lowered.graph, lowered.graph.defs.get(part)
    if producer not in lowered.units or len(graph.uses[part]) > 1 or part in graph.outputs:
        return False
    assert producer is not None
    return lowered.backends[producer].writes_slices and len(lowered.units[producer].outputs) == 1


def _copying_members(unit: Unit, backend: Backend, types: Collection[str]) -> tuple[Node, ...]:
    """The unit's members, if all have these types and no activation. A user's function is never skipped."""
    members = () if backend.runs_user_functions else unit.members
    return members if all(node.type in types and not node.attributes.get("activation") for node in members) else ()


def _in_arena(operand: Operand | None) -> bool:
    return operand is not None and operand.role is Role.TENSOR and operand.nbytes > 0


def _same_elements(source: Operand | None, result: Operand) -> bool:
    if source is None or not _in_arena(source) or not _in_arena(result):
        return False
    return source.dtype == result.dtype and source.quantization == result.quantization


def _stored_axes(operand: Operand, home: BackendMemory) -> list[int]:
    """The axes from outermost to innermost. Those of extent 1 are left out, since their place has no effect."""
    return [axis for axis in operand.axes(home.layout) if operand.shape[axis] != 1]


@dataclass
class _Family:
    """A source and all its views, with the facts that decide whether their bytes may be overwritten or moved."""

    last_uses: dict[str, int] = field(default_factory=dict)  # the last position on each backend
    holds_output: bool = False
    shared: bool = False  # whether the source has any view

    def adopt(self, other: "_Family") -> None:
        for backend, position in other.last_uses.items():
            self.last_uses[backend] = max(self.last_uses.get(backend, position), position)
        self.holds_output |= other.holds_output
        self.shared = True


class Aliases:
    """The views of a linearized graph, chosen in execution order.

    `kinds` are those allowed, and `copying` names concatenations that must copy all the same.
    """

    def __init__(
        self, lowered: Lowered, precedence: Precedence, kinds: Collection[str], copying: Collection[OperationIndex] = ()
    ) -> None:
        self.views: dict[OperandIndex, TensorView] = {}
        self._lowered, self._precedence = lowered, precedence
        self._caches = set(lowered.caches.values())
        self._outputs = {*lowered.graph.outputs, *self._caches}
        self._families: dict[OperandIndex, _Family] = {}  # by source
        self._shortcuts: dict[OperandIndex, tuple[OperandIndex, int]] = {}  # from a view towards its source
        for index, operation in lowered.graph.operations.items():
            if not self._caches.isdisjoint(operation.writes):
                continue
            if RESHAPE in kinds and (source := reshaped_input(lowered, index)) is not None:
                self._join(operation.writes[0], TensorView(source, 0, RESHAPE, index))
            elif CONCAT in kinds and index not in copying and (parts := concatenated_parts(lowered, index)):
                self._concatenate(parts)
            elif IN_PLACE in kinds:
                self._overwrite(index, overwritable_inputs(lowered, index))

    def locate(self, operand: OperandIndex) -> tuple[OperandIndex, int]:
        """The source that holds the operand, which may be itself, and the operand's offset in it."""
        path = []
        while operand in self._shortcuts:
            path.append(operand)
            operand = self._shortcuts[operand][0]
        offset = 0
        for view in reversed(path):
            offset += self._shortcuts[view][1]
            self._shortcuts[view] = (operand, offset)
        return operand, offset

    def _concatenate(self, parts: list[tuple[Operand, TensorView]]) -> None:
        """Moves each part, with its views, into the whole, unless one is already a piece of a larger tensor.

        A slice is not dense, so it can share its bytes with no other tensor.
        """
        operands = self._lowered.graph.operands
        sources = [self.locate(part.index)[0] for part, _ in parts]
        for source, (part, view) in zip(sources, parts, strict=True):
            if operands[source].nbytes != part.nbytes or (view.slice and self._family(source).shared):
                return
        if len(set(sources)) == len(sources) and self._caches.isdisjoint(sources):
            for source, (_, view) in zip(sources, parts, strict=True):
                self._join(source, view)

    def _overwrite(self, index: OperationIndex, candidates: Iterable[OperandIndex]) -> None:
        """Writes the output over an input, if every other reader of those bytes is sure to have finished."""
        operation, now = self._lowered.graph.operations[index], self._lowered.positions[index]
        for candidate in candidates:
            source = self.locate(candidate)[0]
            family = self._family(source)
            read_as_another = any(self.locate(other)[0] == source for other in operation.reads if other != candidate)
            finished = all(use == now or self._precedence.precedes(use, now) for use in family.last_uses.values())
            if finished and not read_as_another and not family.holds_output:
                self._join(operation.writes[0], TensorView(candidate, 0, IN_PLACE, index))
                return

    def _join(self, source: OperandIndex, view: TensorView) -> None:
        self._family(self.locate(view.of)[0]).adopt(self._family(source))
        self.views[source] = view
        self._shortcuts[source] = (view.of, view.offset)

    def _family(self, source: OperandIndex) -> _Family:
        if source not in self._families:
            lowered = self._lowered
            uses = sorted(lowered.graph.uses[source], key=lowered.positions.__getitem__)
            last_uses = {lowered.backends[use].name: lowered.positions[use] for use in uses}
            self._families[source] = _Family(last_uses, source in self._outputs)
        return self._families[source]
