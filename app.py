"""The overview: every view of the plan at once. Start the app with `streamlit run app.py`."""

from functools import partial

from engine.views.parts.subject import is_huge
from engine.views.viewer.scene import chart_slot, overview
from pages.common.frame import page
from pages.common.linked import advice, below, linked
from pages.common.notices import welcome

with page("Overview") as space:
    is_welcomed = welcome(space)
    plan = space.plan
    advised = "For a graph this large, open the Schedule page to get advice." if is_huge(plan.graph) else advice(space)

    charts = space.remembered(partial(chart_slot, plan, space.trace))
    linked(space, lambda: overview(plan, advised, charts), below(74 + 40 * is_welcomed))
