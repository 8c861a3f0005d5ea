"""Limits for CI, on the change between two models. Each check yields the limits that are exceeded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from engine.common.quantities import counted
from engine.common.text import parse_size
from engine.diffing import comparing
from engine.diffing.device import DumpDiff
from engine.diffing.replay import Accord, short_name
from engine.diffing.result import Diff
from engine.diffing.summary import MEASURES, as_called_text, mostly_from, total_change
from engine.diffing.tally import decibels
from engine.errors import OptionError
from engine.formats.tflite.parse import parse
from engine.ir import Role
from engine.plan.evidence import latency_objections

SQNR, FAULTS = "sqnr", "faults"
DUMP_LIMITS = (FAULTS, SQNR)
NUMBER = r"(\d{1,20}(?:\.\d{1,20})?) ?"
# What may follow each name's number, and its worth in the measure's own unit. Sizes have their own parser.
UNITS: dict[str, dict[str, float]] = {"latency": {"": 1, "us": 1, "µs": 1, "ms": 1e3, "s": 1e6}, SQNR: {"": 1, "db": 1}}
EXAMPLE = "latency=5%,arena=0,fallbacks=0"


@dataclass(frozen=True)
class GateLimit:
    """The most by which a cost may grow from A to B, or the least SQNR of the outputs."""

    name: str
    amount: float
    relative: bool
    text: str


def parse_limits(text: str, names: Sequence[str] = (*MEASURES, SQNR)) -> list[GateLimit]:
    limits = [_limit(part.strip(), names) for part in text.split(",") if part.strip()]
    if not limits:
        raise OptionError(f"--fail-on names no limit. Write it as {EXAMPLE}.")
    return limits


def _limit(text: str, names: Sequence[str]) -> GateLimit:
    name, _, value = (part.strip().lower() for part in text.partition("="))
    if name not in names:
        raise OptionError(f"--fail-on knows no limit {name!r}. Choose from {', '.join(names)}.")
    match = re.fullmatch(NUMBER + "(.*)", value)
    if match and match[2] == "%" and name in MEASURES:
        return GateLimit(name, float(match[1]) / 100, True, text)
    if name in ("arena", "flash"):
        return GateLimit(name, parse_size(value, f"--fail-on {name}"), False, text)
    units = UNITS.get(name, {"": 1})
    if not match or match[2] not in units:
        raise OptionError(f"--fail-on cannot read {text!r}. Give a number that is not negative, as in {EXAMPLE}.")
    return GateLimit(name, float(match[1]) * units[match[2]], False, text)


def diff_failures(diff: Diff, limits: Iterable[GateLimit]) -> Iterator[str]:
    for limit in limits:
        if limit.name == SQNR:
            yield from _accuracy_failure(diff, limit)
            continue
        if objections := _cost_objections(diff, limit):
            yield from (f"{limit.text} cannot be checked. {objection}" for objection in objections)
            continue
        measure = MEASURES[limit.name]
        before, after = (getattr(cost, measure.field) for cost in diff.costs)
        if measure.change(diff.costs) > round(limit.amount * (before if limit.relative else 1), 6):
            blame = mostly_from(diff, measure)
            yield (
                f"{limit.text} is exceeded: {measure.title} went from {measure.write(before)} "
                f"to {measure.write(after)}, {total_change(diff, measure)}{blame and ', mostly from ' + blame}."
            )


def _cost_objections(diff: Diff, limit: GateLimit) -> list[str]:
    """Why the two costs are no evidence."""
    if limit.name == "latency":
        ours, theirs = map(latency_objections, diff.plans)
        of_both = [text for text in ours if text in theirs]
        sides = (("A", ours), ("B", theirs))
        return of_both + [f"For {side}: {text}" for side, texts in sides for text in texts if text not in of_both]
    if limit.name == "arena":
        a, b = (sum(x.dynamic and x.role is Role.TENSOR for x in plan.graph.operands.values()) for plan in diff.plans)
        if b > a:
            return [f"Tensors of unknown size are in no arena, and B has {b:,} where A has {a:,}. Fix their shapes."]
    return []


def other_signature_failures(diff: Diff, limits: Iterable[GateLimit], seed: int) -> Iterator[str]:
    """A caller may use any entry point of a TFLite file, and a Diff is of one. The others get random inputs."""
    a, b = (plan.model for plan in diff.plans)
    gates = [limit for limit in limits if limit.name != "flash"]  # which is the whole file's
    if not (gates and a.file and b.file):
        return
    theirs = {signature.name for signature in parse(b.file).signatures}
    for name in (signature.name for signature in parse(a.file).signatures if signature.subgraph != a.subgraph):
        if name not in theirs:
            yield f"{gates[0].text} is not met: B has no signature {name!r}."
            continue
        other = comparing.diff(diff.plans[0].signature(name), diff.plans[1].signature(name), seed=seed)
        yield from (f"In the signature {name!r}, {failure}" for failure in diff_failures(other, gates))


def dump_failures(diff: DumpDiff, limits: Iterable[GateLimit]) -> Iterator[str]:
    """`sqnr` judges the outputs, and each inner tensor that differs by more than rounding."""
    judged = [x for x in diff.tensors if x.is_output or x.accord in (Accord.FAULT, Accord.INHERITED)]
    worst = min(judged, key=lambda tensor: tensor.so_far.db, default=None)
    dumped = {tensor.operand.index for tensor in diff.tensors}
    computed = (index for index in diff.model.outputs if index in diff.model.defs)
    missing = [diff.model.operands[index] for index in computed if index not in dumped]
    first = f", and the first fault is at {diff.faults[0].place}" if diff.faults else ""
    for limit in limits:
        if limit.name == FAULTS and len(diff.faults) > limit.amount:
            yield f"{limit.text} is exceeded: the dump shows {counted(len(diff.faults), 'fault')}{first}."
        elif limit.name == SQNR and worst and worst.so_far.db < limit.amount:
            yield f"{limit.text} is not met: {short_name(worst.operand)} has {decibels(worst.so_far.db)}{first}."
        elif diff.no_evidence:
            yield f"{limit.text} cannot be checked. {diff.no_evidence}"
        elif limit.name == SQNR and missing:
            advice = f"Dump it too, or judge only what was dumped with {FAULTS}=0."
            yield f"{limit.text} cannot be checked. The dump lacks the output {missing[0]}. {advice}"


def _accuracy_failure(diff: Diff, limit: GateLimit) -> Iterator[str]:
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
