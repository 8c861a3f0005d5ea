"""The overview: every view of the plan at once. Start the app with `streamlit run app.py`."""

from engine.views.scene import drawing, overview
from engine.views.subject import Subject
from pages.common.frame import page
from pages.common.linked import advice, below, linked

with page("Overview") as space:
    plan, detail, found = space.plan, space.focus.detail, advice(space)
    graph = space.remembered(("drawing", detail), lambda: drawing(Subject.of(plan), detail))
    identity = ("overview", detail, found if isinstance(found, str) else None)
    linked(space, identity, lambda: overview(plan, graph, found, space.trace), below(74))
