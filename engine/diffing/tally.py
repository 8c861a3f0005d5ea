"""Sums over any number of inputs. Their size does not depend on that number."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.diffing.encodings import Encoding
from engine.ir import Array

EQUAL_DB = 300.0  # JSON has no infinity
BINS = 24
MOST_BINNED = 1 << 14  # values of one tensor in one run


def decibels(db: float | None) -> str:
    return "" if db is None else "equal" if db == math.inf else f"{db:.1f} dB".replace("-", "−").replace("inf", "∞")


def json_db(db: float | None) -> float | None:
    return None if db is None else round(min(max(db, -EQUAL_DB), EQUAL_DB), 4)


def gain_db(before_db: float, after_db: float) -> float:
    return 0.0 if before_db == after_db else after_db - before_db


@dataclass(frozen=True)
class Energy:
    """The sums of the squares of a reference, and of the differences from it."""

    signal: float = 0.0
    noise: float = 0.0
    largest: float = 0.0  # difference

    @classmethod
    def of(cls, reference: Any, value: Any) -> "Energy":
        """Values that are not numbers of one shape are either equal or infinitely far apart."""
        if not are_comparable(reference, value) or reference.shape != value.shape:
            return cls() if _equal(reference, value) else cls(0, math.inf, math.inf)
        signal, error = _signal_and_error(reference, value)
        return cls(_squares(signal), _squares(error), float(np.abs(error).max(initial=0)))

    def __add__(self, other: "Energy") -> "Energy":
        return Energy(self.signal + other.signal, self.noise + other.noise, max(self.largest, other.largest))

    @property
    def ratio(self) -> float:
        """Noise over signal. It stays finite, so that sums of ratios can be compared."""
        return 10 ** (-max(self.db, -EQUAL_DB) / 10)

    @property
    def db(self) -> float:
        """The signal-to-quantisation-noise ratio. It is infinite if there is no difference."""
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


@dataclass
class Histograms:
    """The counts of A's values and of B's in the same bins. Neighbouring bins merge as the range grows."""

    exponent: int = -126  # bin n holds the values from n to n + 1 times 2 ** exponent
    counts: dict[int, list[int]] = field(default_factory=dict)

    def add(self, *tensors: Array) -> None:
        samples = [_finite_sample(tensor) for tensor in tensors]
        ends = [float(end) for sample in samples if sample.size for end in (sample.min(), sample.max())]
        if not ends:
            return
        ends += [math.ldexp(end(self.counts), self.exponent) for end in (min, max) if self.counts]
        span = max(max(ends) / 2 - min(ends) / 2, max(map(abs, ends)) * 1e-6, 1e-37)
        self._widen(math.ceil(math.log2(span / (BINS / 2))))
        for side, sample in enumerate(samples):
            numbers, counts = np.unique(np.floor(np.ldexp(sample, -self.exponent)), return_counts=True)
            for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
                self.counts.setdefault(int(number), [0, 0])[side] += count

    def bins(self) -> list[tuple[float, int, int]]:
        """Each bin's lower edge, and its two counts."""
        numbers = range(min(self.counts, default=0), max(self.counts, default=-1) + 1)
        counts = ((number, self.counts.get(number, [0, 0])) for number in numbers)
        return [(math.ldexp(number, self.exponent), a, b) for number, (a, b) in counts]

    def _widen(self, exponent: int) -> None:
        if exponent > self.exponent:
            narrow, self.counts = self.counts, {}
            for number, (a, b) in narrow.items():
                merged = self.counts.setdefault(number >> (exponent - self.exponent), [0, 0])
                merged[:] = merged[0] + a, merged[1] + b
            self.exponent = exponent


