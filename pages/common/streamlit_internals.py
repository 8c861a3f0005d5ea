"""The two things that the app needs of Streamlit and that have no public interface. requirements.txt caps its version.

Streamlit abandons a run when newer input arrives, even before the run has called its callbacks, and the browser reports
a button's click only once. So a click that another follows closely would be lost. And nothing public says whether the
browser has drawn a widget yet.
"""

from functools import cache
from typing import Any

import streamlit as st
from streamlit.runtime import scriptrunner

from engine.errors import GlassrunError


class StreamlitError(GlassrunError):
    """This Streamlit does not work as the app needs it to."""


def finish_callbacks_first() -> None:
    """From now on, newer input interrupts a run only after its callbacks. Every page calls it before it draws."""
    try:
        state = _session_state()
        is_as_tested = callable(vars(state)["_yield_callback"]) and callable(state.get_widget_states)
        if is_as_tested:
            _patch(state.__class__)
    except (AttributeError, KeyError):
        is_as_tested = False
    if not is_as_tested:
        raise StreamlitError(
            f"Glassrun would lose clicks with Streamlit {st.__version__}. "
            "Install Glassrun again with pip, which brings a version that it was tested with."
        )
    if st.get_option("runner.fastReruns"):
        raise StreamlitError("Glassrun would lose clicks with runner.fastReruns on. Start it without that option.")


def is_drawn(key: str) -> bool:
    """Whether the browser has reported the widget with this key."""
    return any(widget.id.split("-", 2)[-1] == key for widget in _session_state().get_widget_states())


def _session_state() -> Any:
    context: Any = scriptrunner.get_script_run_ctx()
    return context.session_state


@cache
def _patch(state_class: Any) -> None:
    call_callbacks = state_class.on_script_will_rerun

    def uninterrupted(state: Any, *arguments: Any, **options: Any) -> None:
        attributes = vars(state)  # the class turns an ordinary assignment into an item of the session's state
        check_for_input = attributes["_yield_callback"]
        attributes["_yield_callback"] = lambda: None
        try:
            call_callbacks(state, *arguments, **options)
        finally:
            attributes["_yield_callback"] = check_for_input

    state_class.on_script_will_rerun = uninterrupted
