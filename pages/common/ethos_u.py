"""An Ethos-U's part of the Backends page: Vela's settings, and what it made of the model."""

from functools import partial
from typing import Any

import streamlit as st

from engine.backends.ethos_u import STRATEGIES, EthosU
from engine.backends.ethos_u.ini import SECTIONS
from engine.views.panels.compiler_panels import compiler_sheets
from engine.views.viewer.scene import Column, Slot
from engine.workbench.ethos_u import change_settings, chosen_chip, use_config
from engine.workbench.workspace import Workspace
from pages.common.linked import below, linked
from pages.common.session import reported
from pages.common.widgets import bound, download, row, say, size_field, uploader


def board(space: Workspace) -> None:
    chip, plan = chosen_chip(space), space.plan
    if chip is None:
        say("Choose an Ethos-U in the sidebar. Arm's compiler, Vela, then places and times a TFLite model.", "notice")
        return
    _settings(space, chip)
    if plan.compilation and plan.compilation.memory.shortfall:
        say(plan.compilation.memory.shortfall, "error")
    if (report := plan.compilation) and (file := plan.model.file):
        with row():
            download("Vela's file for the board", lambda: report.compiled, f"{plan.model.name}_vela.tflite")
            download("The model before Vela", lambda: file, f"{plan.model.name}.tflite")
    if sheets := compiler_sheets(plan):
        linked(space, lambda: [Column([Slot(sheets)])], below(290), stepping=False)


def _settings(space: Workspace, chip: EthosU) -> None:
    def change(name: str, value: Any) -> None:
        change_settings(space, chip, f"change Vela's {name.replace('_', ' ')}", **{name: value})

    def setting(name: str, **more: Any) -> dict[str, Any]:
        return bound(f"vela {name}", getattr(chip, name), partial(change, name), **more)

    offered = {"system_config": chip.choices("system_config"), "memory_mode": chip.usable_modes()}
    with row():
        for name, label in zip(SECTIONS, ("System configuration", "Memory mode"), strict=True):
            choices, default = offered[name], chip.in_effect(name)
            st.selectbox(label, choices, None, placeholder=default, width=250, **setting(name, labels=choices))
        st.selectbox("Optimise for", STRATEGIES, width=150, **setting("optimise"))
        hint = "The SRAM that Vela may use. It is Vela's --arena-cache-size."
        limit = partial(change, "arena_cache_size")
        size_field("SRAM to use", "vela sram", chip.arena_cache_size, limit, hint, empty="Vela's default")
        with st.popover("More"):
            hint = "Vela takes the zero points of signed weights as 0. The outputs change if they are not."
            st.toggle("Force symmetric weights", help=hint, **setting("force_symmetric_int_weights"))
            alignments = [16, 32, 64, 128, 256]
            st.selectbox("CPU tensor alignment", alignments, None, placeholder="16", **setting("cpu_tensor_alignment"))
        with st.popover("Your configuration" if chip.config else "Configuration file"):
            uploader("Your board's .ini file", "vela config", lambda files: use_config(space, chip, *files.values()))
            if chip.config:
                st.button("Use Vela's own", on_click=reported(partial(use_config, space, chip, None)))