@dataclass
class Tally:
    """All that is known of one matched operation's results."""

    so_far: Energy = Energy()
    own: Energy = Energy()
    histograms: Histograms = field(default_factory=Histograms)
    # The rest is about the values that B's operation should give on A's inputs.
    count: int = 0
    clipped: int = 0  # outside the range of B's integers
    clipping_noise: float = 0.0
    rounding_noise: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    channels: Array | None = None  # one row of signal energy, and one of own noise
    # Of an operation that joins or adds tensors: the mean square of each in A, by name, summed over the inputs.
    operand_powers: dict[str, float] = field(default_factory=dict)
    samples: int = 0

    @property
    def rounding_share(self) -> float:
        """The share of the own error that comes from storing the result in B's integers."""
        if not 0 < self.own.noise < math.inf:
            return 1.0
        return min((self.clipping_noise + self.rounding_noise) / self.own.noise, 1.0)

    def add_operands(self, operands: Mapping[str, Array]) -> None:
        self.samples += 1
        for name, values in operands.items():
            power = Energy.of(values, values).signal / max(values.size, 1)
            self.operand_powers[name] = self.operand_powers.get(name, 0) + power

    def add_own(self, reference: Array, value: Array, axis: int | None, encoding: Encoding | None) -> None:
        self.count += reference.size
        signal, error = _signal_and_error(reference, value)
        self.own += Energy(_squares(signal), _squares(error), float(np.abs(error).max(initial=0)))
        if axis is not None:
            sums = np.array([_channel_squares(signal, axis), _channel_squares(error, axis)])
            fits = self.channels is not None and self.channels.shape == sums.shape
            self.channels = self.channels + sums if fits and self.channels is not None else sums
        if encoding and signal.size:
            self.low, self.high = min(self.low, float(signal.min())), max(self.high, float(signal.max()))
            inside = signal.clip(*encoding.range)
            self.clipped += int(np.count_nonzero(np.abs(signal - inside) > encoding.step / 2))
            self.clipping_noise += _squares(signal - inside)
            if not encoding.per_channel:
                steps = inside / encoding.step
                self.rounding_noise += _squares(steps - np.rint(steps)) * encoding.step**2

    def worst_channel(self) -> tuple[int, float] | None:
        """The channel with the lowest own SQNR, and that SQNR. A nearly dead channel counts for less."""
        if self.channels is None or not self.channels[1].any():
            return None
        signal, noise = self.channels
        worst = int(np.argmax(noise / (signal + 1e-3 * signal.mean() + 1e-300)))
        return worst, Energy(signal[worst], noise[worst]).db


def are_comparable(ours: object, theirs: object) -> bool:
    """Whether both are tensors of numbers, and as many."""
    if not (isinstance(ours, np.ndarray | np.generic) and isinstance(theirs, np.ndarray | np.generic)):
        return False
    return ours.size == theirs.size and not {ours.dtype.kind, theirs.dtype.kind} & set("OSUT")


def _equal(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_equal, ours, theirs))
    if isinstance(ours, Mapping | list) or isinstance(theirs, Mapping | list):
        return type(ours) is type(theirs) and ours == theirs
    return np.array_equal(ours, theirs)


@np.errstate(all="ignore")
def _signal_and_error(reference: Array, value: Array) -> tuple[Array, Array]:
    """A NaN or an infinity is no error where both have it, and an infinite one where only one does."""
    wide = np.complex128 if "c" in (reference.dtype.kind, value.dtype.kind) else np.float64
    signal = np.array(reference, wide, ndmin=1)
    error = signal - value.astype(wide)
    if not np.isfinite(error.sum()):
        same = (signal == value) | (np.isnan(signal) & np.isnan(value.astype(wide)))
        error = np.where(same, 0, np.where(np.isnan(error), np.inf, error))
        signal = np.where(np.isfinite(signal), signal, 0)
    return (np.abs(signal), np.abs(error)) if wide is np.complex128 else (signal, error)


@np.errstate(all="ignore")
def _squares(values: Array) -> float:
    flat = values.ravel("K")
    return float(flat @ flat)


@np.errstate(all="ignore")
def _channel_squares(values: Array, axis: int) -> Array:
    axes = list(range(values.ndim))
    return np.einsum(values, axes, values, axes, [axis])


def _finite_sample(tensor: Array) -> Array:
    """The same seeded positions in any two tensors of one shape. A stride could fall on one channel only."""
    if tensor.size > MOST_BINNED:
        tensor = tensor.flat[np.random.default_rng(0).integers(tensor.size, size=MOST_BINNED)]
    values = (np.abs(tensor) if tensor.dtype.kind == "c" else tensor).astype(np.float64).ravel()
    return values[np.isfinite(values)]
