"""The mark of a model that advice has rewritten: what changed, what the user's code must do, and where to go next."""

import streamlit as st

from engine.views.panels.advice import change_parts
from engine.workbench.second_model import compare_with_original
from engine.workbench.workspace import Workspace
from pages.common.session import reported
from pages.common.widgets import download, row, say


def changed_model(space: Workspace) -> None:
    setup, plan, file = space.built.setup, space.plan, space.source.tflite
    if not setup.changes or file is None:
        return

    def compare() -> None:
        compare_with_original(space)
        st.session_state["go to"] = "Compare"

    with st.popover("Changed model", key="changed"), st.container(width=520):
        for part in change_parts(setup.changes):
            say(part.title, "heading")
            for paragraph in part.paragraphs:
                say(paragraph)
        with row():
            download("The changed model", lambda: file, setup.model.name)
            if answer := plan.compilation:
                download("For the board", lambda: answer.compiled, f"{plan.model.name}_vela.tflite")
            if setup.original:
                st.button("Compare with the original", on_click=reported(compare))
