"""The sidebar: navigation, and the choice of the model and of where it will run."""

from functools import cache, partial
from pathlib import Path

import streamlit as st

from engine.backends.choose import Availability, availability
from engine.backends.described import SHIPPED
from engine.backends.ethos_u import ACCELERATORS
from engine.backends.micro.backend import is_micro
from engine.backends.micro.targets import CORES, REFERENCE
from engine.common.glossary import define
from engine.examples import EXAMPLES
from engine.reasons.wording import listed
from engine.views.parts.text import for_markdown
from engine.workbench.controls import install_opencl, open_files, open_model
from engine.workbench.decoding import show_plan
from engine.workbench.ethos_u import choose_chip, chosen_name
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource, from_path
from engine.workbench.targets import choose_core, choose_target, chosen_core, chosen_target, targets
from engine.workbench.workspace import INSTALLING, Workspace
from pages.common.session import reported
from pages.common.widgets import bound, say, uploader

ROOT = Path(__file__).parents[2]
# By the question that they answer, each with its icon.
PAGES = {
    "": {"Overview": "dashboard", "Lessons": "school"},
    "What runs where?": {"Graph": "account_tree", "Model": "description", "Backends": "developer_board"},
    "How fast is it?": {"Schedule": "view_timeline", "ExecTime": "timer", "Decoder": "chat"},
    "Will it fit?": {"Memory": "memory", "Fit": "fit_screen"},
    "Is it right?": {"Tensors": "grid_on", "Verify": "rule", "Compare": "compare_arrows"},
}
MIX = "Backends that I pick"
PICKING = "picking backends"


def script(page: str) -> Path:
    return ROOT / "app.py" if page == "Overview" else ROOT / "pages" / f"{page}.py"


@cache
def offered_backends() -> list[Availability]:
    return availability()


def navigation(query: dict[str, str]) -> None:
    st.html('<div class="brand">Glassrun</div>')
    with st.container(key="navigation"):
        for question, pages in PAGES.items():
            if question:
                say(question, "question")
            for page, icon in pages.items():
                st.page_link(script(page), label=page, icon=f":material/{icon}:", query_params=query)


def choices(space: Workspace) -> None:
    with st.container(key="choices"):
        _model(space)
        _decoder_plan(space)
        _target(space)
        _missing_backends(space)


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


def _decoder_plan(space: Workspace) -> None:
    if not space.source.no_decoder:
        names = {None: "As loaded", "prefill": "Prefill", "decode": "Decode"}
        plans = {name: plan for plan, name in names.items()}
        choice = bound("decoder plan", names[space.setup.decoding.plan], lambda name: show_plan(space, plans[name]))
        st.selectbox("Which plan?", list(plans), help=define("prefill", "decode plan"), **choice)


def _target(space: Workspace) -> None:
    setup, offered = space.setup, list(targets(space, offered_backends()))
    by_title = {target.title: target for target in offered}
    first, *others = by_title
    target = None if space.get(PICKING, False) else chosen_target(setup, offered)

    def choose(title: str) -> None:
        space.put(PICKING, True if title == MIX else None)
        if title != MIX and by_title[title] != chosen_target(space.setup, offered):
            choose_target(space, by_title[title])

    choice = bound("target", target.title if target else MIX, choose, labels=others)
    st.selectbox(
        "Where will it run?", [first, MIX, *others], help=target.about if target else define("backend"), **choice
    )
    if target:
        say(f"On {listed([marked(name, setup) for name in setup.backends])}.", "quiet")
        _core(space)
    else:
        _backends(space)


def _core(space: Workspace) -> None:
    """An Ethos-U's CPU, and the kernels and the clock of a core."""
    core = chosen_core(space.setup)
    if chosen_name(space.setup):
        choice = bound("core", core.chip if core and core.chip in CORES else None, partial(choose_core, space))
        hint = "The board's CPU gives the times of what Vela leaves to it, and the whole arena."
        st.selectbox("Its CPU", [name for name in CORES if "cortex" in name], None, help=hint, **choice)
    if core is None:
        return
    is_reference = core.target.kernels == REFERENCE
    with st.popover("Kernels and clock", width="stretch"):
        kernels = bound("core kernels", is_reference, lambda on: choose_core(space, core.renamed(on, core.mhz)))
        st.toggle("Reference kernels", **kernels)
        clock = bound("core clock", core.mhz, lambda mhz: choose_core(space, core.renamed(is_reference, mhz)))
        st.number_input("Clock, MHz", 1, 9999, **clock)


def _backends(space: Workspace) -> None:
    setup = space.setup
    usable = [backend.name for backend in offered_backends() if backend.usable and not backend.fallback]
    usable = [name for name in usable if not is_micro(name)]
    known = [name for name in (*usable, *space.chips, *space.built.times.backends) if name not in ACCELERATORS]
    names = list(dict.fromkeys([*known, *setup.backends]))

    def choose(picked: list[str]) -> None:
        """Those that stay on keep their order."""
        space.put(PICKING, True)
        ethos_u = chosen_name(space.setup)
        if ethos_u and ethos_u not in picked:
            choose_chip(space, None)
        else:
            space.choose_backends(dict.fromkeys([*(name for name in space.setup.backends if name in picked), *picked]))

    labels = {name: marked(name, setup) for name in names}
    st.pills(
        "Backends",
        names,
        selection_mode="multi",
        format_func=lambda name: for_markdown(labels[name]),
        label_visibility="collapsed",
        **bound("backends", list(dict.fromkeys(setup.backends)), choose, labels=list(labels.values())),
    )


def _missing_backends(space: Workspace) -> None:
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
