"""The list of a person's uploads."""

import streamlit as st

from engine.common.quantities import size
from engine.workbench.controls import forget, forgetting_takes
from engine.workbench.workspace import Workspace
from pages.common.session import reported
from pages.common.widgets import row, say

ABOUT = (
    "They stay until you forget them. Forget removes a file and all that was made from it, and cannot be undone. "
    "Whoever else has uploaded it, or has opened your link to it, keeps it."
)


def uploads(space: Workspace) -> None:
    files = space.person.own.uploads
    if not files:
        return
    say("Your uploads", "heading")
    say(ABOUT, "quiet")
    for file in files:
        with row("center"):
            st.button("Forget", f"forget {file.id}", on_click=reported(forget, space, file))
            with st.container(gap=None):
                say(f"{file.name}, {size(file.nbytes)}")
                if others := forgetting_takes(space, file):
                    say(f"Forget also removes {' and '.join(others)}.", "quiet")
