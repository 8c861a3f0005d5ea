"""Generates a unit's kernels: one for as many of its last members as fit together, and one for each member before."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from engine.backends.base import Slice
from engine.backends.opencl.codegen.index import ceil_div
from engine.backends.opencl.codegen.launch import Launch
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import LAYOUT, SCRATCH, Writer
from engine.backends.opencl.kernels.images import batch_of, for_each_image, on_one_image, one_image
from engine.backends.opencl.kernels.registry import (
    INLINE,
    MOST_OPERANDS,
    Form,
    form_of,
    operator_of,
    simplest,
    takes_lengths,
)
from engine.backends.opencl.kernels.rows import REDUCTIONS, reduced_lanes, row_axes, rows_of
from engine.backends.opencl.kernels.separable import convolve_separably
from engine.backends.opencl.kernels.sweep import sweep
from engine.backends.opencl.kernels.values import DESTINATIONS, Stage, Values
from engine.backends.opencl.kernels.written_attention import attend_as_written
from engine.ir import Node, Operand, OperandIndex, Unit
from engine.ops.caches import SCATTERS
from engine.ops.separable import Separable
from engine.ops.written_attention import WrittenAttention

ALIGNMENT = 64

Members = Sequence[Node]


@dataclass(frozen=True)
class Recipe:
    launches: Sequence[Launch]
    scratch: Mapping[Operand, int]  # offsets of the launches' own scratch, and of the tensors between launches
    scratch_bytes: int


def generate(unit: Unit, target: Target, into: Slice | None = None) -> Recipe:
    members, lead = simplest(unit.members), unit.lead
    launches: list[Launch] = []
    between: list[Operand] = []
    while not _strategy(members):
        first, *members = members
        launches += _launches([first], first, target)
        between += filter(None, first.outputs)
        lead = members[0]
    launches += _launches(members, lead, target, into)
    operands = (argument for launch in launches for argument in launch.arguments if isinstance(argument, Operand))
    scratch = dict.fromkeys(operand for operand in operands if operand.index == SCRATCH)
    return Recipe(launches, *place_in_turn([*between, *scratch]))


def place_in_turn(operands: Iterable[Operand]) -> tuple[dict[Operand, int], int]:
    """The offsets of operands that lie one after another in a block, and the block's size."""
    offsets, size = {}, 0
    for operand in operands:
        offsets[operand] = size
        size += ceil_div(operand.nbytes, ALIGNMENT) * ALIGNMENT
    return offsets, size


def overwritable(unit: Unit) -> tuple[OperandIndex, ...]:
    """An elementwise kernel reads each element once, just before it writes that position, so it can work in place.

    So can a scatter, which leaves the rest of its first input as it is.
    """
    if len(unit.members) == 1 and unit.lead.type in SCATTERS and unit.inputs[0] not in unit.inputs[1:]:
        return (unit.lead.input().index,)
    if any(form_of(member) is not Form.ELEMENTWISE for member in simplest(unit.members)):
        return ()
    output = unit.members[-1].output()

    def storage(operand: Operand) -> object:
        return operand.shape, operand.dtype.itemsize, operand.axes(LAYOUT)

    inputs = dict.fromkeys(operand for operand in unit.inputs if operand and not operand.constant)
    return tuple(operand.index for operand in inputs if storage(operand) == storage(output))


def _launches(members: Members, lead: Node, target: Target, into: Slice | None = None) -> list[Launch]:
    strategy = _strategy(members)
    assert strategy, "a single operation always has a strategy"
    if _needs_one_size(members) and (batch := batch_of(members)):
        images = one_image(
            [*(x for member in members for x in member.operands), *([into.whole] if into else [])], batch
        )
        singles = [on_one_image(member, images) for member in members]
        place = into and replace(into, whole=images[into.whole])
        return for_each_image(_launches(singles, lead, target, place), images, batch)
    staged = next((member for member in members if form_of(member) is Form.STAGES), None)
    *earlier, last = operator_of(staged).function(staged, target) if staged else [strategy]
    return [*(_launch(stage, members, lead, target) for stage in earlier), _launch(last, members, lead, target, into)]


def _needs_one_size(members: Members) -> bool:
    return any(member.varies and not takes_lengths(member) for member in members)


