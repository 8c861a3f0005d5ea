"""Widgets that show a model's text as plain text, and take their values from the workspace."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Literal

import streamlit as st

from engine.common.glossary import define
from engine.common.quantities import typed_size
from engine.common.text import parse_size
from engine.views.parts.text import for_markdown
from engine.workbench.workspace import Workspace
from pages.common.session import reporting, workspace
from pages.common.streamlit_internals import is_drawn

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

CONTROL_PIXELS = 35  # the height of a button or a field


@dataclass
class _Binding:
    value: Any  # what the browser's widget holds
    labels: object
    generation: int = 0


def say(text: str, tone: str = "") -> None:
    """Shows plain text, which Streamlit would read as Markdown. `tone` is quiet, heading, notice, good or error."""
    role = ' role="alert"' if tone == "error" else ""
    st.html(f'<p class="say {tone}"{role}>{escape(text)}</p>')


def say_all(texts: Iterable[str], tone: str = "") -> None:
    if joined := "\n".join(texts):
        say(joined, tone)


def explain(*terms: str) -> None:
    """A help icon with the glossary's definitions. Controls with hidden labels cannot show help icons of their own."""
    centred = st.container(width="content", height=CONTROL_PIXELS, border=False, vertical_alignment="center")
    centred.markdown("", help=define(*terms, separator="\n\n"), width="content")


def bound(key: str, value: Any, apply: Callable[[Any], object], labels: object = None) -> dict[str, Any]:
    """The arguments that make a widget show `value`, even after an undo, and pass the user's input to `apply`.

    Give the `labels` of its options if they can change, because the browser knows an option by its label.
    """
    labels = (labels, st.session_state["page"])  # to the browser, each page has a sidebar of its own
    state = st.session_state.setdefault(f"{key} binding", _Binding(value, labels))
    if (state.value, state.labels) != (value, labels):
        # It becomes a new widget. In a closed popover, the old one would not learn the value, and send its own again.
        state = st.session_state[f"{key} binding"] = _Binding(value, labels, state.generation + 1)
    widget = f"{key}-{state.generation}"

    def changed() -> None:
        # The browser reports a replaced widget until it draws the new one, and Streamlit takes that for a change.
        if st.session_state[widget] == state.value:
            return
        state.value = st.session_state[widget]
        with reporting(workspace()):
            apply(state.value)

    # The value is sent only until the browser reports the widget. After that, it could overwrite what is being typed.
    if not is_drawn(widget):
        st.session_state[widget] = value
    return {"key": widget, "on_change": changed}


def kept(key: str, default: Any, kind: Any = None, among: Collection[Any] | None = None) -> dict[str, Any]:
    """The arguments that keep a widget's value in the view, and so in links and across reloads.

    `st.slider("Step", 1, 9, **kept("step", 1, among=range(1, 10)))`. Give `among` wherever the widget refuses some
    values, since a link may hold any. For a list, it applies to each item.
    """
    space = workspace()
    value = space.get(key, default, kind)
    if among is not None and any(item not in among for item in (value if isinstance(value, list) else [value])):
        value = default
    limits = among if isinstance(among, range) else None  # a slider with other limits is another widget
    return bound(key, value, lambda new: space.put(key, None if new == default else new), limits)


def size_field(
    label: str, key: str, nbytes: int | None, apply: Callable[[int | None], object], hint: str, empty: str = "No limit"
) -> None:
    """The one way to type a size, which is also the command line's. An empty field gives None."""

    def read(text: str) -> None:
        typed = parse_size(text, label) if text.strip() else None
        if typed != nbytes:
            apply(typed)

    shown = "" if nbytes is None else typed_size(nbytes)
    hint += " Type a size such as 256K, 1.5M or 55296, which is in bytes."
    st.text_input(label, placeholder=empty, help=hint, width=150, **bound(key, shown, read))


def pressed(is_pressed: bool, action: Callable[[], object]) -> None:
    """For a button that uses what was just typed. As a callback, it could run before that of the text field."""
    if is_pressed:
        with reporting(workspace()):
            action()
        st.rerun()


def option(space: Workspace, name: str, choices: Iterable[str], width: int = 170) -> None:
    """A choice for one argument of `compile`."""
    current = getattr(space.setup, name)
    st.selectbox(
        name.capitalize(),
        list(dict.fromkeys([*choices, current])),
        format_func=lambda choice: f"{name}: {choice}",
        label_visibility="collapsed",
        width=width,
        **bound(
            name, current, lambda choice: space.edit(f"use the {name} {choice}", space.setup.replace(**{name: choice}))
        ),
    )


def row(align: Literal["bottom", "center"] = "bottom") -> Any:
    return st.container(horizontal=True, vertical_alignment=align, gap="small")


def view_choice(views: Sequence[str], key: str, default: str | None = None) -> str:
    """Like tabs, but only the open one is computed."""
    choice = kept(key, default or views[0], among=views)
    return st.segmented_control("View", views, required=True, label_visibility="collapsed", **choice)


def uploader(
    label: str, key: str, take: Callable[[dict[str, bytes]], object], several: bool = False, **more: Any
) -> None:
    """An uploader that clears itself after `take`, so that files are not held twice and can be uploaded again."""
    counter = f"{key} uploads"
    number = st.session_state.get(counter, 0)
    widget = f"{key}-{number}"

    def hand_over() -> None:
        files = st.session_state[widget]
        if files:
            contents = {file.name: file.getvalue() for file in (files if several else [files])}
            st.session_state[counter] = number + 1
            with reporting(workspace()):
                take(contents)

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
