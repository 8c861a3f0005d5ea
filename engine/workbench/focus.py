"""A user's view of one graph: the selection, the level of detail, and the actions of the buttons on screen."""

from dataclasses import dataclass, field, replace
from itertools import count

from engine.compiler.blueprint import Blueprint
from engine.ir import Graph
from engine.views.graph.diagram import Detail, is_collapsed, is_huge
from engine.views.parts.groups import Group, section_groups
from engine.views.parts.sheets import Action
from engine.views.parts.subject import Subject, operand_in, operation_in, touching

MOST_OPEN_SECTIONS = 4
MOST_OFFERS = 5000

_numbers = count()


@dataclass
class Focus:
    selection: str | None = None
    detail: Detail = field(default_factory=Detail)
    # The browser sends back only a button's number, so it can trigger only an action shown for the current plan.
    offers: dict[int, Action] = field(default_factory=dict)

    def offer(self, action: Action) -> int:
        number = next(_numbers)
        self.offers[number] = action
        if len(self.offers) > MOST_OFFERS:
            del self.offers[next(iter(self.offers))]
        return number

    def select(self, key: str | None, graph: Graph) -> None:
        """In a huge graph, this also opens the section that contains the selection."""
        self.selection = key
        near = touching(graph, key)
        if near and is_huge(graph):
            holders = [group for group in section_groups(graph) if not set(near).isdisjoint(group.members)]
            if all(is_collapsed(group, self.detail) for group in holders):
                self.toggle(holders[0])

    def toggle(self, group: Group) -> None:
        opened = self.detail.opened or ()
        if group.partition:
            self.detail = replace(self.detail, collapsed=self.detail.collapsed ^ {group.key})
        elif group.key in opened:
            self.detail = replace(self.detail, opened=tuple(key for key in opened if key != group.key))
        else:
            self.detail = replace(self.detail, opened=(*opened, group.key)[-MOST_OPEN_SECTIONS:])

    def follow(self, before: Blueprint, after: Blueprint) -> None:
        """Forgets Permutes, their outputs and partitions, because a new placement numbers them differently."""
        if before.placement.backends == after.placement.backends:
            return
        operation, operand = operation_in(self.selection), operand_in(self.selection)
        is_copy = operand in before.graph.operands and operand not in before.candidates.units.source.operands
        is_partition = any(group.key == self.selection for group in Subject.of(before).partitions)
        if operation in before.lowered.permutes or is_copy or is_partition:
            self.selection = None
        self.detail = replace(self.detail, collapsed=frozenset())
