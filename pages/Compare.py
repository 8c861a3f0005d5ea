"""Two plans of one model, its last two runs, or two models."""

from functools import partial
from typing import Any

import streamlit as st

from engine.views.panels.comparison import plans_sheet, runs_sheet, timelines_chart
from engine.views.viewer.scene import Column, Slot
from engine.workbench.baselines import KEPT, baselines
from engine.workbench.sharing import COMPARED, TWO_MODELS, TWO_PLANS
from engine.workbench.workspace import Workspace
from pages.common.frame import page
from pages.common.linked import linked
from pages.common.two_models import two_models
from pages.common.widgets import bound, explain, row, say, view_choice


def two_plans(space: Workspace, bar: Any) -> None:
    def keep() -> None:
        space.edit("keep the present plan", space.setup.replace(kept=space.setup.planned))
        space.put("baseline", KEPT)

    offered = baselines(space.history, space.setup.kept)
    with bar:
        chosen = space.get("baseline", "")
        name = st.selectbox(
            "Before",
            list(offered),
            format_func="Before: {}".format,
            label_visibility="collapsed",
            **bound("baseline", chosen if chosen in offered else next(iter(offered)), partial(space.put, "baseline")),
        )
        hint = "Then change anything on any page, and come back to see what differs."
        st.button("Keep the present plan", on_click=keep, help=hint)
    before, after = space.remembered(partial(space.plan_of, offered[name])), space.plan
    linked(space, lambda: [Column([Slot([plans_sheet(before, after)], 2.2), Slot([timelines_chart(before, after)])])])


def two_runs(space: Workspace, bar: Any) -> None:
    if len(space.runs) < 2 or space.run is not space.runs[-1]:
        say(
            "Press Run, change the plan or the inputs, and press Run again. This page then compares the runs.", "notice"
        )
        return
    before, after = space.runs[-2:]
    sheets = [runs_sheet(before, after), plans_sheet(before.plan, after.plan)]
    timelines = timelines_chart(before.plan, after.plan, (before.trace, after.trace))
    linked(space, lambda: [Column([Slot(sheets, 2.2), Slot([timelines])])])


VIEWS = {TWO_PLANS: two_plans, "Two runs": two_runs, TWO_MODELS: two_models}

with page("Compare") as space:
    with (bar := row()):
        view = view_choice(list(VIEWS), COMPARED)
        explain("plan", "Permute", "partition", "arena", "trace")
    VIEWS[view](space, bar)
