"""A user's own scheduler and planner beside the built-in ones and the bounds."""

from dataclasses import replace

from engine.compiler.arenas.report import compare_planners
from engine.compiler.blueprint import Blueprint
from engine.reasons import compare_schedulers
from engine.views.panels.findings import schedulers_sheet
from engine.views.panels.memory_panels import planners_sheet
from engine.views.parts.sheets import Sheet

SEARCH_SECONDS = 0.5  # for the planner `optimal`; a notebook waits for these sheets


def own_algorithm_sheets(plan: Blueprint) -> list[Sheet]:
    """None unless the plan was given a function."""
    sheets = []
    if plan.options.own_scheduler:
        sheets.append(schedulers_sheet(compare_schedulers(plan)))
    if planner := plan.options.own_planner:
        for arena in plan.memory.arenas:
            if not arena.fixed:
                sheet = planners_sheet(plan, compare_planners(arena, SEARCH_SECONDS, planner))
                sheets.append(replace(sheet, title=f"Planners: {arena.memory.name}"))
    return sheets
