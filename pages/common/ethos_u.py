"""The views of a plan for an Ethos-U: Vela's settings on the Backends page, and its memory on the Memory page."""

from functools import partial
from typing import Any

import streamlit as st

from engine.analysis.tradeoffs import tradeoffs
from engine.backends.ethos_u import STRATEGIES, EthosU
from engine.backends.ethos_u.ini import SECTIONS
from engine.views.panels.memory_panels import tradeoffs_sheet
from engine.views.panels.vela_panels import arena_charts, vela_sheet
from engine.views.viewer.scene import Column, Slot
from engine.workbench.ethos_u import change_settings, chosen_chip, use_config
from engine.workbench.workspace import Workspace
from pages.common.frame import answer, pending
from pages.common.linked import below, linked
from pages.common.session import reported
from pages.common.widgets import bound, download, row, say, uploader


def board(space: Workspace) -> None:
    chip, plan = chosen_chip(space), space.plan
    if chip is None:
        say("Choose an Ethos-U in the sidebar. Arm's compiler, Vela, then places and times a TFLite model.", "notice")
        return
    _settings(space, chip)
    if (report := plan.vela) and (file := plan.model.file):
        with row():
            download("Vela's file for the board", lambda: report.compiled, f"{plan.model.name}_vela.tflite")
            download("The model before Vela", lambda: file, f"{plan.model.name}.tflite")
    if plan.fixed_memory:
        linked(space, "vela", lambda: [Column([Slot([vela_sheet(plan)])])], below(290), stepping=False)


def _settings(space: Workspace, chip: EthosU) -> None:
    def setting(name: str, **more: Any) -> dict[str, Any]:
        def apply(value: Any) -> None:
            change_settings(space, chip, f"change Vela's {name.replace('_', ' ')}", **{name: value})

        return bound(f"vela {name}", getattr(chip, name), apply, **more)

    report = space.plan.vela
    with row():
        for name, label in zip(SECTIONS, ("System configuration", "Memory mode"), strict=True):
            choices, default = chip.choices(name), getattr(report, name, "Vela's default")
            st.selectbox(label, choices, None, placeholder=default, width=250, **setting(name, labels=choices))
        st.selectbox("Optimise for", STRATEGIES, width=150, **setting("optimise"))
        hint = "The SRAM that Vela may use, in bytes. It is Vela's --arena-cache-size."
        st.number_input("SRAM to use", 0, None, None, 1024, help=hint, width=150, **setting("arena_cache_size"))
        with st.popover("Your configuration" if chip.config else "Configuration file"):
            uploader("Your board's .ini file", "vela config", lambda files: use_config(space, chip, *files.values()))
            if chip.config:
                st.button("Use Vela's own", on_click=reported(partial(use_config, space, chip, None)))


def fixed_memory(space: Workspace) -> None:
    plan = space.plan
    sheets, points = [vela_sheet(plan)], None
    if plan.vela:
        points = answer(space.analysis("tradeoffs", "Asking Vela again", lambda progress: tradeoffs(plan, progress)))
        sheets.insert(0, tradeoffs_sheet(points, "Vela optimises either for performance or for size."))
    slots = [*(Slot([chart], 1.4) for chart in arena_charts(plan)), Slot(sheets)]
    linked(space, ("fixed memory", pending(points)), lambda: [Column(slots)], stepping=False)
