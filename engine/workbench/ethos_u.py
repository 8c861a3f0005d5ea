"""The controls of an Ethos-U: which one the board has, and Vela's settings for it."""

from dataclasses import replace
from typing import Any

from engine.backends import DEFAULT
from engine.backends.ethos_u import ACCELERATORS, EthosU, ethos_among
from engine.backends.ethos_u.ini import SECTIONS, sections
from engine.common.text import decode_text
from engine.workbench.building import backend_named
from engine.workbench.chips import chip_of
from engine.workbench.setup import Setup
from engine.workbench.workspace import Workspace


def chosen_name(setup: Setup) -> str | None:
    return next((name for name in setup.backends if name in ACCELERATORS), None)


def chosen_chip(space: Workspace) -> EthosU | None:
    name = chosen_name(space.setup)
    return ethos_among([backend_named(name, space.setup, space.built.times)]) if name else None


def choose_chip(space: Workspace, name: str | None) -> None:
    """A board has the NPU and a CPU, so other accelerators are switched off."""
    cpus = [backend.name for backend in space.plan.options.backends if backend.is_cpu] or [DEFAULT]
    space.choose_backends([name, *cpus] if name else cpus)


def change_settings(space: Workspace, chip: EthosU, what: str, **settings: Any) -> None:
    written = chip_of(replace(chip, **settings))
    assert written, "an Ethos-U is among the kinds of chip"
    space.edit(what, space.setup.with_chip(chip.name, written))


def use_config(space: Workspace, chip: EthosU, data: bytes | None) -> None:
    """Takes the user's .ini file with its first sections, or with None returns to Vela's own."""
    text = None if data is None else decode_text(data)
    first = {setting: None if text is None else next(iter(sections(text, setting)), None) for setting in SECTIONS}
    change_settings(space, chip, "change Vela's .ini file", config=text, **first)
