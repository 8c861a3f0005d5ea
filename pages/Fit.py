"""Whether a TFLite model fits a microcontroller, and the search for a copy that does."""

from dataclasses import replace
from functools import partial

import streamlit as st

from engine.backends.micro.boards import BOARDS, KIB, Board
from engine.common.glossary import define
from engine.errors import OptionError
from engine.fitting.fit import Fit, fit
from engine.views.panels import fit_panels as panels
from engine.workbench.workspace import Workspace
from pages.common.frame import answer, page
from pages.common.widgets import bound, download, explain, figure, kept, row, say, say_all, size_field

MOST_KIB = 1 << 20
NOT_TFLITE = (
    "TFLite Micro runs only .tflite files. Open one, or the int8 MobileNet example. "
    "For this model, the Memory page shows what its tensors alone need."
)


def chosen_board(space: Workspace) -> Board:
    def pick(name: str | None) -> None:
        if name:
            space.put("fit ram", (BOARDS[name].ram or 0) // KIB)
            space.put("fit flash", (BOARDS[name].flash or 0) // KIB)

    def field(label: str, key: str, hint: str) -> int | None:
        kib = space.get(key, 0.0)
        nbytes = round(kib * KIB) if 0 < kib <= MOST_KIB else None
        size_field(label, key, nbytes, partial(keep, label, key), hint)
        return nbytes

    def keep(label: str, key: str, nbytes: int | None) -> None:
        if nbytes is not None and not 0 < nbytes <= MOST_KIB * KIB:
            raise OptionError(f"{label} takes a size from 1 byte to 1 GiB. Leave it empty for no limit.")
        space.put(key, None if nbytes is None else nbytes / KIB)

    place = st.container(width=240)
    ram = field("RAM", "fit ram", "What is left for the arena. Your stack and your other data need RAM too.")
    flash = field("Flash", "fit flash", "What is left for the model. The runtime and your code need flash too.")
    name = next((name for name, board in BOARDS.items() if (board.ram, board.flash) == (ram, flash)), None)
    place.selectbox("Board", list(BOARDS), None, placeholder="Choose a board", **bound("fit board", name, pick))
    return Board(ram, flash)


def show(result: Fit, name: str) -> None:
    with row("center"):
        say(result.summary, "good" if result.fits else "error")
        if result.rewrites:
            download("Download the model", lambda: result.data, f"{name}-fitted.tflite", type="primary")
        if not result.failure:
            download("Download the header", lambda: result.header(name), f"{name}.h")
    figure(panels.arena_figure(result), "fit arena")
    overhead = result.flash_bytes - result.weight_bytes
    say(f"Flash: {result.flash_bytes:,} bytes, of which {result.weight_bytes:,} are weights and {overhead:,} are not.")
    if result.rewrites:
        words, picture = st.columns(2) if result.curve else (st.container(), None)
        with words:
            say(f"What was changed, for {result.extra_compute:.1%} more arithmetic", "heading")
            say_all(f"{change.summary} {change.caller}" for change in result.rewrites)
            say(str(result.comparison))
            say_all([result.floor], "notice")
        if picture:
            with picture:
                figure(panels.curve_figure(result), "fit curve")
    else:
        say_all([result.floor], "notice")
    drawn = panels.head_figures(result)
    for number, column in enumerate(st.columns(len(drawn))):
        with column:
            figure(drawn[number], f"fit head {number}")
    say_all([result.basis, f"Operators: {', '.join(result.operators)}.", *result.remarks], "quiet")


def fitting(space: Workspace, file: bytes) -> None:
    with row():
        board = chosen_board(space)
        with st.popover("Settings"):
            extra = st.slider("Most extra arithmetic, %", 0, 100, width=260, **kept("fit extra", 15, among=range(101)))
            hint = "Removes the conversions from and to float. Your code must then quantise the inputs itself."
            integer_io = st.toggle("Integer inputs and outputs", help=hint, **kept("fit integers", False))
            strip = st.toggle("Strip names, to save flash", **kept("fit strip", False))
        # A search is shown only while the model and the choices are those that it was asked for with.
        request = repr((space.plan.model.digest[:12], len(file), board.ram, board.flash, extra, integer_io, strip))
        label = "Find the smallest" if board == Board() else "Make it fit"
        # It is never disabled and has no callback, because a click may arrive together with a size that was just typed.
        if st.button(label, "fit search", help=define("tile")):
            space.put("fit request", request, per_model=True)
        asked = space.get("fit request", "") == request
        explain("arena", "head", "tail", "tile")

    verdict = answer(space.analysis("Trying the model", lambda _: fit(file)))
    if isinstance(verdict, str):
        say(verdict, "notice")
        return
    result = replace(verdict, board=board)
    if asked:
        choices = {"max_extra_compute": extra / 100, "integer_io": integer_io, "strip": strip, "search": True}
        job = space.analysis(
            "Searching", lambda progress: fit(file, board.ram, board.flash, progress=progress, **choices)
        )
        if isinstance(searched := answer(job), Fit):
            result = searched
        elif job.finished() and not job.cancelled:
            say(searched, "error")
    show(result, space.plan.model.name)


with page("Fit") as space:
    if space.source.tflite is None:
        say(NOT_TFLITE, "notice")
    else:
        fitting(space, space.source.tflite)
