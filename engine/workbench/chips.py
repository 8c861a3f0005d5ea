"""Backends as text, so that a set-up can hold them. A new kind of backend with settings is one entry in `KINDS`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from engine.backends import Backend
from engine.backends.choose import REAL
from engine.backends.described import SHIPPED, DescribedBackend, parse_description
from engine.backends.ethos_u import ACCELERATORS, EthosU, stored_chip
from engine.backends.opencl import open_backend
from engine.common.schema import parse_json
from engine.errors import BackendError


class Chip(Struct, frozen=True):
    """What a person typed or chose for one backend. It takes the place of any built-in backend of its name."""

    kind: str
    text: str


class ChipKind(NamedTuple):
    read: Callable[[str], Backend]  # the text may come from anyone's link, so it must never name a file
    write: Callable[[Backend], str | None]  # None for a backend of another kind, or one that its name defines


def _ethos_u(text: str) -> EthosU:
    return stored_chip(parse_json(text))


def _ethos_u_text(chip: Backend) -> str | None:
    return json.dumps(asdict(chip)) if isinstance(chip, EthosU) else None


DESCRIPTION, DEVICE, ETHOS_U = "description", "opencl device", "ethos-u"
KINDS = {
    DESCRIPTION: ChipKind(
        parse_description, lambda chip: chip.to_toml() if isinstance(chip, DescribedBackend) else None
    ),
    DEVICE: ChipKind(open_backend, lambda _: None),
    ETHOS_U: ChipKind(_ethos_u, _ethos_u_text),
}


@lru_cache(maxsize=256)
def backend_of(chip: Chip) -> Backend:
    if chip.kind not in KINDS:
        raise BackendError(f"This Glassrun has no backends of the kind {chip.kind!r}. Upgrade it.")
    return KINDS[chip.kind].read(chip.text)


def is_own(name: str) -> bool:
    """Whether a chip of this name is a person's own, and not their settings for a built-in backend."""
    return name not in (*SHIPPED, *ACCELERATORS, *REAL)


def chip_of(backend: Backend) -> Chip | None:
    for name, kind in KINDS.items():
        text = kind.write(backend)
        if text is not None:
            return Chip(name, text)
    return None
