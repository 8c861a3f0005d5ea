"""A Diff as sheets and as a chart. An entry's key is its place, such as `@3→@5`, in both graphs and everywhere else."""

import math
from collections.abc import Iterator

from engine.diffing import summary
from engine.diffing.by_module import COLUMNS, DiffTotal, DiffTotals
from engine.diffing.repair import Repair
from engine.diffing.result import Diff, Entry, Status
from engine.diffing.summary import MEASURES, Measure
from engine.diffing.tally import decibels
from engine.ir import Origin
from engine.views.parts.breakdown import By
from engine.views.parts.charts import Bar, Chart, Rule
from engine.views.parts.colors import NEUTRAL
from engine.views.parts.sheets import Cell, Content, Row, Sheet, SheetPart, facts, message_sheet, muted
from engine.views.parts.text import shortened

# The colour of an own SQNR under so many decibels.
ERROR_COLORS = {10: "#B2182B", 20: "#E4572E", 30: "#E69F00", 40: "#DDCC77", math.inf: "#88CCEE"}
GAIN_COLORS = {10: "#B2182B", 3: "#E4572E", 1: "#E69F00", 0.1: "#DDCC77"}  # from so many decibels
FULL_BAR_DB = 60
MOST_SUMMARISED = 5
DEPTH = "Error along the depth"


def error_color(db: float | None) -> str:
    return next((color for limit, color in ERROR_COLORS.items() if db is not None and db < limit), NEUTRAL)


def gain_color(entry: Entry) -> str:
    gain = entry.output_gain_db
    return next((color for least, color in GAIN_COLORS.items() if gain is not None and gain >= least), NEUTRAL)


def summary_sheet(diff: Diff) -> Sheet:
    worst = [Row([_link(entry), summary.gain_text(entry)], entry.place) for entry in diff.blamed[:MOST_SUMMARISED]]
    totals = [
        Row([muted(m.title), _change(m, m.change(diff.costs), summary.total_change(diff, m))])
        for m in MEASURES.values()
    ]
    blocks = [
        SheetPart(paragraphs=summary.sentences(diff)),
        SheetPart("The repair", summary.repair_sentences(diff)),
        SheetPart("What the outputs gain if a layer is made exact", rows=worst),
        SheetPart("From A to B", [summary.cost_caption(diff) + "."], rows=totals),
        SheetPart("Notes", diff.notes),
    ]
    return Sheet("What the change did", blocks)


def diff_sheets(diff: Diff) -> list[Sheet]:
    blame = [_blame_row(entry, diff.blamed[0]) for entry in diff.blamed]
    no_blame = [] if blame else [diff.not_run or "No matched operation has an error of its own."]
    differing = [entry for entry in diff.operations if entry.status is not Status.SAME or entry.unsure]
    differing.sort(key=lambda entry: (not entry.unsure, not entry.changes))
    changes = [Row([str(entry), str(entry.status)], entry.place, summary.change_text(entry)) for entry in differing]
    totals = [Row(cells[:4]) for cells in summary.cost_rows(diff)]
    costs = [SheetPart("", [summary.cost_caption(diff) + "."], ["", ">A", ">B", ">change"], totals)]
    return [
        Sheet("Blame", [SheetPart("", no_blame, ["operation", ">outputs gain", ">own SQNR"], blame)]),
        *([_repair_sheet(diff, diff.repair)] if diff.repair else []),
        Sheet("Changes", [SheetPart("", summary.sentences(diff)[:1], rows=changes)]),
        Sheet("Cost", costs + [_accounts(diff, measure) for measure in MEASURES.values()]),
        *_totals_sheets(diff),
    ]


def _totals_sheets(diff: Diff) -> Iterator[Sheet]:
    """The same columns as on the command line would not fit, so the smaller changes go under each row."""

    def row(total: DiffTotal) -> Row:
        differ, latency, *others, worst, gain = total.cells()
        name = Cell(shortened(total.title, 40), indent=total.depth or None)
        changes = [f"{title} {change}" for title, change in zip(COLUMNS[2:], others, strict=False) if change]
        cells: list[Content] = [name, f"×{total.copies:,}" if total.copies > 1 else "", latency, Cell(gain, tip=worst)]
        return Row(cells, total.foremost.place, ", ".join([f"{differ} differ", *changes]) if total.differing else None)

    totals, columns = DiffTotals(diff), ["", ">", ">latency", ">best repair"]
    if totals.tree.has_modules:
        lists = {By.MODULE: totals.outline(), By.ALIKE: totals.alike_operations()}
        parts = [SheetPart("", (), columns, list(map(row, found)), choice=str(by)) for by, found in lists.items()]
        yield Sheet("Totals", parts)


def _blame_row(entry: Entry, worst: Entry) -> Row:
    gain, most = entry.output_gain_db or 0, worst.output_gain_db or 0
    share = round(min(gain, FULL_BAR_DB) / min(most, FULL_BAR_DB), 3) if most else 0
    cells = [Cell(str(entry)), Cell(summary.gain_text(entry), share=share), Cell(decibels(entry.own_sqnr_db))]
    return Row(cells, entry.place, str(entry.cause) if entry.cause else None)


