"""A text editor with line numbers, which marks the line of an error and shows its message below."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import time

import streamlit as st

from engine.workbench.drafts import Draft
from pages.common.session import reporting, workspace
from pages.common.widgets import say

_HTML = """<div class="editor">
<div class="sheet"><div class="lines"></div><textarea spellcheck="false"></textarea></div></div>"""
_SCRIPT, _STYLE = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("editor.js", "editor.css"))


@dataclass
class _State:
    text: str  # what the browser's editor holds
    version: float  # it changes when the server replaces that text
    handled: float = 0
    applies: bool = False


def editor(
    label: str, key: str, text: str, write: Callable[[str], object], error: str | None = None, height: int = 380
) -> bool:
    """Passes the typing to `write`, and returns whether Ctrl+Enter was pressed. An `error` may say "line 3"."""
    state = st.session_state.setdefault(f"{key} editor", _State(text, time()))

    def take() -> None:
        typed = st.session_state.get(key, {}).get("typed")
        if typed and typed["number"] != state.handled and typed["version"] == state.version:
            state.text, state.handled, state.applies = str(typed["text"]), typed["number"], bool(typed["apply"])
            with reporting(workspace(), clear=False):
                write(state.text)

    if state.text != text:
        state.text, state.version = text, time()
    line = re.search(r"\b[Ll]ine (\d+)", error or "")
    wrong_line = int(line[1]) if line else None
    data = {"label": label, "text": text, "version": state.version, "wrong_line": wrong_line, "height": height}
    component = st.components.v2.component("glassrun_editor", html=_HTML, css=_STYLE, js=_SCRIPT)
    component(key=key, data=data, on_typed_change=take)
    if error:
        say(error, "error")
    applies, state.applies = state.applies, False
    return applies


def draft_buttons(draft: Draft) -> None:
    if draft.is_changed:
        st.button("Discard the edits", on_click=draft.discard)
    if draft.can_restore:
        hint = "The text that you discarded, or that another tab had. The present text is set aside in its place."
        st.button("Bring the earlier edits back", on_click=draft.restore, type="tertiary", help=hint)
