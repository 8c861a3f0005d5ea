"""One record of an ExecTime table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median, quantiles
from typing import Any, NamedTuple

from engine.errors import OptionError
from engine.timing.time import Source

PERMUTE_TO = "Permute to "
MAX_SIZE = 1 << 62
MAX_US = 1e18


class SeriesKey(NamedTuple):
    backend: str
    operation: str
    quantized: bool


@dataclass(frozen=True)
class Record:
    """A Permute is stored under its source backend, as the operation `Permute to <destination>`."""

    backend: str
    operation: str
    size: int  # the bytes of all inputs, weights included, and all outputs
    us: float | None  # None for "not implemented"
    quantized: bool = False
    source: Source = Source.IMPORTED
    signature: str = ""  # the exact unit that was timed; empty if only its size is known
    spread_us: float = 0.0  # the interquartile range of the samples
    samples: int = 1
    # The part of a Permute's time that is not the copy, but what switching backends cost the model that was profiled.
    switch_us: float = 0.0
    device: str = field(default="", compare=False)  # where it was timed, if that is known
    origin: str = field(default="", compare=False)  # the type in the model's file, if that decides onert's name for it
    any_dtype: bool = field(default=False, compare=False)  # its table does not say whether it is quantised
    from_file: bool = field(default=False, compare=False)  # `ExecTime.load` read it

    def __post_init__(self) -> None:
        for name in ("backend", "operation"):
            if not isinstance(getattr(self, name), str) or not getattr(self, name):
                raise OptionError(f"{name} must be a name, not {getattr(self, name)!r}")
        _check_range("size", self.size, MAX_SIZE, whole=True)
        _check_range("samples", self.samples, MAX_SIZE, whole=True)
        _check_range("spread_us", self.spread_us, MAX_US)
        if self.us is not None:
            _check_range("us", self.us, MAX_US)
        _check_range("switch_us", self.switch_us, self.us or 0)
        if not isinstance(self.quantized, bool):
            raise OptionError(f"quantized must be true or false, not {self.quantized!r}")
        if not isinstance(self.signature, str):
            raise OptionError(f"signature must be text, not {self.signature!r}")

    def timed(self, samples_us: Sequence[float]) -> "Record":
        """A copy with the median and the spread of these samples."""
        first, _, third = quantiles(samples_us, method="inclusive") if len(samples_us) > 1 else (0, 0, 0)
        us, spread_us = round(median(samples_us), 3), round(third - first, 3)
        return replace(self, us=us, spread_us=spread_us, samples=len(samples_us))

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.backend, self.operation, self.quantized)

    @property
    def slot(self) -> str | int:
        """Its place in its series, where a later record replaces it."""
        return self.signature or self.size

    @property
    def destination(self) -> str | None:
        """The backend that a Permute copies to; None for any other operation."""
        return self.operation.removeprefix(PERMUTE_TO) if self.operation.startswith(PERMUTE_TO) else None


def _check_range(name: str, value: Any, limit: float, whole: bool = False) -> None:
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not is_number or not 0 <= value <= limit:
        number = "whole number" if whole else "number"
        raise OptionError(f"{name} must be a {number} from 0 to {limit:.3g}, not {value!r}")
