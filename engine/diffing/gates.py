"""Limits for CI, on the change between two models. Each check yields the limits that are exceeded."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from engine.common.text import parse_size
from engine.diffing import comparing
from engine.diffing.result import Diff
from engine.diffing.summary import MEASURES, as_called_text, mostly_from, total_change
from engine.diffing.tally import decibels
from engine.errors import OptionError
from engine.formats.tflite.parse import parse
from engine.frontend.loading import load
from engine.plan.gates import UNTIMED, time_sources
from engine.timing import Source

SQNR = "sqnr"
NUMBER = r"(\d{1,20}(?:\.\d{1,20})?) ?"
# What may follow each name's number, and its worth in the measure's own unit. Sizes have their own parser.
UNITS: dict[str, dict[str, float]] = {"latency": {"": 1, "us": 1, "µs": 1, "ms": 1e3, "s": 1e6}, SQNR: {"": 1, "db": 1}}
EXAMPLE = "latency=5%,arena=0,fallbacks=0"


@dataclass(frozen=True)
class Limit:
    """The most by which a cost may grow from A to B, or the least SQNR of the outputs."""

    name: str
    amount: float
    relative: bool
    text: str


def parse_limits(text: str) -> list[Limit]:
    limits = [_limit(part.strip()) for part in text.split(",") if part.strip()]
    if not limits:
        raise OptionError(f"--fail-on names no limit. Write it as {EXAMPLE}.")
    return limits


def _limit(text: str) -> Limit:
    name, _, value = (part.strip().lower() for part in text.partition("="))
    if name not in (*MEASURES, SQNR):
        raise OptionError(f"--fail-on knows no limit {name!r}. Choose from {', '.join([*MEASURES, SQNR])}.")
    match = re.fullmatch(NUMBER + "(.*)", value)
    if match and match[2] == "%" and name != SQNR:
        return Limit(name, float(match[1]) / 100, True, text)
    if name in ("arena", "flash"):
        return Limit(name, parse_size(value, f"--fail-on {name}"), False, text)
    units = UNITS.get(name, {"": 1})
    if not match or match[2] not in units:
        raise OptionError(f"--fail-on cannot read {text!r}. Give a number that is not negative, as in {EXAMPLE}.")
    return Limit(name, float(match[1]) * units[match[2]], False, text)


def diff_failures(diff: Diff, limits: Iterable[Limit]) -> Iterator[str]:
    for limit in limits:
        if limit.name == SQNR:
            yield from _accuracy_failure(diff, limit)
            continue
        if limit.name == "latency" and Source.UNKNOWN in time_sources(*diff.plans):
            yield f"{limit.text} cannot be checked. {UNTIMED}"
            continue
        measure = MEASURES[limit.name]
        before, after = (getattr(cost, measure.field) for cost in diff.costs)
        if measure.change(diff.costs) > round(limit.amount * (before if limit.relative else 1), 6):
            blame = mostly_from(diff, measure)
            yield (
                f"{limit.text} is exceeded: {measure.title} went from {measure.write(before)} "
                f"to {measure.write(after)}, {total_change(diff, measure)}{blame and ', mostly from ' + blame}."
            )


def other_signature_failures(diff: Diff, limits: Iterable[Limit], seed: int) -> Iterator[str]:
    """A caller may use any entry point of a TFLite file, and a Diff is of one. The others get random inputs."""
    a, b = (plan.model for plan in diff.plans)
    accuracy = [limit for limit in limits if limit.name == SQNR]
    if not (accuracy and a.file and b.file):
        return
    theirs = {signature.name for signature in parse(b.file).signatures}
    for name in (signature.name for signature in parse(a.file).signatures if signature.subgraph != a.subgraph):
        if name not in theirs:
            yield f"{accuracy[0].text} is not met: B has no signature {name!r}."
            continue
        other = comparing.diff(load(a.file, signature=name), load(b.file, signature=name), seed=seed)
        yield from (f"In the signature {name!r}, {failure}" for failure in diff_failures(other, accuracy))


def _accuracy_failure(diff: Diff, limit: Limit) -> Iterator[str]:
    doubts = [output.no_evidence for output in diff.outputs + diff.as_called if output.no_evidence]
    if diff.unmatched_outputs:
        doubts.insert(0, f"These outputs have no match: {', '.join(diff.unmatched_outputs)}.")
    if doubts or not diff.outputs:
        yield f"{limit.text} cannot be checked. {diff.not_run or next(iter(doubts), 'The models have no outputs.')}"
        return
    output = min(diff.outputs, key=lambda output: output.db)
    called = min(diff.as_called, key=lambda output: output.db, default=None)
    if output.db < limit.amount:
        part = f" in its part {output.worst_part!r}" if output.parts else ""
        blame = f", and the worst layer is {diff.worst}" if diff.worst else ""
        yield f"{limit.text} is not met: the worst output has {decibels(output.db)}{part}{blame}."
    elif called and called.db < limit.amount:
        yield f"{limit.text} is not met: {as_called_text(called)}."
    if diff.lost_names:
        yield f"{limit.text} is not met: {diff.lost_names[0]}"
