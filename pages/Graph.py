"""The graph at any stage, from the file's own to the lowered one, and the bodies inside it."""

from dataclasses import replace
from functools import partial

import streamlit as st

from engine.views.graph.diagram import Detail
from engine.views.graph.dot import to_dot
from engine.views.graph.stages import LOWERED, at_stage, stages
from engine.views.parts.frames import operands_frame, operations_frame
from engine.views.parts.sheets import Sheet
from engine.views.parts.subject import Subject, is_huge
from engine.views.viewer.scene import Canvas, Column, Slot, drawing_name
from engine.workbench.focus import Focus
from engine.workbench.workspace import Workspace
from pages.common.frame import page
from pages.common.linked import linked
from pages.common.widgets import bound, download, download_csv, explain, row, say

SWITCHES = {"Tensors": "tensors", "Constants": "constants", "Partitions": "partitions", "Flat": "flat"}
NEAR = "Neighbourhood"


def choose_stage(space: Workspace) -> tuple[Subject, Sheet | None]:
    names, stage = list(stages(space.plan)), space.stage
    position, go = names.index(stage), partial(space.put, "stage")
    st.button("◀", help="The stage before", disabled=not position, on_click=go, args=(names[position - 1],))
    st.selectbox(
        "Stage",
        names,
        format_func=lambda name: f"Stage {names.index(name) + 1} of {len(names)}: {name}",
        label_visibility="collapsed",
        width=250,
        **bound("stage choice", stage, go, names),
    )
    st.button("▶", help="The next stage", disabled=stage == LOWERED, on_click=go, args=names[position + 1 :][:1])
    subject, changes = space.remembered(partial(at_stage, space.plan, stage))
    return subject, None if stage == LOWERED else changes


def choose_detail(space: Workspace, subject: Subject, focus: Focus) -> bool:
    """Returns whether only the selection's neighbourhood is wanted."""

    def apply(chosen: list[str]) -> None:
        tensors, constants, partitions, flat = (name in chosen for name in SWITCHES)
        focus.detail = replace(focus.detail, tensors=tensors, constants=constants, partitions=partitions, flat=flat)
        space.put("near", NEAR in chosen or None)

    has_levels = not subject.is_small or focus.detail.partitions
    applies = {"Partitions": subject.placed is not None, "Flat": has_levels and not is_huge(subject.graph)}
    options = [name for name in (*SWITCHES, NEAR) if applies.get(name, True)]
    on = [
        name
        for name in options
        if (getattr(focus.detail, SWITCHES[name]) if name in SWITCHES else space.get("near", False))
    ]
    st.pills("Draw", options, selection_mode="multi", label_visibility="collapsed", **bound("detail", on, apply))
    return NEAR in on


def downloads(subject: Subject, detail: Detail, name: str) -> None:
    shown = subject.plan if subject.plan and subject.graph is subject.plan.graph else subject.graph
    with st.popover("Download"):
        say("For the picture as you see it, press SVG above the graph.", "quiet")
        whole = replace(detail, flat=True)
        download("DOT", lambda: to_dot(subject, whole), f"{drawing_name(subject, whole)}.dot")
        download_csv("Operations as CSV", lambda: operations_frame(shown), f"{name}-operations.csv")
        download_csv("Operands as CSV", lambda: operands_frame(shown), f"{name}-operands.csv")


with page("Graph") as space:
    with row():
        if space.bodies:
            body = space.bodies[-1]
            subject, changes, focus = space.remembered(partial(Subject, body.graph)), None, body.focus
            st.button("◀ Back out", on_click=setattr, args=(space, "bodies", space.bodies[:-1]))
            say("Inside the " + ", then the ".join(body.title for body in space.bodies), "heading")
        else:
            (subject, changes), focus = choose_stage(space), space.focus
        near = choose_detail(space, subject, focus)
        detail = replace(focus.detail, around=focus.selection if near else None)
        downloads(subject, detail, space.plan.model.name)
        explain("operation", "operand", "constant", "pass", "lowering", "Permute", "partition", "critical path")

    title = space.bodies[-1].title if space.bodies else NEAR if detail.around else "Graph"
    beside = [Column([Slot([changes])], 0.55)] if changes else []
    linked(
        space,
        lambda: [Column([Slot([Canvas(title)])]), *beside],
        subject=subject,
        focus=focus,
        follows_selection=near,
    )
