"""Compare's view of two models."""

from functools import partial
from typing import Any

import streamlit as st

from engine.examples import EXAMPLES
from engine.inputs import SCALINGS
from engine.views.graph.diagram import TOP
from engine.views.viewer.diff_scene import DiffView, diff_report
from engine.views.viewer.scene import to_json
from engine.workbench.focus import key_of
from engine.workbench.second_model import (
    LEVELS,
    SELECTION,
    close_second,
    compare_with_original,
    comparison,
    open_second,
    set_target,
    swap_models,
    use_samples,
)
from engine.workbench.sources import ModelSource, from_path, from_uploads
from engine.workbench.workspace import Workspace
from pages.common.frame import answer
from pages.common.linked import below, mount
from pages.common.session import reported
from pages.common.widgets import bound, download, explain, say, uploader

ABOUT = (
    "Open a second model, such as the quantised copy of this one. Glassrun matches their operations, runs both, "
    "and shows which layer lost the accuracy, and what got slower or bigger."
)


def two_models(space: Workspace, bar: Any) -> None:
    job = comparison(space)
    if job is None:
        say(ABOUT, "notice")
        _choose_model(space)
        return
    with bar:
        with st.popover("Second model"):
            _choose_model(space)
        with st.popover("Inputs"):
            _choose_inputs(space)
        with st.popover("Target"):
            target = bound("repair target", space.setup.second.target_sqnr, partial(set_target, space))
            st.number_input("The SQNR that the repair is to reach, in dB", step=5.0, format="%g", **target)
        st.button("Swap A and B", on_click=swap_models, args=(space,))
    diff = answer(job)
    if isinstance(diff, str):
        say(diff, "error" if job.error else "notice")
        return
    with bar:
        with st.popover("Export"):
            download("Markdown summary", diff.to_markdown, "diff.md")
            download("HTML report", lambda: diff_report(diff), "diff.html")
        explain("outputs gain", "SQNR", "own SQNR", "SQNR so far")
    _linked(space, space.remembered(lambda: DiffView(diff)))


def _choose_model(space: Workspace) -> None:
    def open_path() -> None:
        path, st.session_state["second path"] = st.session_state["second path"], ""
        if path.strip() and space.paths:
            open_second(space, from_path(path))

    def open_example(name: str | None) -> None:
        if name:
            open_second(space, ModelSource(example=name))

    second = space.setup.second.model
    with st.container(key="second-model", width=360):
        if space.setup.original not in (None, second):
            st.button("Compare with the original", type="primary", on_click=compare_with_original, args=(space,))
        uploader(
            "A second model",
            "second",
            lambda files: open_second(space, from_uploads(files, space.upload)),
            several=True,
        )
        if space.paths:
            st.text_input("or its path, then Enter", key="second path", on_change=reported(open_path))
        example = (second or ModelSource()).example
        st.selectbox(
            "or an example",
            [*EXAMPLES],
            format_func=lambda name: EXAMPLES[name].title,
            placeholder="Choose one",
            **bound("second example", example if example in EXAMPLES else None, open_example),
        )
        if second:
            st.button("Remove the second model", on_click=close_second, args=(space,))


def _choose_inputs(space: Workspace) -> None:
    count = len(space.setup.second.inputs)
    say(f"Files in use: {count}." if count else "Without files here, the inputs are those of Run.", "quiet")
    with st.container(key="samples"):
        uploader(
            "Any number of .npz, .npy or .pb files, or pictures", "samples", partial(use_samples, space), several=True
        )
    st.selectbox(
        "Pixel scaling",
        list(SCALINGS),
        placeholder="The model's usual one",
        **bound(
            "sample scaling",
            space.setup.scaling if space.setup.scaling in SCALINGS else None,
            lambda name: space.edit("change the pixel scaling", space.setup.replace(scaling=name)),
        ),
    )
    st.button("Drop these files", on_click=use_samples, args=(space, {}), disabled=not count)


@st.fragment  # a click that only selects leaves the rest of the page alone
def _linked(space: Workspace, view: DiffView) -> None:
    def levels() -> tuple[str, str]:
        return space.get(LEVELS, (TOP, TOP), tuple[str, str])

    def handle(event: dict[str, Any]) -> None:
        space.put(LEVELS, view.levels_after(event, levels()), per_model=True)
        if "select" in event:
            space.put(SELECTION, key_of(event["select"]), per_model=True)

    selection = space.get(SELECTION, "") or None
    scene = space.remembered(lambda: to_json(view.scene()))
    opened = levels()
    drawings = space.remembered(lambda: to_json(view.drawings(opened)))
    mount("diff", scene, drawings, selection, to_json(view.sheet(selection)), below(170), handle, space)
