"""The sidebar: navigation, and the choice of model and backends."""

from functools import cache, partial
from pathlib import Path

import streamlit as st

from engine.backends.choose import Availability, availability
from engine.backends.described import SHIPPED
from engine.backends.ethos_u import ACCELERATORS
from engine.common.glossary import define
from engine.examples import EXAMPLES
from engine.views.parts.text import for_markdown
from engine.workbench.controls import install_opencl, open_files, open_model
from engine.workbench.ethos_u import choose_chip, chosen_name
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource, from_path
from engine.workbench.workspace import INSTALLING, Workspace
from pages.common.session import reported
from pages.common.widgets import bound, say, uploader

ROOT = Path(__file__).parents[2]
PAGES = {
    "Overview": "dashboard",
    "Graph": "account_tree",
    "Schedule": "view_timeline",
    "Memory": "memory",
    "Fit": "fit_screen",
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


def navigation(query: dict[str, str]) -> None:
    st.html('<div class="brand">Glassrun</div>')
    with st.container(key="navigation"):
        for page, icon in PAGES.items():
            st.page_link(script(page), label=page, icon=f":material/{icon}:", query_params=query)


def choices(space: Workspace) -> None:
    _model(space)
    _backends(space)


def marked(name: str, setup: Setup) -> str:
    """A backend's name, with a mark if it is the user's copy of a built-in chip."""
    return f"{name} (edited)" if name in setup.chips and name in SHIPPED else name


def _model(space: Workspace) -> None:
    def open_example(name: str | None) -> None:
        if name:
            open_model(space, ModelSource(example=name))

    def open_path() -> None:
        path, st.session_state["path"] = st.session_state["path"], ""
        if path.strip() and space.paths:
            open_model(space, from_path(path))

    titles = {name: example.title for name, example in EXAMPLES.items()}
    st.selectbox(
        "Open an example",
        list(titles),
        format_func=titles.__getitem__,
        placeholder="Choose one",
        **bound("example", space.setup.model.example if space.setup.model.example in titles else None, open_example),
    )
    hint = "ONNX, TFLite, Circle or a text graph, with any files of external weights. A saved set-up opens here too."
    uploader("or your own model", "model", partial(open_files, space), several=True, help=hint)
    if space.paths:
        st.text_input(
            "Path",
            placeholder="or its path, then Enter",
            label_visibility="collapsed",
            key="path",
            on_change=reported(open_path),
        )


def _backends(space: Workspace) -> None:
    setup = space.setup
    usable = [backend.name for backend in offered_backends() if backend.usable and not backend.fallback]
    names = list(dict.fromkeys([*usable, *space.chips, *space.built.times.backends, *setup.backends]))
    names = [name for name in names if name not in ACCELERATORS]
    st.selectbox(
        "Arm Ethos-U",
        ACCELERATORS,
        placeholder="None",
        help="Arm's compiler, Vela, places and times a TFLite model. Its settings are on the Backends page.",
        index=None,
        **bound("ethos-u", chosen_name(setup), partial(choose_chip, space)),
    )

    def choose(picked: list[str]) -> None:
        """Those that stay on keep their order."""
        kept = (name for name in space.setup.backends if name in picked or name in ACCELERATORS)
        space.choose_backends(dict.fromkeys([*kept, *picked]))

    st.pills(
        "Backends",
        names,
        selection_mode="multi",
        format_func=lambda name: for_markdown(marked(name, setup)),
        help=f"{define('backend')} numpy and opencl are real. gpu, npu and dsp are fictional chips: "
        "edit them on the Backends page.",
        **bound(
            "backends",
            [name for name in dict.fromkeys(setup.backends) if name in names],
            choose,
            labels=[marked(name, setup) for name in names],
        ),
    )
    for backend in offered_backends():
        if not backend.usable:
            say(f"{backend.name} is off. {backend.lacks_driver or backend.detail}", "quiet")
        if backend.lacks_driver:
            st.button(
                "Install a driver",
                on_click=install_opencl,
                args=(space, offered_backends.cache_clear),
                disabled=INSTALLING in space.jobs,
                help="Downloads PoCL, an OpenCL driver for the CPU, from conda-forge (about 130 MB). It needs no root.",
                type="primary",
                width="stretch",
            )
