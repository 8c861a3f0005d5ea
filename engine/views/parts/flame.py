"""The modules that a plan is in as time passes, in rows like those of a flame chart."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from engine.compiler.blueprint import Blueprint
from engine.modules import Group, GroupKind

MOST_ROWS = 3
WRAPPER = 0.9  # a module with this share of all steps only wraps the model, and gets no row


class ModuleSpan(NamedTuple):
    row: int
    module: Group  # or, in the top row, a run of them
    start_us: float
    end_us: float


def module_spans(plan: Blueprint) -> Iterator[ModuleSpan]:
    """Each unbroken stretch of steps in one module. Where steps overlap, it starts when the one before it ends."""
    tree = plan.tree
    if not tree.has_modules:
        return
    shown: dict[Group, list[Group]] = {}
    for group in tree.groups.values():
        outer = shown[tree.parents[group]] if group in tree.parents else []
        is_part = group.is_module and len(group.members) < WRAPPER * len(plan.timeline)
        is_top_run = group.kind is GroupKind.RUN and not outer
        shown[group] = [*outer, group][:MOST_ROWS] if is_part or is_top_run else outer
    spans = sorted(plan.timeline.items(), key=lambda item: item[1].start_us)
    for row in range(MOST_ROWS):
        free_us = 0.0
        for modules, members in groupby(spans, key=lambda item: shown[tree.group_of[item[0]]][row : row + 1]):
            stretch = [span for _, span in members]
            start_us, end_us = max(stretch[0].start_us, free_us), max(span.end_us for span in stretch)
            if modules and end_us > start_us:
                free_us = end_us
                yield ModuleSpan(row, modules[0], start_us, end_us)
