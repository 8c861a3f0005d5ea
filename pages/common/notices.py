"""The messages under the headline: errors, what the plan lacks of the set-up, and offers."""

from collections.abc import Callable, Mapping
from functools import partial

import streamlit as st

from engine.common.notes import merged
from engine.workbench.controls import has_newer_times, keep_my_times, open_files, start_afresh, unpin, use_newer_times
from engine.workbench.describing import namesakes, use_own_chip
from engine.workbench.workspace import Workspace
from pages.common.session import reported
from pages.common.uploads import uploads
from pages.common.widgets import row, say, say_all, uploader

MOST_NOTES = 4
WELCOME = "See where each operation of a network runs, and why. Click anything, or apply the advice."


def notices(space: Workspace, about_model: bool) -> None:
    if space.error:
        _notice(space.error, "error", {"Dismiss": lambda: None})
    if space.person.problem:
        say(space.person.problem, "error")
    if space.notice:
        _notice(space.notice, "notice", {"OK": partial(setattr, space, "notice", None)})
    if not about_model:
        return
    if space.built.problem:
        _ask_for_model(space)
        return
    notes = merged(space.built.notes)
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES:] = [f"There are {len(notes) - MOST_NOTES} more."]
    say_all(notes, "notice")
    if space.cancelled_analyses:
        titles = " and ".join(space.analyses[key].title.lower() for key in space.cancelled_analyses)
        _notice(f"You cancelled {titles}.", "notice", {"Try again": space.retry_analyses})
    for key, cause in list(space.built.refused_pins.items())[:MOST_NOTES]:
        _notice(cause, "notice", {"Unpin": partial(unpin, space, key)}, key)
    for name in namesakes(space):
        text = f"This set-up's {name} differs from your own chip of that name. Rename it to keep both."
        _notice(text, "notice", {"Use my own": partial(use_own_chip, space, name)}, name)
    if not space.jobs and has_newer_times(space):
        buttons = {"Use the newer times": partial(use_newer_times, space), "Keep mine": partial(keep_my_times, space)}
        _notice("This machine has newer measurements than this plan uses.", "notice", buttons)


def welcome(space: Workspace) -> bool:
    """Returns whether it is shown."""
    if space.person.get("welcomed", False):
        return False
    with st.container(key="welcome", horizontal=True, vertical_alignment="center"):
        say(WELCOME)
        st.button("Take the lessons", on_click=st.session_state.__setitem__, args=("go to", "Lessons"), type="tertiary")
        st.button("Hide", on_click=space.person.put, args=("welcomed", True), type="tertiary")
    return True


def _notice(text: str, tone: str, buttons: Mapping[str, Callable[[], object]], key: str = "") -> None:
    with row("center"):
        say(text, tone)
        for label, action in buttons.items():
            st.button(label, f"notice {label} {key}", on_click=reported(action), type="tertiary")


def _ask_for_model(space: Workspace) -> None:
    say(str(space.built.problem), "error")
    say("The rest of the set-up is kept: its backends, chips, times, options and pins.")
    if space.setup.model.example is None and space.setup.model.text is None:
        label = "Upload the model again to go on"
        uploader(label, "missing model", lambda files: open_files(space, files), several=True, width=420)
    st.button("Start afresh", on_click=reported(start_afresh, space))
    uploads(space)
