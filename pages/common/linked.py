"""The linked viewer in a page."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import streamlit as st

from engine.common.collector import collector_paused
from engine.errors import GlassrunError
from engine.ir import OperationIndex
from engine.plan.plan import Plan
from engine.reasons import Advice, Summary, advise, summarize
from engine.views.panels.findings import model_sheet
from engine.views.panels.inspector import inspect
from engine.views.parts.groups import is_huge
from engine.views.parts.sheets import Enter, Replan, Sheet, ShowSource, ShowValues
from engine.views.parts.subject import Subject
from engine.views.viewer import STYLE, standalone_module
from engine.views.viewer.scene import Column, scene_of, to_json
from engine.workbench.focus import Focus
from engine.workbench.workspace import Workspace
from pages.common.frame import answer
from pages.common.session import keep_address, reporting
from pages.common.widgets import say

HINT = "Click any operation or tensor to inspect it."
_MOUNT, _INSPECT = (standalone_module(Path(__file__).with_name(name)) for name in ("mount.js", "inspect.js"))
_viewer = st.components.v2.component("glassrun_viewer", js=_MOUNT, css=STYLE)
_inspector = st.components.v2.component("glassrun_inspector", js=_INSPECT)


def below(pixels: int) -> str:
    """The height that fills the window under the top `pixels` of it."""
    return f"max(calc(100vh - {pixels}px), 440px)"


def linked(
    space: Workspace,
    identity: Hashable,
    columns: Callable[[], Sequence[Column]],
    height: str = below(120),
    subject: Subject | None = None,
    focus: Focus | None = None,
    stepping: bool = True,
    follows_selection: bool = False,
) -> None:
    """Panels about the workspace's plan. `columns` is called again only when the plan, its run or `identity` changes.

    `follows_selection` is for a page whose own script reads the selection.
    """
    shown, looking = subject or Subject.of(space.plan), focus or space.focus
    summary = _summary(space)
    with collector_paused():
        scene = space.remembered(identity, lambda: to_json(scene_of(shown, columns(), stepping), looking.offer))

    def sheet() -> str:
        inspected = inspect(shown, looking.selection, space.trace, looking.detail)
        if inspected is None:
            inspected = model_sheet(space.plan, summary) if shown.plan else Sheet("Inspector", [], HINT)
        return to_json(inspected, looking.offer)

    def handle(event: dict[str, Any]) -> None:
        detail = looking.detail
        with reporting(space, clear=False):
            _handle(space, shown, looking, event)
        if "select" not in event or looking.detail != detail or follows_selection:
            st.session_state["redraw"] = True

    @st.fragment  # a click that only selects leaves the rest of the page alone
    def viewer() -> None:
        if st.session_state.pop("redraw", False):
            st.rerun()
        inspected = space.remembered((shown.graph, looking.selection, looking.detail, summary is None), sheet)
        mount("workspace", scene, looking.selection, inspected, height, handle)
        keep_address(space)

    viewer()
    if (unit := st.session_state.pop("source of", None)) is not None:
        _kernel_source(space.plan, unit)


def show(subject: Subject, columns: Sequence[Column], key: str, height: str, idle: Sheet | None = None) -> None:
    """Shows any graph or plan, with its own selection and without what-if buttons. `idle` is the first sheet."""
    focus: Focus = st.session_state.setdefault(f"{key} focus", Focus())
    sheet = inspect(subject, focus.selection) or idle or Sheet("Inspector", [], HINT)

    def handle(event: dict[str, Any]) -> None:
        focus.react(event, subject)

    scene = scene_of(subject, columns, stepping=False)
    scene.name += key
    mount(key, to_json(scene), focus.selection, to_json(sheet), height, handle)


def select(space: Workspace, key: str, then: str | None = None) -> None:
    """Selects a key from outside the viewer. `then` names a page to open next."""
    space.focus.select(key, space.plan.graph)
    if then:
        st.session_state["go to"] = then


def advice(space: Workspace) -> tuple[Advice, ...] | str:
    plan = space.plan
    return answer(space.analysis("advice", "Trying changes", lambda progress: advise(plan, progress)))


def _summary(space: Workspace) -> Summary | None:
    plan = space.plan
    if is_huge(plan.graph):  # planning it again would hold up every click
        return None
    summary = answer(space.analysis("summary", "Summarising the plan", lambda _: summarize(plan)))
    return summary if isinstance(summary, Summary) else None


def mount(
    key: str, scene: str, selection: str | None, sheet: str, height: str, handle: Callable[[dict[str, Any]], None]
) -> None:
    handled = st.session_state.setdefault("handled", {})
    # After a restart of the server, the browser still holds the events that an earlier session handled.
    session = st.session_state.setdefault("viewer session", uuid4().hex)

    def handle_new_events() -> None:
        for event in st.session_state.get(f"viewer-{key}", {}).get("events") or ():
            if event["session"] == session and event["number"] > handled.get(key, 0):
                handled[key] = event["number"]
                handle(event)

    both = {"key": key, "session": session}
    _inspector(**_versioned(f"inspector-{key}", both | {"selection": selection, "sheet": sheet}))
    viewed = _versioned(f"viewer-{key}", both | {"height": height, "scene": scene})
    _viewer(**viewed, on_events_change=handle_new_events)


def _versioned(key: str, data: Mapping[str, object]) -> dict[str, Any]:
    """A component's arguments, with a version. It rises only with a change, so the same data is not sent again."""
    last, version = st.session_state.get(f"{key} sent", (None, 0))
    if data != last:
        version += 1
    st.session_state[f"{key} sent"] = (data, version)
    return {"key": key, "data": {**data, "version": version}}


def _handle(space: Workspace, subject: Subject, focus: Focus, event: dict[str, Any]) -> None:
    match focus.react(event, subject):
        case Replan(what, changes):
            space.change(what, **changes)
        case Enter() as entry:
            space.enter(entry, focus)
            st.session_state["go to"] = "Graph"
        case ShowSource(unit):
            st.session_state["source of"] = unit
        case ShowValues():
            st.session_state["go to"] = "Tensors"


@st.dialog("Kernel source", width="large")
def _kernel_source(plan: Plan, index: OperationIndex) -> None:
    unit, backend = plan.lowered.units[index], plan.lowered.backends[index]
    say(f"{unit}, as generated for {backend.identity}", "quiet")
    try:
        source = backend.call_source(unit, plan.memory.slice_of(plan.graph.operations[index]))
        st.code(source or "// It has no generated source.", "c", line_numbers=True, height=460)
    except GlassrunError as error:
        say(str(error), "error")
