"""Limits for CI, on the change between two models. Each check yields the limits that are exceeded."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from engine.common.text import parse_size
from engine.diffing.result import Diff
from engine.diffing.summary import MEASURES, mostly_from, total_change
from engine.diffing.tally import decibels
from engine.errors import OptionError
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


def _accuracy_failure(diff: Diff, limit: Limit) -> Iterator[str]:
    if diff.output_sqnr_db is None or diff.unmatched_outputs:
        reason = diff.not_run or f"These outputs have no match: {', '.join(diff.unmatched_outputs)}."
        yield f"{limit.text} cannot be checked. {reason}"
    elif diff.output_sqnr_db < limit.amount:
        blame = f", and the largest own error is at {diff.worst}" if diff.worst else ""
        yield f"{limit.text} is not met: the worst output has {decibels(diff.output_sqnr_db)}{blame}."
