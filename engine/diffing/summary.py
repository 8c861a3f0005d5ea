"""A Diff in words and small tables, for the terminal, for Markdown and for the views."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from engine.common.quantities import counted, duration, size
from engine.diffing.causes import FLOAT_ROUNDING_DB
from engine.diffing.costs import Cost
from engine.diffing.ports import BY_NAME, BY_POSITION, BY_SIGNATURE, Output
from engine.diffing.repair import Repair
from engine.diffing.result import Diff, Entry, Status
from engine.diffing.tally import decibels
from engine.plan.gates import time_sources

MOST_IN_MARKDOWN = 5
MOST_NAMED = 3
OTHER_BUFFERS = "inputs and scratch"
MOST_JOINS = 2
LONGEST_NAME = 60
NOTABLE_GAIN_DB = 1
REPAIR_COLUMNS = ("leave unquantised", "gain", "outputs", "weights", "float arithmetic")
BLAME_COLUMNS = ("operation", "outputs gain", "own SQNR", "SQNR so far", "clipped", "worst channel", "likely cause")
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
    yield from _matched_outputs(diff)
    if worst_way := min(diff.as_called, key=lambda output: output.db, default=None):
        yield f"But {as_called_text(worst_way)}."
    yield from diff.lost_names[:MOST_NAMED]
    if diff.unmatched_outputs:
        yield f"These outputs have no match: {', '.join(diff.unmatched_outputs)}."
    yield from _blame(diff)


def _matched_outputs(diff: Diff) -> Iterable[str]:
    inputs = counted(diff.samples, "input")
    if doubts := [output.no_evidence for output in diff.outputs if output.no_evidence]:
        yield from doubts[:MOST_NAMED]
    if output := min(diff.outputs, key=lambda output: output.db, default=None):
        error = output.error
        which = f"The worst output, {output.b!r}," if len(diff.outputs) > 1 else "The output"
        if error.db == math.inf and not doubts:
            yield f"The {'matched tensors' if diff.as_called else 'outputs'} are equal on {inputs}."
        elif math.isinf(error.largest):
            yield f"{which} differs in its size, or in values that are not finite numbers."
        elif error.noise:
            yield f"{which} has an SQNR of {decibels(error.db)} on {inputs}, and differs by up to {error.largest:.3g}."
        if output.db < error.db:
            yield f"It is joined from parts, and {output.worst_part!r} has {decibels(output.db)}."


def as_called_text(output: Output) -> str:
    if output.a != output.b and output.way in (BY_POSITION, BY_NAME, BY_SIGNATURE):
        got = f"B's {output.b!r} for A's {output.a!r}"
    else:
        got = f"another {output.a!r}"
    how_far = "the ports' shapes or values do not fit" if math.isinf(output.error.largest) else decibels(output.db)
    return f"a caller that works {output.way} gets {got} ({how_far})"


def _blame(diff: Diff) -> Iterable[str]:
    worst = diff.worst
    if worst is None:
        return
    slight = ((entry.own_sqnr_db or 0) > FLOAT_ROUNDING_DB for entry in diff.blamed)
    if all(slight) and not (worst.cause and worst.cause.apart):
        yield "No matched operation differs by more than the rounding of floats."
        return
    if worst.effect is None or not worst.effect.gain_db:
        own = f", with an own SQNR of {decibels(worst.own_sqnr_db)}" if worst.own_sqnr_db is not None else ""
        yield f"The most suspect layer is {named(worst)}{own}."
    else:
        others = [str(x) for x in diff.operations if (x.a, x.b) in worst.effect.hidden_by]
        together = f", once the errors of {', '.join(others)} no longer hide it" if others else ""
        gain = "become equal" if worst.effect.gain_db == math.inf else f"gain {decibels(worst.effect.gain_db)}"
        if worst.effect.gain_db == math.inf and diff.output_sqnr_db == -math.inf:
            gain = "recover"
        yield f"The worst layer is {named(worst)}: the outputs {gain} if it is made exact{together}."
    yield f"Its likely cause is {worst.cause}." if worst.cause else "The numbers point to no particular cause."


def named(entry: Entry) -> str:
    name = (entry.a_members or entry.b_members)[0].name
    return f"{entry} {name!r}" if 0 < len(name) <= LONGEST_NAME else str(entry)


def gain_text(entry: Entry) -> str:
    """An estimate is marked as one."""
    if entry.effect is None:
        return ""
    if entry.effect.gain_db == math.inf:
        return "all"
    return f"{'+' if entry.effect.measured else '≈ +'}{decibels(entry.effect.gain_db)}"


def repair_sentences(diff: Diff) -> list[str]:
    """What to do: the list's promise, and the tensors to keep apart."""
    said = []
    if repair := diff.repair:
        reach = "reaching" if repair.sqnr_db >= repair.target_db else "which is about the best to be had, short of"
        result = "become equal" if repair.sqnr_db == math.inf else f"have {decibels(repair.sqnr_db)}"
        said.append(
            f"With {counted(len(repair.nodes), 'node')} left unquantised, the outputs {result} in a simulation on "
            f"{counted(repair.samples, 'input')}, {reach} the target of {repair.target_db:g} dB."
        )
        if not all(origin.name for origin in repair.nodes):
            said.append("Some of them have no name. A quantiser needs names, so name A's nodes and quantise again.")
    listed = {origin.index for origin in diff.repair.nodes} if diff.repair else set()
    harmful = (entry for entry in diff.blamed if entry.a in listed or (entry.output_gain_db or 0) >= NOTABLE_GAIN_DB)
    joins = [(entry, entry.cause.apart) for entry in harmful if entry.cause and entry.cause.apart]
    for entry, (small, large) in joins[:MOST_JOINS]:
        concatenates = entry.a_members[0].type.lower().startswith("concat")
        remedy = "make them separate outputs, or join them in floats" if concatenates else "combine them in floats"
        said.append(f"Keep {small!r} and {large!r} apart at {entry}: {remedy}.")
    if joins[MOST_JOINS:]:
        said.append(f"The same holds at {', '.join(str(entry) for entry, _ in joins[MOST_JOINS:])}.")
    return said


