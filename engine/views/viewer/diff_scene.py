"""A Diff in the linked viewer: two graphs with one selection, the error along the depth, and the tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from string import Template

from engine.diffing.result import Diff, Entry, Status
from engine.diffing.summary import MEASURES, Measure, gain_text
from engine.ir import OperationIndex
from engine.views.graph.diagram import Box, Detail, diagram
from engine.views.panels.diff_sheets import (
    ERROR_COLORS,
    GAIN_COLORS,
    depth_chart,
    diff_sheets,
    entry_sheet,
    error_color,
    gain_color,
    summary_sheet,
)
from engine.views.parts.colors import CHANGED, NEUTRAL
from engine.views.parts.sheets import Sheet, message_sheet
from engine.views.parts.subject import Subject, operand_in
from engine.views.viewer import FOLDER, STYLE, standalone_module
from engine.views.viewer.report import MOST_SHEETS
from engine.views.viewer.scene import Column, Drawing, Scene, SearchEntry, Slot, laid_out, to_json

STATUS_COLORS = {Status.ADDED: "#009E73", Status.REMOVED: "#D55E00", Status.CHANGED: CHANGED, Status.SAME: NEUTRAL}
MUCH_MORE, MORE, LESS, MUCH_LESS = "#B2182B", "#E69F00", "#88CCEE", "#2F86C5"
LISTED = "#009E73"
LEFT_OUT = "This file has details for the largest errors only. Open the models in the app for the rest."

Coloring = tuple[Mapping[str, str], Callable[[Sequence[Entry]], str]]  # a legend, and the colour of a box's entries


class DiffView:
    def __init__(self, diff: Diff) -> None:
        self.diff = diff
        self.entries = {entry.place: entry for entry in diff.operations}
        self._subjects = [Subject(plan.model) for plan in diff.plans]
        repaired = {origin.index for origin in diff.repair.nodes} if diff.repair else set()
        self._listed = {x for x in diff.operations if any(origin.index in repaired for origin in x.a_members)}
        self._colorings = dict(_colorings(diff, self._listed))
        self._entry_of: list[dict[OperationIndex, Entry]] = []
        for subject, members in zip(self._subjects, ("a_members", "b_members"), strict=True):
            by_number = {origin.index: entry for entry in diff.operations for origin in getattr(entry, members)}
            numbers = ((index, operation.file_index) for index, operation in subject.graph.operations.items())
            self._entry_of.append({index: by_number[number] for index, number in numbers if number in by_number})

    def opened(self, selection: str | None) -> tuple[str, ...]:
        """For each graph that is too large to draw whole, the section with the selection, or else with the worst."""
        wanted = self.entries.get(selection or "", self.diff.worst)
        return tuple(
            next((part.key for part in subject.sections if wanted in map(entry_of.get, part.members) and wanted), "S0")
            for subject, entry_of in zip(self._subjects, self._entry_of, strict=True)
        )

    def scene(self, opened: Sequence[str]) -> Scene:
        a, b = (self._drawing(side, opened[side]) for side in (0, 1))
        columns = [
            Column([Slot([a], 1.5), Slot([depth_chart(self.diff)])]),
            Column([Slot([b], 1.5), Slot(diff_sheets(self.diff))]),
        ]
        searchable = [
            SearchEntry(
                key, entry.origin.type, " ".join(dict.fromkeys(x.name for x in entry.b_members + entry.a_members))
            )
            for key, entry in self.entries.items()
        ]
        name = " ".join(f"{plan.model.name} {plan.model.digest}" for plan in self.diff.plans)
        return Scene(name, columns, searchable, [], [])

    def sheet(self, selection: str | None) -> Sheet:
        return entry_sheet(self.entries[selection]) if selection in self.entries else summary_sheet(self.diff)

    def _drawing(self, side: int, section: str) -> Drawing:
        subject, entry_of, letter = self._subjects[side], self._entry_of[side], "AB"[side]
        drawn = diagram(subject, Detail(tensors=False, opened=(section,)))
        drawn.boxes = [_annotated(box, entry_of, self._listed) for box in drawn.boxes]
        drawn.frames = []
        drawing = laid_out(subject, drawn, letter, f"diff-{letter}")
        for shape, box in zip(drawing.shapes, drawn.boxes, strict=True):
            entries = [entry_of[index] for index in box.members if index in entry_of]
            shape.key = self._key(side, box.key, entries)
            shape.members = [entry.place for entry in entries] if box.kind == "group" else ()
            if entries:
                shape.colors = {name: color(entries) for name, (_, color) in self._colorings.items()}
        for arrow in drawing.arrows:
            arrow.key = self._key(side, arrow.key, [])
        caption = subject.graph.name
        if subject.sections:
            caption += " (the sections away from the selection are closed)"
        return replace(
            drawing, caption=caption, legends={name: legend for name, (legend, _) in self._colorings.items()}
        )

    def _key(self, side: int, key: str, entries: Sequence[Entry]) -> str:
        """A section stands for its worst operation, and a tensor for the operation that writes it."""
        if entries:
            return min(entries, key=_rank).place
        operand, defs = operand_in(key), self._subjects[side].graph.defs
        writer = self._entry_of[side].get(defs[operand]) if operand is not None and operand in defs else None
        return writer.place if writer else f"%{'AB'[side]}{key[1:]}"


def _rank(entry: Entry) -> tuple[float, float]:
    return entry.effect.rank if entry.effect else float("inf"), _own_db(entry)


def _own_db(entry: Entry) -> float:
    return float("inf") if entry.own_sqnr_db is None else entry.own_sqnr_db


def _annotated(box: Box, entry_of: Mapping[OperationIndex, Entry], listed: set[Entry]) -> Box:
    """Writes the repair, the gain or the status in the box, so that colour is not the only sign of it."""
    entry = entry_of.get(box.members[0]) if box.kind == "operation" else None
    if entry is None:
        return box
    remark = "" if entry.status is Status.SAME or entry.own_sqnr_db is not None else str(entry.status)
    if gain_color(entry) != NEUTRAL:
        remark = "all the error" if entry.output_gain_db == float("inf") else gain_text(entry)
    if entry in listed:
        remark = f"{remark} · keep float" if remark else "keep float"
    line = " · ".join(filter(None, [box.lines[1], remark, entry.unsure and "unsure"]))
    return replace(box, lines=(box.lines[0], line, *box.lines[2:]))


def _colorings(diff: Diff, listed: set[Entry]) -> Iterator[tuple[str, Coloring]]:
    if diff.worst and gain_color(diff.worst) != NEUTRAL:
        gains = {f"≥{db} dB": color for db, color in GAIN_COLORS.items()}
        yield "outputs gain", (gains, lambda entries: gain_color(min(entries, key=_rank)))
    if listed:
        yield (
            "repair",
            ({"leave unquantised": LISTED}, lambda entries: NEUTRAL if listed.isdisjoint(entries) else LISTED),
        )
    if diff.blamed:
        legend = {f"<{db}": color for db, color in ERROR_COLORS.items() if db < float("inf")}
        legend["more dB"] = ERROR_COLORS[float("inf")]
        yield "own SQNR", (legend, lambda entries: error_color(min(map(_own_db, entries))))
    statuses = {str(status): color for status, color in STATUS_COLORS.items()}
    yield (
        "status",
        (statuses, lambda entries: STATUS_COLORS[min((x.status for x in entries), key=[*STATUS_COLORS].index)]),
    )
    for measure in MEASURES.values():
        if largest := max((abs(measure.change(entry.costs)) for entry in diff.operations), default=0):
            yield f"change in {measure.title}", _by_change(measure, largest)


def _by_change(measure: Measure, largest: float) -> Coloring:
    def color(entries: Sequence[Entry]) -> str:
        change = sum(measure.change(entry.costs) for entry in entries)
        if abs(change) > largest / 2:
            return MUCH_MORE if change > 0 else MUCH_LESS
        return MORE if change > 0 else LESS if change < 0 else NEUTRAL

    legend = {f"to {measure.signed(largest)}": MUCH_MORE, "more": MORE, "less": LESS}
    return legend | {f"to {measure.signed(-largest)}": MUCH_LESS}, color


def diff_report(diff: Diff) -> str:
    """The same view as one HTML file that works offline."""
    view = DiffView(diff)
    scene = view.scene(view.opened(None))
    keys = list(dict.fromkeys([*(entry.place for entry in diff.blamed), *view.entries]))[:MOST_SHEETS]
    ports = [
        x.key
        for column in scene.columns
        for x in getattr(column.slots[0].panels[0], "shapes", ())
        if x.key not in view.entries
    ]
    data = {
        "scene": scene,
        "sections": {},
        "summary": summary_sheet(diff),
        "sheets": {key: view.sheet(key) for key in (*keys, *ports)},
        "absent": message_sheet("Not in this file", LEFT_OUT),
    }
    return Template((FOLDER / "report.html").read_text(encoding="utf-8")).substitute(
        name=escape(" → ".join(plan.model.name for plan in diff.plans)),
        facts="",
        style=STYLE,
        script=standalone_module(FOLDER / "report.js"),
        data=to_json(data),
    )
