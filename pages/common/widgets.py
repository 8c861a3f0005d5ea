"""Widgets that show a model's text as plain text, and take their values from the workspace."""

import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import streamlit as st

from engine.common.glossary import define
from engine.views.parts.text import for_markdown
from engine.workbench.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go


def say(text: str, tone: str = "") -> None:
    """Shows plain text, which Streamlit would read as Markdown. `tone` is quiet, heading, notice, good or error."""
    role = ' role="alert"' * (tone == "error")
    st.html(f'<p class="say {tone}"{role}>{escape(text)}</p>')


def say_all(texts: Iterable[str], tone: str = "") -> None:
    if joined := "\n".join(texts):
        say(joined, tone)


def explain(*terms: str) -> None:
    """A help icon with the glossary's definitions. Controls with hidden labels cannot show help icons of their own."""
    centred = st.container(width="content", height="stretch", vertical_alignment="center")
    centred.markdown("", help=define(*terms, separator="\n\n"), width="content")


def bound(key: str, value: Any, apply: Callable[[Any], object]) -> dict[str, Any]:
    """The arguments that make a widget show `value`, even after an undo, and pass the user's input to `apply`."""
    st.session_state[key] = value  # on every run: on a new page the browser has a new widget
    return {"key": key, "on_change": lambda: apply(st.session_state[key])}


def option(space: Workspace, name: str, choices: Iterable[str], width: int = 170) -> None:
    """A choice for one argument of `compile`."""
    current = str(getattr(space.plan.options, name))  # Streamlit fails on an enum value among plain strings
    st.selectbox(
        name.capitalize(),
        list(dict.fromkeys([*choices, current])),
        format_func=lambda choice: f"{name}: {choice}",
        label_visibility="collapsed",
        width=width,
        **bound(name, current, lambda choice: space.change(f"use the {name} {choice}", **{name: choice})),
    )


def row() -> Any:
    return st.container(horizontal=True, vertical_alignment="bottom", gap="small")


def view_choice(views: Sequence[str], key: str) -> str:
    """Like tabs, but only the open one is computed."""
    return st.segmented_control(
        "View", views, default=views[0], required=True, key=key, label_visibility="collapsed", persist_state="session"
    )


def uploader(
    label: str, key: str, take: Callable[[dict[str, bytes]], object], several: bool = False, **more: Any
) -> None:
    """An uploader that clears itself after `take`, so that files are not held twice and can be uploaded again."""
    counter = f"{key} uploads"
    widget = f"{key}-{st.session_state.get(counter, 0)}"

    def hand_over() -> None:
        files = st.session_state[widget]
        if files:
            st.session_state[counter] = st.session_state.get(counter, 0) + 1
            take({file.name: file.getvalue() for file in (files if several else [files])})

    st.file_uploader(label, key=widget, on_change=hand_over, accept_multiple_files=several, **more)


def download(label: str, make: Callable[[], str | bytes], name: str, **more: Any) -> None:
    """The file is made only when it is asked for."""
    safe_name = re.sub(r"[^\w.-]+", "_", name).lstrip("._-")
    st.download_button(for_markdown(label), make, safe_name, on_click="ignore", icon=":material/download:", **more)


def download_csv(label: str, make: Callable[[], "pd.DataFrame"], name: str) -> None:
    from engine.views.parts.frames import to_csv

    download(label, lambda: to_csv(make()), name, mime="text/csv")


def figure(drawn: "go.Figure", key: str, pick: Callable[[str], object] | None = None) -> None:
    """`pick` is given the key of a clicked point."""

    def picked() -> None:
        points = st.session_state[key].selection.points
        if pick and points and "customdata" in points[0]:
            pick(str(points[0]["customdata"]))

    config = {"displaylogo": False, "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]]}
    st.plotly_chart(drawn, key=key, config=config, on_select=picked if pick else "ignore", selection_mode="points")
