"""The sidebar: navigation, and the choice of model and backends."""

from functools import cache, partial
from pathlib import Path

import streamlit as st

from engine.backends.choose import Availability, availability
from engine.examples import EXAMPLES
from engine.timing import imported_backends
from engine.views.parts.text import for_markdown
from engine.workbench.sources import from_example, from_path, from_uploads
from engine.workbench.workspace import INSTALLING, Workspace
from pages.common.session import on_loopback
from pages.common.widgets import bound, say, uploader

ROOT = Path(__file__).parents[2]
PAGES = {
    "Overview": "dashboard",
    "Graph": "account_tree",
    "Schedule": "view_timeline",
    "Memory": "memory",
    "ExecTime": "timer",
    "Backends": "developer_board",
    "Tensors": "grid_on",
    "Verify": "rule",
    "Compare": "compare_arrows",
    "Model": "description",
    "Lessons": "school",
}


def script(page: str) -> Path:
    return ROOT / "app.py" if page == "Overview" else ROOT / "pages" / f"{page}.py"


@cache
def offered_backends() -> list[Availability]:
    return availability()


def navigation() -> None:
    st.html('<div class="brand">Glassrun</div>')
    with st.container(key="navigation"):
        for page, icon in PAGES.items():
            st.page_link(script(page), label=page, icon=f":material/{icon}:")


def choices(space: Workspace) -> None:
    _model(space)
    _backends(space)


def _model(space: Workspace) -> None:
    def open_example(name: str | None) -> None:
        if name:
            space.open(EXAMPLES[name].title, partial(from_example, name))

    def open_path() -> None:
        path, st.session_state["path"] = st.session_state["path"], ""
        if path.strip() and on_loopback():
            space.open(Path(path).name, partial(from_path, path))

    def open_uploads(files: dict[str, bytes]) -> None:
        space.open(", ".join(files), partial(from_uploads, files))

    titles = {name: example.title for name, example in EXAMPLES.items()}
    st.selectbox(
        "Open an example",
        list(titles),
        format_func=titles.__getitem__,
        placeholder="Choose one",
        **bound("example", space.source.example, open_example),
    )
    hint = "ONNX, TFLite or Circle. Choose any files of external weights together with the model."
    uploader("or your own model", "model", open_uploads, several=True, help=hint)
    if on_loopback():
        st.text_input(
            "Path", placeholder="or its path, then Enter", label_visibility="collapsed", key="path", on_change=open_path
        )


def _backends(space: Workspace) -> None:
    options = space.plan.options
    chosen = [backend.name for backend in options.backends]
    usable = [backend.name for backend in offered_backends() if backend.usable and not backend.fallback]
    names = list(dict.fromkeys([*usable, *space.described, *imported_backends(options.times), *chosen]))
    st.pills(
        "Backends",
        names,
        selection_mode="multi",
        format_func=for_markdown,
        help="numpy and opencl are real. gpu, npu and dsp are fictional chips: edit them on the Backends page.",
        **bound("backends", chosen, lambda picked: space.choose_backends([name for name in names if name in picked])),
    )
    for backend in offered_backends():
        if not backend.usable:
            say(f"{backend.name} is off. {backend.lacks_driver or backend.detail}", "quiet")
        if backend.lacks_driver:
            st.button(
                "Install a driver",
                on_click=space.install_opencl,
                args=(offered_backends.cache_clear,),
                disabled=INSTALLING in space.jobs,
                help="Downloads PoCL, an OpenCL driver for the CPU, from conda-forge (about 130 MB). It needs no root.",
                type="primary",
                width="stretch",
            )
