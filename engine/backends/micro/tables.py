"""Reads the figures of each kernel library, which `figures/README.md` describes."""

import csv
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from engine.backends.micro.targets import REFERENCE

FOLDER = Path(__file__).with_name("figures")


class KernelFigures(NamedTuple):
    """Of one operator's kernel on a 32-bit core. Sizes are in bytes."""

    options: int
    alignment: int  # of the options
    record: int
    views: list[str]  # the operands that it looks at while it is prepared
    types: list[str]  # of the data that it takes; none if any will do
    code: int
    checked: bool  # on firmware


# For an operator that is in no table. It is at least what any kernel but an LSTM's needs.
UNKNOWN = KernelFigures(64, 4, 128, ["all", "all"], [], 8000, checked=False)


def rows_of(name: str) -> list[dict[str, str]]:
    with (FOLDER / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def kernel_table(library: str) -> Mapping[str, KernelFigures]:
    """By operator. A library has the reference kernel for each operator that it does not list."""
    table = {} if library == REFERENCE else dict(kernel_table(REFERENCE))
    for row in rows_of(library):
        options, alignment, record, code = (int(row[name]) for name in ("options", "alignment", "record", "code"))
        views, types = row["views"].split(), row["types"].split()
        table[row["operator"]] = KernelFigures(options, alignment, record, views, types, code, row["checked"] == "yes")
    return table


def figures_of(type: str, library: str) -> KernelFigures:
    return kernel_table(library).get(type, UNKNOWN)
