"""This machine's backends, and the described chips: what they support and cost."""

from typing import Any

import streamlit as st

from engine.backends import resolve
from engine.backends.described import EXAMPLES, DescribedBackend, parse_description
from engine.backends.described.toml import DTYPES
from engine.views.panels.devices import device_lines
from engine.views.parts.text import for_markdown
from engine.views.parts.what_if import with_backend
from engine.workbench.chips import DESCRIPTION, backend_of
from engine.workbench.controls import use_device
from engine.workbench.workspace import Workspace
from pages.common.frame import page
from pages.common.session import reporting
from pages.common.sidebar import offered_backends
from pages.common.widgets import download, row, say, uploader, view_choice

RATES = {
    "gflops": "Compute, GFLOP/s",
    "memory_gbps": "Memory, GB/s",
    "launch_us": "Launch, µs",
    "link_gbps": "Link, GB/s",
    "link_us": "Link latency, µs",
}


def use(space: Workspace, chip: DescribedBackend) -> None:
    st.session_state["chip"] = chip.name
    space.change(f"describe {chip.name}", **with_backend(space.plan, chip))


def chip_form(space: Workspace, chip: DescribedBackend) -> None:
    saved, prefix = chip.to_dict(), chip.identity  # new keys for a new description, so that the form follows an undo

    def key(field: str) -> str:
        return f"{prefix} {field}"

    def apply() -> None:
        entered: dict[str, Any] = {field: st.session_state[key(field)] for field in fields}
        entered["operations"] = {type: saved["operations"].get(type, {}) for type in entered["operations"]}
        with reporting(space):
            use(space, chip.replace(**{**entered, "dtypes": entered["dtypes"] or None}))

    fields = [*RATES, "name", "layout", "max_rank", "memory_bytes", "dtypes", "operations"]
    types = sorted({*saved["operations"], *(node.type for node in space.plan.candidates.units.source.nodes())})
    with st.form("description"):
        with row():
            for field, label in RATES.items():
                st.number_input(label, 0.0, value=float(saved[field]), step=1.0, format="%g", key=key(field), width=150)
        with row():
            st.text_input("Name", chip.name, key=key("name"), width=150, help="A new name creates a new chip.")
            layouts = [None, "NHWC", "NCHW"]
            chosen = layouts.index(saved.get("layout"))
            st.selectbox("Layout", layouts, chosen, lambda name: name or "the model's", key("layout"), width=150)
            for field, label in (("max_rank", "Highest rank"), ("memory_bytes", "Memory, bytes")):
                st.number_input(label, 0, value=saved.get(field), placeholder="any", key=key(field), width=150)
            st.multiselect("Data types", DTYPES, saved.get("dtypes"), key=key("dtypes"), placeholder="any", width=290)
        hint = "To edit the limits of one operation, such as the modes of Pad, use the TOML tab."
        st.multiselect("Operations that it runs", types, list(saved["operations"]), key=key("operations"), help=hint)
        st.form_submit_button("Plan with it", on_click=apply, type="primary")


def chip_text(space: Workspace, chip: DescribedBackend) -> None:
    key = f"{chip.identity} text"

    def apply() -> None:
        with reporting(space):
            use(space, parse_description(st.session_state[key]))

    with st.form("text"):
        st.text_area("The description", chip.to_toml(), height=380, key=key)
        st.form_submit_button("Plan with it", on_click=apply, type="primary")


def described(space: Workspace) -> None:
    def take(files: dict[str, bytes]) -> None:
        with reporting(space):
            for name, data in files.items():
                use(space, parse_description(data, name))

    in_use = [backend.name for backend in space.plan.options.backends if backend.described]
    names = list(
        dict.fromkeys(
            [*in_use, *(name for name, chip in space.setup.chips.items() if chip.kind == DESCRIPTION), *EXAMPLES]
        )
    )
    if st.session_state.get("chip") not in names:
        st.session_state["chip"] = names[0]
    with bar:
        name = st.pills(
            "Chip", names, required=True, format_func=for_markdown, key="chip", label_visibility="collapsed"
        )
        chip = backend_of(space.setup.chips[name]) if name in space.setup.chips else resolve(name or names[0])
        assert isinstance(chip, DescribedBackend)
        editor = view_choice(["Form", "TOML"], "editor")
        download("Download", chip.to_toml, f"{chip.name}.toml")
        with st.popover("Upload"):
            uploader("A description", "description", take)
    say(f"{chip.description.about or chip.name}. Its times are computed from this description, not measured.", "quiet")
    (chip_form if editor == "Form" else chip_text)(space, chip)


def machine(space: Workspace) -> None:
    for backend in offered_backends():
        if backend.name not in EXAMPLES:
            say(backend.name, "heading")
            if backend.usable:
                say(backend.detail)
            else:
                say("This backend is unavailable. The sidebar gives the cause.", "notice")
    if lines := device_lines(offered_backends()):
        say("OpenCL devices", "heading")
    for device, line in lines:
        with row():
            st.button(
                "Use",
                f"device {device.number}",
                on_click=lambda number=device.number: use_device(space, number),
                disabled=bool(device.problem),
            )
            say(line)


VIEWS = {"Described chips": described, "This machine": machine}

with page("Backends") as space:
    with (bar := row()):
        view = view_choice(list(VIEWS), "backends view")
    VIEWS[view](space)
