"""Totals of a plan's steps by alike operation or by module, for any table that lists steps."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.modules.groups import short_name
from engine.views.parts.sheets import MOST_ROWS, Cell, Content, Row, SheetPart, muted
from engine.views.parts.text import shortened

Amounts = Mapping[OperationIndex, float]
Cells = Callable[[Sequence[OperationIndex], float], Sequence[Content]]  # given a line's steps, and its bar from 0 to 1
Note = Callable[[Sequence[OperationIndex]], str]  # stands under a line of alike operations


class By(StrEnum):
    ALIKE = "Alike operations"
    MODULE = "Modules"
    EACH = "One by one"


class Line(NamedTuple):
    """One line of a breakdown, and the steps that it totals."""

    key: str
    name: str  # of the module; empty in the root
    label: str  # the steps' type; empty for a module
    copies: int
    steps: Sequence[OperationIndex]
    depth: int = 0

    @property
    def title(self) -> str:
        name = self.name or self.label
        return f"{name} ×{self.copies:,}" if self.copies > 1 else name

    def cells(self) -> list[Cell]:
        first = Cell(shortened(self.name or self.label, 40), indent=self.depth or None)
        label = [muted(shortened(self.label, 26))] if self.name and self.label else []
        return [first, *label]


def choices(plan: Blueprint) -> list[By]:
    """The breakdowns that say something about this plan, the most useful first."""
    tree = plan.tree
    if not tree.has_modules:
        return [By.EACH]
    repeats = 2 * len(tree.alike_operations) <= len(plan.timeline)
    return [By.ALIKE, By.MODULE, By.EACH] if repeats else [By.EACH, By.ALIKE, By.MODULE]


def breakdown(plan: Blueprint, amounts: Amounts, by: By, ranked: bool = True) -> list[Line]:
    """The steps that have an amount, the largest total first. Modules keep the tree's order."""
    tree, lines = plan.tree, []
    if by is By.MODULE:
        for depth, group in tree.outline:
            steps = [index for index in group.members if index in amounts]
            copies = sum(not amounts.keys().isdisjoint(module.members) for module in group.instances)
            if steps:
                lines.append(Line(group.key, group.title, "", copies, steps, depth))
        return lines
    if by is By.EACH:
        order = sorted(amounts, key=lambda index: -amounts[index]) if ranked else amounts
        return [Line(str(i), "", f"{i} {plan.lowered.label(i)}", 1, [i]) for i in order]
    for group in tree.alike_operations:
        if steps := [index for index in group.members if index in amounts]:
            label = Counter(map(plan.lowered.label, steps)).most_common(1)[0][0]
            label = "+".join(type.rpartition(".")[2] for type in label.split("+"))  # the domain would fill the room
            lines.append(Line(group.key if steps[1:] else str(steps[0]), group.title, label, len(steps), steps))
    return sorted(lines, key=lambda line: -sum(map(amounts.__getitem__, line.steps))) if ranked else lines


def module_of(plan: Blueprint, index: OperationIndex) -> str:
    """Enough of the step's module's path to tell it from its neighbours."""
    return shortened(short_name(plan.tree.paths[index]), 44) if plan.tree.has_modules else ""


def totals_part(
    plan: Blueprint, amounts: Amounts, by: By, columns: Sequence[str], cells: Cells, note: Note | None = None
) -> SheetPart:
    lines = breakdown(plan, amounts, by)
    totals = [sum(map(amounts.__getitem__, line.steps)) for line in lines]
    largest, rows = max(totals, default=0) or 1, []
    for line, total in zip(lines[:MOST_ROWS], totals, strict=False):
        copies = f"×{line.copies:,}" if line.copies > 1 else ""
        row = [line.cells(), copies, *cells(line.steps, total / largest)]
        rows.append(Row(row, line.key, note(line.steps) if note and by is By.ALIKE else None))
    left_out = [f"Showing the first {MOST_ROWS} of {len(lines):,} rows."] if len(lines) > MOST_ROWS else []
    return SheetPart("", left_out, ["module" if by is By.MODULE else "operation", ">", *columns], rows)


def with_totals(
    plan: Blueprint, each: SheetPart, amounts: Amounts, columns: Sequence[str], cells: Cells, note: Note | None = None
) -> list[SheetPart]:
    """A table of steps and its totals, as parts of which the viewer shows one at a time."""
    offered = choices(plan)
    if len(offered) == 1 or not amounts:
        return [each]
    parts = {by: each if by is By.EACH else totals_part(plan, amounts, by, columns, cells, note) for by in offered}
    return [replace(part, choice=str(by)) for by, part in parts.items()]
