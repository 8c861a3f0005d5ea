"""The present plan against another, or the last two runs against each other."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from engine.plan.plan import Plan
from engine.views.panels.comparison import plans_sheet, runs_sheet, timelines_chart
from engine.views.viewer.scene import Column, Slot
from engine.workbench.workspace import Workspace
from pages.common.frame import page
from pages.common.linked import linked
from pages.common.widgets import row, say, view_choice


def baselines(space: Workspace) -> dict[str, Callable[[], Plan]]:
    makers: dict[str, Callable[[], Plan]] = {}
    if kept := space.kept:
        makers["the plan that you kept"] = lambda: kept
    if space.history:
        makers["the plan before the last change"] = lambda: space.history[-1].plan
        makers["the oldest plan in the undo history"] = lambda: space.history[0].plan
    for scheduler in dict.fromkeys(["numpy", *(backend.name for backend in space.plan.options.backends)]):
        makers[f"as much as possible on {scheduler}"] = partial(space.plan.replan, scheduler=scheduler, pins={})
    return makers


def two_plans(space: Workspace) -> None:
    offered = baselines(space)
    with bar:
        name = st.selectbox("Before", list(offered), format_func="Before: {}".format, label_visibility="collapsed")
        hint = "Then change anything on any page, and come back to see what differs."
        st.button("Keep the present plan", on_click=setattr, args=(space, "kept", space.plan), help=hint)
    before = space.remembered(("baseline", name, space.kept), offered[name])
    slots = [Slot([plans_sheet(before, space.plan)], 2.2), Slot([timelines_chart(before, space.plan)])]
    linked(space, ("plans", before), lambda: [Column(slots)])


def two_runs(space: Workspace) -> None:
    if len(space.runs) < 2 or space.run is not space.runs[-1]:
        say(
            "Press Run, change the plan or the inputs, and press Run again. This page then compares the runs.", "notice"
        )
        return
    before, after = space.runs[-2:]
    sheets = [runs_sheet(before, after), plans_sheet(before.plan, after.plan)]
    timelines = timelines_chart(before.plan, after.plan, (before.trace, after.trace))
    linked(space, "runs", lambda: [Column([Slot(sheets, 2.2), Slot([timelines])])])


VIEWS = {"Two plans": two_plans, "Two runs": two_runs}

with page("Compare") as space:
    with (bar := row()):
        view = view_choice(list(VIEWS), "compared")
    VIEWS[view](space)
