"""Backends by name. Each is imported on first use, so a missing driver costs nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from engine.backends.base import DEFAULT, Backend
from engine.errors import BackendError, OptionError

BackendChoice = str | Path | Backend  # a name, a description's file, or the backend itself

REAL = (DEFAULT, "opencl")
# An operation that no chosen backend can run goes to the first of these that can.
FALLBACKS = (DEFAULT, "reference", "fake")


@dataclass(frozen=True)
class Availability:
    name: str
    usable: bool
    detail: str  # what it is, or why it cannot be used and what to do about it
    lacks_driver: str | None = None  # the reason without its remedy, if installing a driver is that remedy
    fallback: bool = False  # it cannot be chosen: it takes only what the chosen backends refuse


def resolve(choice: BackendChoice, imported: Mapping[str, Backend] | None = None) -> Backend:
    """`imported` holds the backends that are known only from a table of times."""
    if isinstance(choice, Backend):
        return choice
    name = str(choice)
    if name in FALLBACKS:
        return _host_backend(name)
    if name == "opencl":
        from engine.backends.opencl import open_backend

        return open_backend()
    if imported and name in imported:
        return imported[name]

    from engine.backends.described import SHIPPED, read_description
    from engine.backends.ethos_u import EthosU
    from engine.backends.micro.backend import MicroCore, is_micro

    if name.lower().startswith("ethos") and not name.lower().endswith(".toml"):
        return EthosU(name.lower())
    if is_micro(name.lower()) or (name.lower().startswith("cortex") and not name.lower().endswith(".toml")):
        return MicroCore(name.lower())
    if name in SHIPPED:
        return read_description(SHIPPED[name])
    if isinstance(choice, Path) or name.lower().endswith(".toml"):
        return read_description(Path(name))
    known = ", ".join([*REAL, "cortex-m4, ethos-u55-128 and their like", *SHIPPED, *(imported or ())])
    raise OptionError(f"There is no backend {name!r}. Choose from {known}, or give a description's .toml file.")


def resolve_all(
    choices: Iterable[BackendChoice] | str | None, imported: Mapping[str, Backend] | None = None
) -> tuple[Backend, ...]:
    """The chosen backends, each once. None chooses every real backend that this machine can use."""
    if choices is None:
        choices = [name for name in REAL if _availability(name).usable]
    elif isinstance(choices, str):
        choices = [name.strip() for name in choices.split(",") if name.strip()]
    backends: dict[str, Backend] = {}
    for backend in (resolve(choice, imported) for choice in dict.fromkeys(choices)):
        if backends.setdefault(backend.name, backend) is not backend:
            raise OptionError(f"Two backends are called {backend.name!r}. Rename one of them.")
    if not backends:
        raise OptionError(f"No backend was chosen. Name at least one, such as {DEFAULT}.")
    return tuple(backends.values())


def with_host_backends(backends: Iterable[Backend]) -> list[Backend]:
    """These backends plus numpy and reference, which run what they refuse. A plan may need the times of all."""
    return list(dict.fromkeys([resolve(DEFAULT), *backends, resolve("reference")]))


def availability() -> list[Availability]:
    """Every backend that has a name here, and whether it can be used."""
    from engine.backends.described import EXAMPLES
    from engine.backends.micro.boards import BOARDS
    from engine.backends.micro.targets import CORES

    fallbacks = {
        "reference": "onnx.reference, for the ONNX operators that no other backend runs",
        "fake": "holds the operations that nobody runs, until a function is registered for them",
    }
    return [
        *map(_availability, REAL),
        *(Availability(name, True, detail, fallback=True) for name, detail in fallbacks.items()),
        *(Availability(name, True, f"a core under TFLite Micro, at {core.mhz} MHz") for name, core in CORES.items()),
        *(Availability(key, True, f"a board with a {board.cpu} at {board.mhz} MHz") for key, board in BOARDS.items()),
        *_ethos_u_availability(),
        Availability("litert-gpu", True, "a description of LiteRT's GPU delegate: its rates are placeholders"),
        *(Availability(name, True, "a fictional chip: its times are described, not measured") for name in EXAMPLES),
    ]


def _ethos_u_availability() -> list[Availability]:
    from engine.backends.ethos_u import ACCELERATORS
    from engine.backends.ethos_u.ini import vela_version

    try:
        vela_version()
    except BackendError as error:
        return [Availability("ethos-u", False, str(error))]
    return [Availability(name, True, "Arm's NPU: its placement, times and memory are Vela's") for name in ACCELERATORS]


def _availability(name: str) -> Availability:
    from engine.backends.opencl.remedies import NoDevice

    try:
        return Availability(name, True, resolve(name).identity)
    except NoDevice as error:
        return Availability(name, False, str(error), error.reason)
    except BackendError as error:
        return Availability(name, False, str(error))


@cache
def _host_backend(name: str) -> Backend:
    from engine.backends.fake import FakeBackend
    from engine.backends.numpy import NumpyBackend
    from engine.backends.reference import ReferenceBackend

    kinds: dict[str, type[Backend]] = {DEFAULT: NumpyBackend, "reference": ReferenceBackend, "fake": FakeBackend}
    return kinds[name]()
