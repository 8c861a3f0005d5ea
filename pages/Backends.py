"""This machine's backends, and the described chips: what they support and cost."""

import streamlit as st

from engine.backends.described import SHIPPED
from engine.backends.ethos_u import ACCELERATORS
from engine.backends.micro.backend import is_micro
from engine.views.panels.devices import device_lines
from engine.workbench.controls import use_device
from engine.workbench.ethos_u import chosen_name
from engine.workbench.workspace import Workspace
from pages.common.chips import chip_editor
from pages.common.ethos_u import board
from pages.common.frame import page
from pages.common.sidebar import offered_backends
from pages.common.widgets import explain, row, say, view_choice


def described(space: Workspace) -> None:
    chip_editor(space, bar)


def machine(space: Workspace) -> None:
    for backend in offered_backends():
        if backend.name not in (*SHIPPED, *ACCELERATORS) and not is_micro(backend.name):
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


VIEWS = {"Arm Ethos-U": board, "Described chips": described, "This machine": machine}

with page("Backends") as space:
    with (bar := row()):
        view = view_choice(list(VIEWS), "backends view", None if chosen_name(space.setup) else "Described chips")
        explain("backend", "described backend", "host")
    VIEWS[view](space)
