"""The places where a model can run, as the sidebar offers them. A new board is one more `RunTarget` in `targets`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engine.backends import DEFAULT
from engine.backends.choose import REAL, Availability
from engine.backends.described import EXAMPLES
from engine.backends.ethos_u import ACCELERATORS
from engine.backends.micro.backend import MicroCore, is_micro
from engine.backends.micro.boards import BOARDS
from engine.backends.micro.targets import CORES, ESP_NN, LIBRARY_TITLES
from engine.reasons.wording import listed
from engine.workbench.chips import is_own
from engine.workbench.ethos_u import choose_chip, chosen_name
from engine.workbench.setup import Setup
from engine.workbench.workspace import Workspace


@dataclass(frozen=True)
class RunTarget:
    title: str
    backends: tuple[str, ...]
    about: str  # where its times come from


def targets(space: Workspace, offered: Sequence[Availability]) -> Iterator[RunTarget]:
    usable = {backend.name for backend in offered if backend.usable}
    yield RunTarget(
        "This computer",
        tuple(name for name in REAL if name in usable),
        "The only place where Glassrun can measure times.",
    )
    if imported := tuple(space.built.times.backends):
        yield RunTarget("The device of your times", imported, "Its times are those of the table that you imported.")
    for name in filter(is_own, space.chips):
        yield RunTarget(f"Your chip {name}", (DEFAULT, name), "Its times follow from your description.")
    yield RunTarget(
        "LiteRT's GPU delegate", (DEFAULT, "litert-gpu"), "What it accepts is real, and its speeds are placeholders."
    )
    for name in EXAMPLES:
        yield RunTarget(
            f"A fictional {name.upper()}", (DEFAULT, name), "No such chip exists. Edit it on the Backends page."
        )
    for name, core in CORES.items():
        title = "ESP32-S3" if core.library == ESP_NN else f"Arm {name.title().replace('plus', '+')}"
        yield RunTarget(title, (name,), f"TFLite Micro with {LIBRARY_TITLES[core.library]}, at {core.mhz} MHz.")
    for key, board in BOARDS.items():
        yield RunTarget(board.name, (key,), f"TFLite Micro on its {board.cpu} at {board.mhz} MHz, within its memories.")
    for name in ACCELERATORS:
        if name in usable:
            title = f"Arm {name.title()}"
            yield RunTarget(title, (name, DEFAULT), "Arm's compiler, Vela, places and times a TFLite model.")


def chosen_target(setup: Setup, among: Sequence[RunTarget]) -> RunTarget | None:
    """None for any other mix of backends. An Ethos-U's core, and a core's settings, do not change the target."""
    names, core = {*setup.backends}, chosen_core(setup)
    if core:
        ethos_u = chosen_name(setup)
        names = names - {core.name} | ({DEFAULT} if ethos_u else {core.chip})
    return next((target for target in among if {*target.backends} == names), None)


def chosen_core(setup: Setup) -> MicroCore | None:
    return next((MicroCore(name) for name in setup.backends if is_micro(name) and name not in setup.chips), None)


def choose_core(space: Workspace, name: str | None) -> None:
    """The board's CPU, which keeps any Ethos-U beside it."""
    backends = [*filter(None, [chosen_name(space.setup)]), name or DEFAULT]
    space.edit(f"run on {listed(backends)}", space.setup.with_backends(backends))


def choose_target(space: Workspace, target: RunTarget) -> None:
    if target.backends[0] in ACCELERATORS:
        choose_chip(space, target.backends[0])
    else:
        space.edit(f"run on {listed(target.backends)}", space.setup.with_backends(target.backends).replace(parked=()))
