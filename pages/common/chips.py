"""The editor of described chips. The form and the TOML tab change one and the same text."""

from functools import partial
from typing import Any

import streamlit as st

from engine.backends.described import SHIPPED, parse_description
from engine.backends.described.toml import DTYPES
from engine.common.glossary import define
from engine.errors import GlassrunError
from engine.ops.onnx_schema import operator_names
from engine.views.parts.text import for_markdown
from engine.workbench import describing
from engine.workbench.chip_form import operations_of, other_limits, values_of, with_operations, with_value
from engine.workbench.drafts import Draft
from engine.workbench.sharing import CHOSEN_CHIP
from engine.workbench.workspace import Workspace
from pages.common.editor import draft_buttons, editor
from pages.common.session import reported
from pages.common.sidebar import marked
from pages.common.widgets import bound, download, pressed, row, say, size_field, uploader, view_choice

RATES = {
    "gflops": ("Compute, GFLOP/s", "Billions of arithmetic operations a second. A multiply-add counts as two."),
    "memory_gbps": ("Memory, GB/s", "How fast the chip reads and writes its own memory."),
    "launch_us": ("Launch, µs", f"What starting one kernel costs. {define('kernel')}"),
    "link_gbps": ("Link, GB/s", f"How fast a Permute copies to and from the host. {define('Permute', 'host')}"),
    "link_us": ("Link latency, µs", "What each Permute costs before its first byte."),
}
MEMORY = f"It holds the arena, then the weights. Weights that do not fit cross the link. {define('arena')}"
FIELDS = ("version", "name", "about", *RATES, "max_rank", "memory_bytes", "layout", "dtypes")
LARGEST = 10**15


def chip_editor(space: Workspace, bar: Any) -> None:
    """`bar` is the page's first row."""
    names = describing.described_names(space)
    name = chosen if (chosen := space.get(CHOSEN_CHIP, "")) in names else names[0]
    labels = {other: for_markdown(marked(other, space.setup)) for other in names}
    with bar:
        choice = bound("chip", name, partial(space.put, CHOSEN_CHIP), labels)
        st.pills("Chip", names, required=True, format_func=labels.__getitem__, label_visibility="collapsed", **choice)
    draft = describing.chip_draft(space, name)
    with row():
        tab = view_choice(["Form", "TOML"], "editor")
        _commands(space, name, draft)
    try:
        about, error = parse_description(draft.text).description.about, None
    except GlassrunError as refusal:
        about, error = "", str(refusal)
    say(f"{(about or name).rstrip('.')}. Its times are computed from this description, not measured.", "quiet")
    if tab == "TOML":
        applies = editor("The description", "description text", draft.text, draft.write, error)
    else:
        applies = False
        _form(space, name, draft, error)
    with row("center"):
        apply = partial(describing.apply_draft, space, name)
        pressed((st.button("Plan with it", type="primary") or applies) and not error, apply)
        draft_buttons(draft)
        if draft.is_changed:
            say("The plan does not use these edits yet.", "quiet")


def _commands(space: Workspace, name: str, draft: Draft) -> None:
    pressed(st.button("New"), partial(describing.add_chip, space))
    pressed(st.button("Copy"), partial(describing.add_chip, space, name))
    if name in SHIPPED:
        is_edited, hint = name in space.setup.chips, "Go back to the built-in description."
        st.button("Reset", on_click=reported(describing.remove_chip, space, name), disabled=not is_edited, help=hint)
    else:
        st.button("Delete", on_click=reported(describing.remove_chip, space, name))
    with st.popover("Rename"):
        rename = bound("chip name", name, lambda new: describing.rename_chip(space, name, new.strip()))
        st.text_input("The new name, then Enter", **rename)
    download("Download", lambda: draft.text, f"{name}.toml")
    with st.popover("Upload"):
        uploader("A description", "description", lambda files: describing.upload_chip(space, *files.popitem()))


def _form(space: Workspace, name: str, draft: Draft, error: str | None) -> None:
    try:
        values = values_of(draft.text)
    except GlassrunError:
        say(f"{error} Correct it in the TOML tab.", "error")
        return

    def write(key: str, new: Any) -> None:
        draft.write(with_value(draft.text, key, None if new == [] else new))

    def field(key: str, value: Any) -> dict[str, Any]:
        return bound(f"chip {key}", value, partial(write, key), labels=name)

    def number(key: str, kind: type) -> Any:
        value = values.get(key)
        return kind(value) if isinstance(value, int | float) and 0 <= value <= LARGEST else None

    with row():
        for key, (label, hint) in RATES.items():
            value = field(key, number(key, float))
            st.number_input(label, 0.0, value=None, step=1.0, format="%g", help=hint, width=160, **value)
    with row():
        layout = str(values["layout"]).upper() if "layout" in values else None
        layouts = list(dict.fromkeys(["NHWC", "NCHW", *filter(None, [layout])]))
        hint = define("layout")
        st.selectbox(
            "Layout", layouts, None, placeholder="the model's", help=hint, width=160, **field("layout", layout)
        )
        hint, rank = "The most axes that a tensor may have.", field("max_rank", number("max_rank", int))
        st.number_input("Highest rank", 0, value=None, placeholder="any", help=hint, width=160, **rank)
        size_field("Memory", f"memory of {name}", number("memory_bytes", int), partial(write, "memory_bytes"), MEMORY)
        listed = values.get("dtypes", [])
        dtypes = list(dict.fromkeys(map(str, listed if isinstance(listed, list) else [listed])))
        options = list(dict.fromkeys([*DTYPES, *dtypes]))
        st.multiselect("Data types", options, placeholder="any", **field("dtypes", dtypes))

    runs = [type for type, limits in operations_of(draft.text).items() if limits is not False]
    earlier = operations_of(draft.applied)
    in_model = sorted({node.type for node in space.plan.candidates.units.source.nodes()})
    st.multiselect(
        "Operations that it runs",
        list(dict.fromkeys([*in_model, *earlier, *sorted(operator_names())])),
        accept_new_options=True,
        help=f"The open model's types come first. {define('fallback')}",
        **bound("chip operations", runs, lambda types: draft.write(with_operations(draft.text, types, earlier)), name),
    )
    if limits := other_limits(draft.text, FIELDS):
        say("Its other limits, which you can edit in the TOML tab", "quiet")
        st.code(limits, None, wrap_lines=True, height=170 if limits.count("\n") > 6 else "content")
    if error:
        say(error, "error")
