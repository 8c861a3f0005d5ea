"""The model's inputs and outputs, its free dimensions, and the files to export."""

import json

import streamlit as st

from engine.common.glossary import define
from engine.export.chrome_trace import chrome_trace
from engine.reasons import onert_map
from engine.shapes.binding import declared_text, parse_shape
from engine.views.parts.text import for_markdown
from engine.views.viewer.report import html_report
from engine.workbench.controls import reshape
from engine.workbench.saved import saved_text
from engine.workbench.workspace import Workspace
from pages.common.frame import page
from pages.common.session import reporting
from pages.common.widgets import download, row, say, say_all


def ports(space: Workspace) -> None:
    model = space.plan.model
    say("Inputs", "heading")
    say_all(f"{model.operands[index].name}: {declared_text(model.operands[index])}" for index in model.inputs)
    say("Outputs", "heading")
    say_all(f"{name}: {model.operands[i].type_text}" for name, i in zip(model.output_names, model.outputs, strict=True))
    if model.notes:
        say("Notes from loading the file", "heading")
        say_all(model.notes, "notice")


def shapes(space: Workspace) -> None:
    model = space.plan.model
    free = [operand for operand in map(model.operands.__getitem__, model.inputs) if operand.signature]
    say("Shapes", "heading")
    if not free:
        say("The model fixes every dimension of its inputs.", "quiet")
        return
    # The shape is in the key, so that the form follows an undo.
    keys = {operand: f"shape {operand.index} {operand.shape} {model.digest}" for operand in free}

    def apply() -> None:
        with reporting(space):
            reshape(
                space, {operand.name: parse_shape(operand.name, st.session_state[key]) for operand, key in keys.items()}
            )

    with st.form("shapes"):
        for operand, key in keys.items():
            current = "" if operand.dynamic else ", ".join(map(str, operand.shape))
            label = for_markdown(f"{operand.name}: {declared_text(operand)}")
            st.text_input(label, current, key=key, help=define("free dimension"))
        st.form_submit_button("Plan for these shapes", on_click=apply)


def files(space: Workspace) -> None:
    plan, trace, name = space.plan, space.trace, space.plan.model.name
    say("The set-up", "heading")
    say("A set-up file holds the shapes, backends, pins and times, and the placement, order and offsets.", "quiet")
    download("Save the set-up", lambda: saved_text(space), f"{name}.glassrun.json")
    say("Export", "heading")
    with row():
        hint = "The linked view as one file that works offline."
        download("HTML report", lambda: html_report(plan), f"{name}.html", help=hint)
        hint = f"{define('trace')} This file shows the predicted one in Perfetto, beside the last run if there is one."
        download("Trace", lambda: json.dumps(chrome_trace(plan, trace)), f"{name}.trace.json", help=hint)
        download("Plan as JSON", lambda: json.dumps(plan.to_dict(), indent=1), f"{name}.plan.json", help=define("plan"))
        hint = "The value of OP_BACKEND_MAP, in the file's own operation indices."
        download("onert map", lambda: onert_map(plan), f"{name}.onert-map.txt", help=hint)


with page("Model") as space:
    left, right = st.columns(2, gap="large")
    with left:
        shapes(space)
        ports(space)
    with right:
        files(space)
