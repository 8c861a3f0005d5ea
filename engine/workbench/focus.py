"""A user's view of one graph: the selection, the level of detail, and the actions of the buttons on screen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from engine.compiler.blueprint import Blueprint
from engine.views.graph.diagram import TOP, Detail, levels_of
from engine.views.graph.navigation import level_showing
from engine.views.parts.sheets import Action, Enter
from engine.views.parts.subject import Subject, operand_in, operation_in
from engine.workbench.keys import Changing

LONGEST_KEY = 1000
MOST_OFFERS = 5000

_numbers = count()


@dataclass
class Focus(Changing):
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
        if event.get("drawn"):
            self.selection = key_of(event.get("select"))
        elif "select" in event:
            self.select(key_of(event["select"]), subject)
        elif "open" in event:
            self.detail = replace(self.detail, inside=key_of(event["open"]) or TOP)
        action = self.offers.get(event["action"]) if isinstance(event.get("action"), int) else None
        return replace(action, selection=key_of(event.get("inside"))) if isinstance(action, Enter) else action

    def select(self, key: str | None, subject: Subject) -> None:
        """This also opens the module that the selection is in."""
        self.selection = key
        self.detail = self.revealing(subject)

    def revealing(self, subject: Subject) -> Detail:
        """The detail at which the selection is drawn."""
        levels = levels_of(subject, self.detail) if self.selection else None
        level = level_showing(subject, levels, self.selection) if levels else None
        return replace(self.detail, inside=level.key) if level else self.detail

    def follow(self, before: Blueprint, after: Blueprint) -> None:
        """Forgets Permutes, their outputs and partitions, because a new placement numbers them differently."""
        if before.placement.backends == after.placement.backends:
            return
        operation, operand = operation_in(self.selection), operand_in(self.selection)
        is_copy = operand in before.graph.operands and operand not in before.candidates.units.source.operands
        is_partition = any(self.selection == f"P{partition.id}" for partition in before.partitions)
        if operation in before.lowered.permutes or is_copy or is_partition:
            self.selection = None
        if self.detail.partitions:
            self.detail = replace(self.detail, inside=TOP)


def key_of(sent: object) -> str | None:
    """A key from the browser or a link."""
    return sent[:LONGEST_KEY] if isinstance(sent, str) else None