def repair_rows(repair: Repair) -> list[list[str]]:
    rows = []
    for step in repair.steps:
        names = [origin.name or f"@{origin.index} {origin.type}" for origin in step.nodes]
        listed = ", ".join(names[:MOST_NAMED])
        if len(names) > MOST_NAMED:
            listed += f" and {len(names) - MOST_NAMED} more"
        gain = "all" if step.gain_db == math.inf else f"{step.gain_db:+.1f} dB".replace("-", "−")
        rows.append([listed, gain, decibels(step.sqnr_db), f"+{size(step.added_bytes)}", f"+{step.float_share:.1%}"])
    return rows


def to_paste(repair: Repair) -> str:
    """An argument of onnxruntime's `quantize_static`, or of LiteRT's `QuantizationDebugOptions`."""
    return f"{repair.keyword}={repair.names!r}"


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


def channel_text(entry: Entry) -> str:
    return "" if entry.worst_channel is None else f"{entry.worst_channel} ({decibels(entry.worst_channel_sqnr_db)})"


def blame_row(entry: Entry) -> list[str]:
    channel = channel_text(entry)
    clipped = f"{entry.clipped:.2%}" if entry.clipped else ""
    cause = str(entry.cause.kind) if entry.cause else ""
    return [str(entry), gain_text(entry), decibels(entry.own_sqnr_db), decibels(entry.sqnr_db), clipped, channel, cause]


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
    blocks += map(_escaped, repair_sentences(diff))
    if diff.repair:
        blocks.append(_table(REPAIR_COLUMNS, repair_rows(diff.repair)))
        blocks.append(f"    {to_paste(diff.repair)}")  # an indented block of code, which no name can end
    return "\n\n".join([*blocks, *map(_escaped, diff.notes)]) + "\n"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *(list(map(_escaped, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str) -> str:
    """Names come from the files. A word joiner keeps GitHub from making mentions, references and links of them."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub(r"([@#]|:(?=\S)|www)", "\\1\u2060", re.sub(r"([\\`*_\[\]<>|&~$!#])", r"\\\1", plain))