def _repair_sheet(diff: Diff, repair: Repair) -> Sheet:
    places = {origin.index: entry.place for entry in diff.operations for origin in entry.a_members}
    rows = []
    for step, (names, gain, reached, weights, arithmetic) in zip(
        repair.steps, summary.repair_rows(repair), strict=True
    ):
        place = next(filter(None, (places.get(origin.index) for origin in step.nodes)), None)
        rows.append(
            Row(
                [shortened(names, 80), gain, reached],
                place,
                f"{weights} of weights, {arithmetic} of the arithmetic in floats",
            )
        )
    steps = SheetPart("", summary.repair_sentences(diff)[:1], ["leave unquantised", ">gain", ">outputs"], rows)
    return Sheet("Repair", [steps, SheetPart("For the quantiser", [summary.to_paste(repair)])])


def _accounts(diff: Diff, measure: Measure) -> SheetPart:
    rows = [
        Row([str(entry or summary.OTHER_BUFFERS), _change(measure, change)], entry.place if entry else None)
        for entry, change in summary.accounts(diff, measure)[: 2 * MOST_SUMMARISED]
    ]
    return SheetPart(f"What accounts for the {measure.title}", rows=rows)


def entry_sheet(entry: Entry) -> Sheet:
    place = {"in A": _members(entry.a_members), "in B": _members(entry.b_members), "status": str(entry.status)}
    channel = summary.channel_text(entry)
    errors = {"outputs gain": summary.gain_text(entry)}
    errors |= {"own SQNR": decibels(entry.own_sqnr_db), "SQNR so far": decibels(entry.sqnr_db)}
    errors |= {"clipped": f"{entry.clipped:.2%}" if entry.clipped else "", "worst channel": channel}
    costs = [
        Row([muted(m.title), *(m.write(getattr(cost, m.field)) for cost in entry.costs)])
        for m in MEASURES.values()
        if any(getattr(cost, m.field) for cost in entry.costs)
    ]
    blocks = [
        SheetPart(paragraphs=[f"The likely cause is {entry.cause}."] if entry.cause else []),
        facts("", {**errors}),
        SheetPart("Its values", columns=[">from", "A", "B"], rows=list(_histograms(entry))),
        facts("The match", {**place, "unsure": entry.unsure}),
        SheetPart("What changed", entry.changes),
        SheetPart("Its cost", columns=["", ">A", ">B"], rows=costs),
    ]
    return Sheet(str(entry), blocks, shortened(entry.origin.name, 200), gain_color(entry))


def _histograms(entry: Entry) -> Iterator[Row]:
    """A bar's length is the square root of its share, so that the tails, where clipping shows, can be seen."""
    bins = entry.histograms.bins() if entry.histograms else []
    total, most = sum(a for _, a, _ in bins) or 1, max((max(a, b) for _, a, b in bins), default=0)
    for edge, *counts in bins:
        shares = [_percent(count / total) for count in counts]
        bars = [Cell(share, share=round(math.sqrt(n / most), 3)) for share, n in zip(shares, counts, strict=True)]
        yield Row([muted(f"{edge:.4g}"), *bars])


def _percent(share: float) -> str:
    if not share:
        return ""
    return f"{share:.1%}" if share >= 0.0005 else "<0.1%"


def depth_chart(diff: Diff) -> Chart | Sheet:
    """Bars for the own errors and a line for the error so far. The higher, the larger the error."""
    measured = [(entry, entry.own_sqnr_db, entry.sqnr_db) for entry in diff.operations if entry.sqnr_db is not None]
    finite = [db for _, *both in measured for db in both if db is not None and db < math.inf]
    if not finite:
        return message_sheet(DEPTH, diff.not_run or "Every matched result is equal in both models.")
    lowest = max(min(finite), -40)
    top = min(0, 20 * math.floor(lowest / 20))
    bottom = max(60, 20 * math.ceil(lowest / 20) + 20)

    def height(db: float | None) -> float:
        return 0 if db is None else round(bottom - min(max(db, top), bottom), 2)

    bars = []
    for position, (entry, own, so_far) in enumerate(measured):
        tip = f"{entry}\nown SQNR: {decibels(own)}\nSQNR so far: {decibels(so_far)}"
        bars.append(Bar(entry.place, position + 0.1, position + 0.9, 0, height(own), gain_color(entry), "", tip))
    curve = [(position, height(so_far)) for position, (_, _, so_far) in enumerate(measured)]
    marks = [Rule(height(db), f"{db} dB".replace("-", "−")) for db in range(top, bottom + 1, 20)]
    return Chart(
        DEPTH,
        "bars: own, coloured by gain; line: so far",
        "number",
        "marks",
        bars,
        curve=curve,
        ceiling=bottom - top,
        marks=marks,
    )


def _link(entry: Entry) -> Cell:
    return Cell(str(entry), color=gain_color(entry))


def _change(measure: Measure, change: float, text: str = "") -> Cell:
    return Cell(text or measure.signed(change), tone="muted" if not change else "good" if change < 0 else "bad")


def _members(origins: tuple[Origin, ...]) -> str:
    return ", ".join(f"@{origin.index} {origin.type}" for origin in origins)
