"""The controls of an Ethos-U: which one the board has, and Vela's settings for it."""

from dataclasses import replace
from typing import Any

from engine.backends import DEFAULT
from engine.backends.ethos_u import ACCELERATORS, EthosU, ethos_among
from engine.backends.ethos_u.ini import SECTIONS, sections
from engine.common.text import decode_text
from engine.workbench.building import backend_named
from engine.workbench.chips import backend_of, chip_of
from engine.workbench.setup import Setup
from engine.workbench.workspace import Workspace


def chosen_name(setup: Setup) -> str | None:
    return next((name for name in setup.backends if name in ACCELERATORS), None)


def chosen_chip(space: Workspace) -> EthosU | None:
    name = chosen_name(space.setup)
    return ethos_among([backend_named(name, space.setup, space.built.times)]) if name else None


def choose_chip(space: Workspace, name: str | None) -> None:
    """A board has the NPU and a CPU, so other accelerators are switched off until the Ethos-U is cleared."""
    setup = space.setup
    others = [other for other in setup.backends if other not in ACCELERATORS]
    if name is None:
        cleared = setup.with_backends([*others, *setup.parked] or [DEFAULT]).replace(parked=())
        return space.edit(f"switch {chosen_name(setup)} off", cleared)
    cpus = [backend.name for backend in space.plan.options.backends if backend.is_cpu] or [DEFAULT]
    parked = [other for other in others if other not in cpus]
    chosen, notices = _on_the_same_board(setup, name)
    if parked and setup.chose_backends:
        notices.append(f"A board has only an NPU and a CPU. Switch the Ethos-U off to get {' and '.join(parked)} back.")
    chosen = chosen.with_backends([name, *cpus]).replace(parked=tuple(dict.fromkeys([*setup.parked, *parked])))
    return space.edit(f"switch {name} on", chosen, notice=" ".join(notices) or None)


def _on_the_same_board(setup: Setup, name: str) -> tuple[Setup, list[str]]:
    """Another size of NPU takes over the settings of the present one, or else of the last. It also gives notices."""
    edited = [other for other in setup.chips if other in ACCELERATORS]
    last = chosen_name(setup) or next(reversed(edited), "")
    board = ethos_among([backend_of(setup.chips[last])]) if last in edited else None
    setup = setup.replace(chips={other: chip for other, chip in setup.chips.items() if other not in edited})
    if board is None:
        return setup, []
    notices = []
    is_same_family = last.rpartition("-")[0] == name.rpartition("-")[0]
    if board.config is None and not is_same_family and (board.system_config or board.memory_mode):
        board = replace(board, system_config=None, memory_mode=None)
        notices.append(f"The system configuration and memory mode were for {last}, so {name} has Vela's defaults.")
    return _with_settings(setup, replace(board, name=name)), notices


def _with_settings(setup: Setup, chip: EthosU) -> Setup:
    written = chip_of(chip)
    assert written, "an Ethos-U is among the kinds of chip"
    return setup.with_chip(chip.name, written)


def change_settings(space: Workspace, chip: EthosU, what: str, **settings: Any) -> None:
    """If the board then lacks the memories for the memory mode, the mode changes too, with a notice."""
    asked = replace(chip, **settings)
    usable, notice = asked.with_usable_mode(), None
    if usable != asked:
        lacking = f"{asked.in_effect('system_config')} lacks the memories for {asked.in_effect('memory_mode')}"
        notice = f"{lacking}, so the memory mode is {usable.memory_mode}."
    space.edit(what, _with_settings(space.setup, usable), notice=notice)


def use_config(space: Workspace, chip: EthosU, data: bytes | None) -> None:
    """Takes the user's .ini file with its first sections, or with None returns to Vela's own."""
    text = None if data is None else decode_text(data)
    first = {setting: None if text is None else next(iter(sections(text, setting)), None) for setting in SECTIONS}
    change_settings(space, chip, "change Vela's .ini file", config=text, **first)
