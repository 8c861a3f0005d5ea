"""The likely cause of an operation's own error."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from engine.common.quantities import factor
from engine.diffing.encodings import Encoding
from engine.diffing.pairs import Pair, range_text
from engine.diffing.running import bias_factor
from engine.diffing.steps import CONVERSION, Layer, plain_type
from engine.diffing.tally import Energy, Tally, decibels
from engine.ir import Array
from engine.ops import traits_of

FLOAT_ROUNDING_DB = 90
QUANTISED_DB = 25  # weights that were only quantised agree at least this well
MAIN_SHARE = 0.4  # of the own error, for one source to count as its cause
WASTEFUL = 4  # a range this many times as wide as its values loses two bits
ROUNDED_DB = 12  # rounding to four bits leaves more than this
SWAMPED_DB = 25  # what a shared scale leaves of a small tensor
UNLIKE = 8  # the ratio of the widest channel to one in the narrowest quarter


class CauseKind(StrEnum):
    NARROW = "range too narrow"
    WIDE = "range too wide"
    UNLIKE_CHANNELS = "one scale for unlike channels"
    SHARED_SCALE = "one scale for unlike tensors"
    WEIGHTS = "other weights"
    CHANGED = "changed operation"
    UNMATCHED = "unmatched operations before it"
    NOT_FINITE = "NaN or infinity"
    ROUNDING = "rounding"
    REFERENCE = "A's own quantisation"


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    evidence: str = ""
    apart: tuple[str, ...] = ()  # A's tensors that need scales of their own, the smallest first
    swamped: Energy = field(default_factory=Energy)  # the smallest of them, against the noise of the shared scale

    def __str__(self) -> str:
        return f"{self.kind}: {self.evidence}" if self.evidence else str(self.kind)


def likely_cause(pair: Pair, tally: Tally, paired: set[Layer]) -> Cause | None:
    """None if the numbers support none. `paired` holds the steps of all pairs."""
    if shared := _in_shared_scale(pair, tally):
        return shared
    if not tally.own.noise:
        return None
    if not math.isfinite(tally.own.noise):
        return Cause(CauseKind.NOT_FINITE, "only one of the models makes it")
    if tally.own.db > FLOAT_ROUNDING_DB:
        return Cause(CauseKind.ROUNDING)
    if pair.rewiring:
        return Cause(CauseKind.CHANGED, pair.rewiring)
    cause = _in_result(pair, tally) or _in_weights(pair) or _in_structure(pair, paired) or _in_rounding(pair)
    if cause is None or (cause.kind is CauseKind.ROUNDING and tally.own.db < ROUNDED_DB):
        return None
    if cause.kind is CauseKind.ROUNDING and pair.a[-1].encoding and not pair.b[-1].encoding:
        return Cause(CauseKind.REFERENCE, "make the float model A to see why")
    for reader in pair.b[-1].after:
        if (
            cause.kind in (CauseKind.NARROW, CauseKind.WIDE)
            and reader.nodes
            and (factor := bias_factor(reader.lead)) != 1
        ):
            spoiled = (
                f"the bias of {reader.lead.index} is stored for another range, and acts {factor:.3g} times as large"
            )
            return Cause(cause.kind, f"{cause.evidence}; {spoiled}")
    return cause


def _in_shared_scale(pair: Pair, tally: Tally) -> Cause | None:
    encoding = pair.b[-1].encoding
    powers = {name: power / tally.samples for name, power in tally.operand_powers.items() if power}
    if encoding is None or encoding == pair.a[-1].encoding or len(powers) < 2:
        return None
    small, *_, large = sorted(powers, key=powers.__getitem__)
    ratio = math.sqrt(powers[large] / powers[small])
    swamped = Energy(powers[small], min(encoding.step**2 / 12, powers[small]))
    if ratio < UNLIKE or swamped.db > SWAMPED_DB or encoding.step > math.sqrt(powers[large]):
        return None
    sizes = " and ".join(f"{name!r} (about {math.sqrt(powers[name]):.3g})" for name in (small, large))
    evidence = f"steps of {encoding.step:.3g} must hold both {sizes}"
    return Cause(CauseKind.SHARED_SCALE, evidence, (small, large), swamped)


def _in_rounding(pair: Pair) -> Cause | None:
    """Rounding in a kernel or of an input, which needs a model that computes with narrow numbers there."""
    for step in (*pair.a, *pair.b, *(x for x in pair.b[0].before if x.family == CONVERSION)):
        for node in step.nodes:
            if traits_of(node.type).quantized or any(x.quantization or x.dtype.itemsize <= 2 for x in node.operands):
                return Cause(CauseKind.ROUNDING)
    return None


def _in_result(pair: Pair, tally: Tally) -> Cause | None:
    encoding, main = pair.b[-1].encoding, MAIN_SHARE * tally.own.noise
    if encoding is None or tally.clipping_noise + tally.rounding_noise < main:
        return None
    low, high = encoding.range
    spans = f"the values span {range_text(tally.low, tally.high)}, and B holds {range_text(low, high)}"
    overflows = tally.low < low - encoding.step or tally.high > high + encoding.step
    if overflows and tally.clipping_noise > tally.rounding_noise:
        return Cause(CauseKind.NARROW, spans)
    if high - low > WASTEFUL * (max(tally.high, 0) - min(tally.low, 0)):
        return Cause(CauseKind.WIDE, spans)
    if tally.channels is not None and (ratio := _spread(np.sqrt(tally.channels[0]))) > UNLIKE:
        return Cause(CauseKind.UNLIKE_CHANNELS, f"the result's channels differ in size by {factor(ratio)}")
    if tally.own.db < ROUNDED_DB:
        return Cause(CauseKind.WIDE, f"{spans}, but most of them are within a few steps of {encoding.step:.3g}")
    return Cause(CauseKind.ROUNDING, f"to {encoding.dtype} in steps of {encoding.step:.3g}")


def _in_weights(pair: Pair) -> Cause | None:
    x, y = pair.a[0], pair.b[0]
    ours, theirs, db = x.filters(), y.filters(), pair.weights_db
    if x.weights is None or y.weights is None or ours is None or theirs is None or db == math.inf:
        return None
    our_stored, stored = x.side.stored_as(x.weights), y.side.stored_as(y.weights)
    our_encoding, encoding = x.side.encodings.get(our_stored.index), y.side.encodings.get(stored.index)
    if db is None:  # they were folded, so only B's own weights can be judged
        return None if encoding is None else _in_weights_range(theirs, encoding, "")
    detail = f"the weights agree to {decibels(db)}"
    if encoding is None:
        narrowest = min(stored.dtype, our_stored.dtype, key=lambda dtype: dtype.itemsize)
        rounded = narrowest.itemsize < 4 and db > (QUANTISED_DB if our_encoding else 40)
        return (
            Cause(CauseKind.ROUNDING, f"of the weights to {narrowest}") if rounded else Cause(CauseKind.WEIGHTS, detail)
        )
    # Quantising explains the difference if each weight is within a step of A's, or of the end of the range.
    low, high = encoding.range
    error = np.abs(np.sort(ours.clip(low, high), axis=None) - np.sort(theirs, axis=None))
    if db < 0 or error.max() > 1.5 * encoding.step or (db < 10 and not _mostly_zero_or_clipped(theirs, low, high)):
        return Cause(CauseKind.WEIGHTS, detail)
    if ours.min() < low - encoding.step or ours.max() > high + encoding.step:
        return Cause(
            CauseKind.NARROW, f"the weights span {range_text(ours.min(), ours.max())}, and B's {range_text(low, high)}"
        )
    if cause := _in_weights_range(ours, encoding, f"; {detail}"):
        return cause
    return Cause(CauseKind.WEIGHTS, detail) if our_encoding == encoding or db < QUANTISED_DB else None


def _mostly_zero_or_clipped(weights: Array, low: float, high: float) -> bool:
    return bool(np.mean((weights == 0) | (weights <= 0.99 * low) | (weights >= 0.99 * high)) > 0.2)


def _in_weights_range(filters: Array, encoding: Encoding, detail: str) -> Cause | None:
    peaks = np.abs(filters.reshape(len(filters), -1)).max(axis=1)
    if max(map(abs, encoding.range)) > WASTEFUL * peaks.max():
        return Cause(
            CauseKind.WIDE, f"the weights reach {peaks.max():.3g}, and B holds {range_text(*encoding.range)}{detail}"
        )
    if not encoding.per_channel and (ratio := _spread(peaks)) > UNLIKE:
        return Cause(
            CauseKind.UNLIKE_CHANNELS, f"the filters differ in size by {factor(ratio)}, so quantise per channel{detail}"
        )
    return None


def _in_structure(pair: Pair, paired: set[Layer]) -> Cause | None:
    for name, side in (("B", pair.b), ("A", pair.a)):
        for step in side[0].before:
            if step.nodes and step not in paired and (step.computes or not (pair.changes or step.family == CONVERSION)):
                where = f"@{step.lead.operation.file_index} {plain_type(step.lead)}"
                return Cause(CauseKind.UNMATCHED, f"only {name} has {where}, and its effect counts here")
    stored_alike = (pair.a[-1].encoding or pair.a[-1].outputs[0]).dtype == (
        pair.b[-1].encoding or pair.b[-1].outputs[0]
    ).dtype
    quantized = pair.b[0].weights and pair.b[0].side.stored_as(pair.b[0].weights).index in pair.b[0].side.encodings
    if pair.changes and stored_alike and not (quantized and pair.weights_db != math.inf):
        return Cause(CauseKind.CHANGED, "; ".join(pair.changes))
    return None


def _spread(sizes: Array) -> float:
    live = sizes[sizes > 0]
    return float(live.max() / np.quantile(live, 0.25)) if live.size else 1
