"""Whether a TFLite model fits a microcontroller, and the search for a copy that does."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from engine.backends.micro.backend import core_among
from engine.backends.micro.boards import KIB, Board
from engine.common.glossary import define
from engine.common.quantities import size
from engine.errors import OptionError
from engine.fitting.fit import Fit, fit
from engine.views.panels import fit_panels as panels
from engine.workbench.workspace import Workspace
from pages.common.frame import answer, page
from pages.common.widgets import download, explain, figure, kept, row, say, say_all, size_field

MOST_KIB = 1 << 20
BEST = -1  # in place of the number of a copy
CHOOSE_A_BOARD = "Choose a core or a board in the sidebar for its own figures."
NOT_TFLITE = (
    "TFLite Micro runs only .tflite files. Open one, or the int8 MobileNet example. "
    "For this model, the Memory page shows what its tensors alone need."
)


def limits(space: Workspace, board: Board) -> Board:
    """The sidebar's board, with any sizes that were typed here."""

    def field(label: str, key: str, hint: str, own: int | None) -> int | None:
        kib = space.get(key, 0.0)
        nbytes = round(kib * KIB) if 0 < kib <= MOST_KIB else None
        size_field(label, key, nbytes, partial(keep, label, key), hint, empty=size(own) if own else "No limit")
        return nbytes or own

    def keep(label: str, key: str, nbytes: int | None) -> None:
        if nbytes is not None and not 0 < nbytes <= MOST_KIB * KIB:
            raise OptionError(f"{label} takes a size from 1 byte to 1 GiB. Leave it empty for no limit.")
        space.put(key, None if nbytes is None else nbytes / KIB)

    ram = field("RAM", "fit ram", "What is left for the arena. Your stack and your other data need RAM too.", board.ram)
    flash = field("Flash", "fit flash", "What is left for the model, and for a chosen core's runtime.", board.flash)
    return replace(board, ram=ram, flash=flash)


def offer(result: Fit, accept: Callable[[], None]) -> None:
    say("A copy with these changes would have every kernel and shape that TFLite Micro needs", "heading")
    say_all(f"{change.summary} {change.caller}" for change in result.offers)
    st.button("Make these changes", "fit accept", type="primary", on_click=accept)


def show(space: Workspace, result: Fit, accept: Callable[[], None]) -> None:
    name = space.plan.model.name
    with row("center"):
        say(result.summary, "good" if result.fits else "error")
        if result.rewrites:
            download("Download the model", lambda: result.data, f"{name}-fitted.tflite", type="primary")
        if not result.failure:
            download("Download the header", lambda: result.header(name), f"{name}.h")
    if result.offers:
        offer(result, accept)
    figure(panels.arena_figure(result), "fit arena")
    overhead = result.flash_bytes - result.weight_bytes
    flash = (
        f"Flash: {result.flash_bytes:,} bytes, of which {result.weight_bytes:,} are weights and {overhead:,} are not."
    )
    code = f"The runtime and its kernels take {result.code_bytes:,} more." if result.code_bytes else CHOOSE_A_BOARD
    say(f"{flash} {code} {result.timing}")
    words, picture = st.columns(2) if len(result.curve) > 1 else (st.container(), None)
    with words:
        if result.rewrites:
            say("What was changed", "heading")
            say_all(f"{change.summary} {change.caller}" for change in result.rewrites)
            say(f"{result.cost} {result.comparison}")
        say_all([result.floor], "notice")
    if picture:
        with picture:
            labels = {BEST: "The search's choice", **dict(enumerate(panels.copy_labels(result)))}
            label = f"Copy, with its least time on a {result.priced_on}"
            st.selectbox(label, labels, format_func=labels.__getitem__, **kept("fit copy", BEST, among=labels))
            figure(panels.curve_figure(result), "fit curve", lambda number: space.put("fit copy", int(number)))
    drawn = panels.head_figures(result)
    for number, column in enumerate(st.columns(len(drawn))):
        with column:
            figure(drawn[number], f"fit head {number}")
    say_all([result.basis, f"Operators: {', '.join(result.operators)}.", *result.remarks], "quiet")


def ask(space: Workspace, request: str, mend: bool = False) -> None:
    space.put("fit request", request, per_model=True)
    space.put("fit copy", None)
    if mend:
        space.put("fit mend", True, per_model=True)


def fitting(space: Workspace, file: bytes) -> None:
    core, compilation = core_among(space.plan.options.backends), space.plan.compilation
    target: dict[str, Any] = {}
    if core:
        target = {"cpu": core.target.cpu, "kernels": core.target.kernels, "board": core.board.name or None}
    if core and compilation:
        file = compilation.compiled  # the file that goes on the board
    with row():
        board = limits(space, replace(core.board, mhz=core.mhz) if core else Board())
        with st.popover("Settings"):
            extra = st.slider("Most extra arithmetic, %", 0, 100, width=260, **kept("fit extra", 15, among=range(101)))
            hint = "Removes the conversions from and to float. Your code must then quantise the inputs itself."
            integer_io = st.toggle("Integer inputs and outputs", help=hint, **kept("fit integers", False))
            strip = st.toggle("Strip names, to save flash", **kept("fit strip", False))
        # A search is shown only while the model and the choices are those that it was asked for with.
        choices = (board.ram, board.flash, extra, integer_io, strip, *target.values())
        request = repr((space.plan.model.digest[:12], len(file), *choices))
        label = "Make it fit" if board.ram or board.flash else "Find the smallest"
        # It is never disabled and has no callback, because a click may arrive together with a size that was just typed.
        if st.button(label, "fit search", help=define("tile")):
            ask(space, request)
        asked = space.get("fit request", "") == request
        explain("arena", "head", "tail", "tile")

    verdict = answer(space.analysis("Trying the model", lambda _: fit(file, **target)))
    if isinstance(verdict, str):
        say(verdict, "notice")
        return
    result = replace(verdict, board=board)
    if asked:
        options = {"max_extra_compute": extra / 100, "integer_io": integer_io, "strip": strip, "search": True}
        options["mend"] = space.get("fit mend", False)
        job = space.analysis(
            "Searching", lambda progress: fit(file, board.ram, board.flash, progress=progress, **target, **options)
        )
        searched, number = answer(job), space.get("fit copy", BEST)
        if isinstance(found := searched, Fit) and number in range(len(found.curve)):
            result = replace(found, board=board)  # shown until the chosen copy is built
            job = space.analysis("Building the copy", lambda _: found.choose(number))
            searched = answer(job)
        if isinstance(searched, Fit):
            result = replace(searched, board=board)
        elif job.finished() and not job.cancelled:
            say(searched, "error")
    show(space, result, partial(ask, space, request, mend=True))


with page("Fit") as space:
    if space.source.tflite is None:
        say(NOT_TFLITE, "notice")
    else:
        fitting(space, space.source.tflite)
