"""A user's view of one graph: the selection, the level of detail, and the actions of the buttons on screen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from engine.compiler.blueprint import Blueprint
from engine.ir import Graph
from engine.views.graph.diagram import Detail, groups_of, is_collapsed
from engine.views.parts.groups import Group, is_huge, section_groups
from engine.views.parts.sheets import Action, Enter, Toggle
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

    def react(self, event: Mapping[str, Any], subject: Subject) -> Action | None:
        """Carries out an event of the viewer that changes only the view. It returns any other action to the caller."""
        if "select" in event:
            self.select(_key(event["select"]), subject.graph)
        for group in groups_of(subject, self.detail) if "toggle" in event else ():
            if group.key == event["toggle"]:
                self.toggle(group)
        action = self.offers.get(event["action"]) if isinstance(event.get("action"), int) else None
        if isinstance(action, Toggle):
            self.toggle(action.group)
            return None
        return replace(action, selection=_key(event.get("inside"))) if isinstance(action, Enter) else action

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


def _key(sent: object) -> str | None:
    return sent[:16] if isinstance(sent, str) else None
