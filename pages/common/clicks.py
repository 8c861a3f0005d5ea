"""Keeps a click from being lost when another follows it closely, as on a busy server or a stalling network.

Streamlit abandons a run when newer input arrives, even before the run has called its callbacks, and the browser
reports a button's click only once. No public setting prevents that, so this module wraps the method that calls them.
It needs `runner.fastReruns = false`, which makes each tab's runs take turns.
"""

from typing import Any

from streamlit.runtime.state import SafeSessionState

_call_callbacks = SafeSessionState.on_script_will_rerun


def finish_callbacks_first() -> None:
    """From now on, newer input interrupts a run only after its callbacks."""
    SafeSessionState.on_script_will_rerun = _uninterrupted  # type: ignore[method-assign]


def _uninterrupted(self: SafeSessionState, *arguments: Any, **options: Any) -> None:
    attributes = vars(self)  # the class turns an ordinary assignment into an item of the session's state
    check_for_input, attributes["_yield_callback"] = attributes["_yield_callback"], lambda: None
    try:
        _call_callbacks(self, *arguments, **options)
    finally:
        attributes["_yield_callback"] = check_for_input
