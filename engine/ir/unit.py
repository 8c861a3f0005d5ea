"""Units: the groups of operations that are timed, placed and pinned as one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from engine.ir.extent import Sizes
from engine.ir.operand import Operand
from engine.ir.operation import Node, Operation, OperationIndex
from engine.ir.signature import signature


@dataclass(frozen=True, eq=False)
class Unit:
    """Operations that one backend runs together, as one kernel or in turn.

    Members are in running order, and only the last one's outputs are used outside the unit.
    """

    members: tuple[Node, ...]
    # The member that does most of the work. The unit takes its index and type.
    lead: Node
    # The fusion pattern that made it.
    pattern: str = "single"

    @classmethod
    def single(cls, node: Node) -> "Unit":
        return cls((node,), node)

    @property
    def index(self) -> OperationIndex:
        return self.lead.index

    @cached_property
    def label(self) -> str:
        """Such as `Conv+Add+Relu`."""
        return "+".join(member.type for member in self.members)

    @cached_property
    def inputs(self) -> tuple[Operand | None, ...]:
        """What the members read from outside the unit, in order, constants included."""
        inside = {index for member in self.members for index in member.operation.writes}
        return tuple(
            operand
            for member in self.members
            for operand in member.inputs
            if operand is None or operand.index not in inside
        )

    @cached_property
    def varies(self) -> bool:
        return any(member.varies for member in self.members)

    @property
    def exact(self) -> "Unit":
        """The unit at the sizes for which times are predicted."""
        return self.with_operands(lambda operand: operand.exact) if self.varies else self

    def at(self, sizes: Sizes | None) -> "Unit":
        """The unit with these sizes for some bounded dimensions, and their own for the others."""
        return self.with_operands(lambda operand: operand.at(sizes).exact) if sizes and self.varies else self.exact

    def with_operands(self, change: Callable[[Operand], Operand]) -> "Unit":
        """The same operations on changed operands, which keep their indices."""
        operands = {operand.index: change(operand) for member in self.members for operand in member.operands}
        members = tuple(Node.of(member.operation, operands) for member in self.members)
        return Unit(members, members[self.members.index(self.lead)], self.pattern)

    @cached_property
    def signature(self) -> str:
        return signature(self.members)

    @property
    def outputs(self) -> tuple[Operand | None, ...]:
        return self.members[-1].outputs

    @cached_property
    def operation(self) -> Operation:
        """The unit as one operation, with only its outer inputs and outputs."""
        lead = self.lead.operation
        return Operation(
            lead.index,
            lead.type,
            tuple(operand.index if operand else None for operand in self.inputs),
            self.members[-1].operation.outputs,
            lead.attributes,
            lead.name,
            tuple(origin for member in self.members for origin in member.operation.origins),
            lead.opset,
        )

    def __str__(self) -> str:
        name = self.lead.operation.name
        return f"{self.index} {self.label}" + (f" {name!r}" if name else "")