def _launch(strategy: Stage, members: Members, lead: Node, target: Target, into: Slice | None = None) -> Launch:
    writer = Writer(target, into)
    strategy(Values(writer, members))
    if strategy is _inline and writer.gathers:  # its tensors are not all dense, so vectors must not cross rows
        writer = Writer(target, into)
        _inline(Values(writer, members), flat=False)
    # Only registered types get here, so the comment holds no text from the model.
    comment = "\n".join(
        f"{member.type}({', '.join(operand.type_text for operand in member.inputs if operand)})"
        f" -> {', '.join(operand.type_text for operand in member.outputs if operand)}"
        for member in members
    )
    return writer.finish(lead.type.rpartition(".")[2].lower(), comment)


def _strategy(members: Members) -> Stage | None:
    """The way to write these members as one kernel, if there is one."""
    leaders = [member for member in members if form_of(member) not in INLINE]
    if _needs_one_size(members) and not batch_of(members):
        return None
    if len(members) > 1:
        operands = {operand.index for member in members for operand in member.operands}
        if len(operands) - len(members) >= MOST_OPERANDS or any(len(member.outputs) > 1 for member in members[:-1]):
            return None
    if len(members) == 1 and form_of(members[0]) is Form.STAGES:  # it may omit its first output
        return _with_leader
    if not leaders:
        return _inline
    if len(leaders) == 1 and _leads(leaders[0], members):
        return _with_leader
    one_size = _needs_one_size(members) or not any(member.varies for member in members)
    if len(leaders) == 2 and one_size and (pair := Separable.of(members)):
        fits = _leads(pair.pointwise, members[members.index(pair.pointwise) :])
        return partial(convolve_separably, pair) if fits else None
    if len(leaders) == 3 and (written := WrittenAttention.of(members)) and _leads(written.mixing, members):
        return partial(attend_as_written, written)
    return _in_rows if _share_rows(leaders, members) else None


def _leads(leader: Node, members: Members) -> bool:
    """Whether each element of the leader's output becomes exactly one element of the last member's."""
    form = form_of(leader)
    if form is Form.ROW and leader.type not in REDUCTIONS:
        return False
    defined = {member.output().index for member in members}
    if form is Form.PRODUCT and defined.intersection(leader.operation.reads):
        return False
    arrangement = {leader.output().index: leader}  # the member that last moved the elements of each later value
    for member in members:
        sources = [operand for operand in member.inputs if operand and operand.index in arrangement]
        if not sources:
            continue
        if form_of(member) is Form.MOVEMENT:
            if member.type not in DESTINATIONS:
                return False
            arrangement[member.output().index] = member
            continue
        movers = {arrangement[operand.index] for operand in sources}
        if len(movers) > 1 or any(operand.shape != member.output().shape for operand in sources):
            return False
        arrangement[member.output().index] = movers.pop()
    return members[-1].output().index in arrangement


def _share_rows(leaders: Members, members: Members) -> bool:
    """Whether all leaders fold the same rows, and no later member reads outside its own row."""
    if any(form_of(leader) is not Form.ROW for leader in leaders):
        return False
    shape, axes = leaders[0].input().shape, row_axes(leaders[0])
    if any((leader.input().shape, row_axes(leader)) != (shape, axes) for leader in leaders):
        return False
    shapes = (shape, tuple(1 if axis in axes else extent for axis, extent in enumerate(shape)))
    later: set[OperandIndex] = set()
    for member in members:
        if member in leaders and later.intersection(member.operation.inputs[1:]):
            return False
        if member in leaders or later.intersection(member.operation.reads):
            if form_of(member) is Form.MOVEMENT or member.output().shape not in shapes:
                return False
            later.add(member.output().index)
    return members[-1].output().index in later


def _inline(values: Values, flat: bool = True) -> None:
    for lanes in sweep(values.writer, values.output.shape, values.output, flat):
        values.store(lanes)


def _with_leader(values: Values) -> None:
    leader = next(member for member in values.members if form_of(member) not in INLINE)
    write = operator_of(leader).function
    if form_of(leader) is Form.ROW:
        with rows_of(values.writer, leader) as row:
            values.finish(leader, reduced_lanes(leader, row), write(values, leader, row))
    else:
        write(values, leader)


def _in_rows(values: Values) -> None:
    leaders = [member for member in values.members if form_of(member) is Form.ROW]
    with rows_of(values.writer, leaders[0]) as row:
        for leader in leaders:
            operator_of(leader).function(values, leader, row)
        for lanes in row.each() if values.output.shape == leaders[0].input().shape else [row.starts]:
            values.store(lanes)
