"""A Diff in words and small tables, for the terminal, for Markdown and for the views."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from engine.common.quantities import counted, duration, size
from engine.diffing.causes import FLOAT_ROUNDING_DB
from engine.diffing.costs import Cost
from engine.diffing.result import Diff, Entry, Status
from engine.diffing.tally import decibels
from engine.plan.gates import time_sources

MOST_IN_MARKDOWN = 5
MOST_NAMED = 3
OTHER_BUFFERS = "inputs and scratch"
BLAME_COLUMNS = ("operation", "own error", "so far", "clipped", "worst channel", "likely cause")
COST_COLUMNS = ("", "A", "B", "change", "mostly from")


class Measure(NamedTuple):
    title: str
    field: str  # of a Cost
    write: Callable[[float], str]

    def change(self, costs: tuple[Cost, Cost]) -> float:
        return round(getattr(costs[1], self.field) - getattr(costs[0], self.field), 6)

    def signed(self, change: float) -> str:
        return ("−" if change < 0 else "+") + self.write(abs(change)) if change else "no change"


MEASURES = {
    "latency": Measure("latency", "latency_us", duration),
    "arena": Measure("arena", "arena_bytes", size),
    "flash": Measure("flash", "flash_bytes", size),
    "fallbacks": Measure("fallbacks", "fallbacks", "{:,.0f}".format),
    "permutes": Measure("Permutes", "permutes", "{:,.0f}".format),
}


def sentences(diff: Diff) -> list[str]:
    return [text for text in (_structure(diff), *_accuracy(diff)) if text]


def _structure(diff: Diff) -> str:
    added, removed, changed, same = map(diff.with_status, (Status.ADDED, Status.REMOVED, Status.CHANGED, Status.SAME))
    if not (added or removed or changed):
        return f"No operation differs ({len(same):,} matched)."
    unsure = sum(bool(entry.unsure) for entry in diff.operations)
    parts = [f"{counted(len(same) + len(changed), 'operation')} matched, {len(changed):,} of them changed"]
    if unsure:
        parts[0] += f" and {unsure:,} unsure"
    parts += [f"{len(group):,} {group[0].status} ({_types(group)})" for group in (added, removed) if group]
    return "; ".join(parts) + "."


def _types(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.origin.type for entry in entries).most_common()
    named = ", ".join(f"{count:,} {type}" for type, count in counts[:MOST_NAMED])
    return f"{named}, …" if len(counts) > MOST_NAMED else named


def _accuracy(diff: Diff) -> Iterable[str]:
    if diff.not_run:
        yield f"Only structure and cost are compared. {diff.not_run}"
        return
    inputs = counted(diff.samples, "input")
    if output := min(diff.outputs, key=lambda output: output.error.db, default=None):
        error = output.error
        which = f"The worst output, {output.b!r}," if len(diff.outputs) > 1 else "The output"
        if error.db == math.inf:
            yield f"The outputs are equal on {inputs}."
        elif math.isinf(error.largest):
            yield f"{which} differs in its size, or in values that are not finite numbers."
        else:
            yield f"{which} has an SQNR of {decibels(error.db)} on {inputs}, and differs by up to {error.largest:.3g}."
    if diff.unmatched_outputs:
        yield f"These outputs have no match: {', '.join(diff.unmatched_outputs)}."
    if (worst := diff.worst) and (worst.own_sqnr_db or 0) > FLOAT_ROUNDING_DB:
        yield "No matched operation differs by more than the rounding of floats."
    elif worst:
        yield f"The largest own error is at {worst}: {decibels(worst.own_sqnr_db)}. Its likely cause is {worst.cause}."


def cost_caption(diff: Diff) -> str:
    backends = dict.fromkeys(backend.name for plan in diff.plans for backend in plan.options.backends)
    sources = [" + ".join(time_sources(plan)) or "no" for plan in diff.plans]
    times = f"{sources[0]} times" if sources[0] == sources[1] else f"{sources[0]} times for A and {sources[1]} for B"
    return f"Cost on {', '.join(backends)}, predicted from {times}"


def accounts(diff: Diff, measure: Measure) -> list[tuple[Entry | None, float]]:
    """The operations whose cost changed, those that did most for the total's change first. None is no operation."""
    direction = -1 if measure.change(diff.costs) < 0 else 1
    changes = [(entry, measure.change(entry.costs)) for entry in diff.operations]
    listed: list[tuple[Entry | None, float]] = [*changes, (None, measure.change(diff.other_costs))]
    return sorted((item for item in listed if item[1]), key=lambda item: -direction * item[1])


def total_change(diff: Diff, measure: Measure) -> str:
    change, before = measure.change(diff.costs), getattr(diff.costs[0], measure.field)
    return measure.signed(change) + (f" ({change / before:+.1%})".replace("-", "−") if change and before else "")


def mostly_from(diff: Diff, measure: Measure) -> str:
    total = measure.change(diff.costs)
    largest = [(entry, change) for entry, change in accounts(diff, measure)[:MOST_NAMED] if change * total > 0]
    return ", ".join(f"{entry or OTHER_BUFFERS} {measure.signed(change)}" for entry, change in largest)


def cost_rows(diff: Diff) -> list[list[str]]:
    return [
        [
            m.title,
            *(m.write(getattr(cost, m.field)) for cost in diff.costs),
            total_change(diff, m),
            mostly_from(diff, m),
        ]
        for m in MEASURES.values()
    ]


def blame_row(entry: Entry) -> list[str]:
    channel = "" if entry.worst_channel is None else f"{entry.worst_channel} ({decibels(entry.worst_channel_sqnr_db)})"
    clipped = f"{entry.clipped:.2%}" if entry.clipped else ""
    cause = str(entry.cause.kind) if entry.cause else ""
    return [str(entry), decibels(entry.own_sqnr_db), decibels(entry.sqnr_db), clipped, channel, cause]


def change_text(entry: Entry) -> str:
    doubts = [f"unsure: {entry.unsure}"] if entry.unsure else []
    return "; ".join([*entry.changes, *doubts])


def markdown(diff: Diff, failures: Sequence[str] = ()) -> str:
    a, b = (_escaped(plan.model.name) for plan in diff.plans)
    blocks = [f"### A: {a} → B: {b}"]
    blocks += [f"**Failed:** {_escaped(failure)}" for failure in failures]
    blocks += [_escaped(" ".join(sentences(diff))), f"{_escaped(cost_caption(diff))}:"]
    blocks.append(_table(COST_COLUMNS, cost_rows(diff)))
    if diff.blamed:
        blocks.append(_table(BLAME_COLUMNS, map(blame_row, diff.blamed[:MOST_IN_MARKDOWN])))
    return "\n\n".join([*blocks, *map(_escaped, diff.notes)]) + "\n"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *(list(map(_escaped, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str) -> str:
    """Names come from the files. A word joiner keeps GitHub from making mentions, references and links of them."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub(r"([@#]|:(?=\S)|www)", "\\1\u2060", re.sub(r"([\\`*_\[\]<>|&~$!#])", r"\\\1", plain))
