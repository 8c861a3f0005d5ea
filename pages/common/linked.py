"""The linked viewer in a page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import streamlit as st

from engine.common.collector import collector_paused
from engine.errors import GlassrunError
from engine.ir import OperationIndex
from engine.plan.plan import Plan
from engine.reasons import Advice, Summary, advise, summarize
from engine.views.graph.diagram import TOP, Detail
from engine.views.panels.findings import model_sheet
from engine.views.panels.inspector import inspect
from engine.views.parts.sheets import Enter, Replan, Sheet, ShowSource, ShowValues
from engine.views.parts.subject import Subject, is_huge
from engine.views.viewer import STYLE, standalone_module
from engine.views.viewer.scene import Canvas, Column, drawing, scene_of, to_json
from engine.workbench.focus import Focus
from engine.workbench.workspace import Workspace
from pages.common.frame import answer
from pages.common.session import keep_address, reporting, shared_setup
from pages.common.widgets import say

HINT = "Click any operation or tensor to inspect it."
_MOUNT, _PART = (standalone_module(Path(__file__).with_name(name)) for name in ("mount.js", "part.js"))
_viewer = st.components.v2.component("glassrun_viewer", js=_MOUNT, css=STYLE)
_part = st.components.v2.component("glassrun_part", js=_PART)


def below(pixels: int) -> str:
    """The height that fills the window under the top `pixels` of it."""
    return f"max(calc(100vh - {pixels}px), 440px)"


def linked(
    space: Workspace,
    columns: Callable[[], Sequence[Column]],
    height: str = below(120),
    subject: Subject | None = None,
    focus: Focus | None = None,
    stepping: bool = True,
    follows_selection: bool = False,
) -> None:
    """Panels about the workspace's plan. `columns` is called again only when a value that it captures changes.

    The subject is drawn into each `Canvas` among them. `follows_selection` is for a page whose own script reads the
    selection; its drawing has only the selection's neighbours.
    """
    shown, looking = subject or space.subject, focus or space.focus
    plan, trace, summary, offer = space.plan, space.trace, _summary(space), looking.offer

    def scene_and_titles() -> tuple[str, tuple[str, ...]]:
        laid = columns()
        panels = [panel for column in laid for slot in column.slots for panel in slot.panels]
        titles = tuple(panel.title for panel in panels if isinstance(panel, Canvas))
        return to_json(scene_of(shown, laid, stepping), offer), titles

    with collector_paused():
        scene, titles = space.remembered(scene_and_titles)

    def drawings() -> str:
        detail = replace(looking.detail, around=looking.selection if follows_selection else None)
        return space.remembered(lambda: to_json([drawing(shown, detail, title) for title in titles]))

    def sheet(selection: str | None, detail: Detail) -> str:
        inspected = inspect(shown, selection, trace, detail)
        if inspected is None:
            inspected = model_sheet(plan, summary) if shown.plan else Sheet("Inspector", [], HINT)
        return to_json(inspected, offer)

    def handle(event: dict[str, Any]) -> None:
        with reporting(space, clear=False):
            _handle(space, shown, looking, event)
        if "open" in event and not titles:
            st.session_state["go to"] = "Graph"
        if "action" in event or "go to" in st.session_state or ("select" in event and follows_selection):
            st.session_state["redraw"] = True

    @st.fragment  # a click that only selects, or opens a module, leaves the rest of the page alone
    def viewer() -> None:
        if st.session_state.pop("redraw", False):
            st.rerun()
        inspected = space.remembered(partial(sheet, looking.selection, replace(looking.detail, inside=TOP)))
        mount("workspace", scene, drawings(), looking.selection, inspected, height, handle, space)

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
    mount(key, to_json(scene), "[]", focus.selection, to_json(sheet), height, handle)


def select(space: Workspace, key: str, then: str | None = None) -> None:
    """Selects a key from outside the viewer. `then` names a page to open next."""
    space.focus.select(key, space.subject)
    if then:
        st.session_state["go to"] = then


def advice(space: Workspace) -> tuple[Advice, ...] | str:
    plan = space.plan
    return answer(space.analysis("Trying changes", lambda progress: advise(plan, progress)))


def _summary(space: Workspace) -> Summary | None:
    plan = space.plan
    if is_huge(plan.graph):  # planning it again would hold up every click
        return None
    summary = answer(space.analysis("Summarising the plan", lambda _: summarize(plan)))
    return summary if isinstance(summary, Summary) else None


def mount(
    key: str,
    scene: str,
    drawings: str,
    selection: str | None,
    sheet: str,
    height: str,
    handle: Callable[[dict[str, Any]], None],
    space: Workspace | None = None,
) -> None:
    """The scene, the drawings and the sheet are JSON. With a workspace, the viewer's zoom and tabs are in its view."""
    states = f"{key} viewer"
    handled = st.session_state.setdefault("handled", {})
    # After a restart of the server, the browser still holds the events that an earlier session handled.
    session = st.session_state.setdefault("viewer session", uuid4().hex)

    def handle_new_events() -> None:
        for event in st.session_state.get(f"viewer-{key}", {}).get("events") or ():
            if event["session"] == session and event["number"] > handled.get(key, 0):
                handled[key] = event["number"]
                if "states" not in event:
                    handle(event)
                elif space:
                    space.keep_states(states, event["states"])

    def part(name: str, **data: object) -> dict[str, Any]:
        # The stamp tells the browser which parts belong together.
        common = {"key": key, "session": session, "part": name, "stamp": str(hash(scene))}
        return _versioned(f"{name}-{key}", common | data)

    kept, link = (space.states(states), shared_setup(space)) if space else (None, None)
    _part(**part("drawings", drawings=drawings))
    _part(**part("inspector", selection=selection, sheet=sheet, states=kept, link=link))
    _viewer(**part("viewer", height=height, scene=scene), on_events_change=handle_new_events)
    if space:
        keep_address(space)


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
