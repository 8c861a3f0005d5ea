"""A Diff in the linked viewer: two graphs with one selection, the error along the depth, and the tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from html import escape
from string import Template
from typing import Any

from engine.diffing.result import Diff, Entry, Status
from engine.diffing.summary import MEASURES, Measure, gain_text
from engine.ir import OperationIndex
from engine.modules import Group, GroupKind
from engine.views.graph.boxes import Box
from engine.views.graph.diagram import Detail, diagram, levels_of
from engine.views.graph.navigation import level_showing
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
from engine.views.parts.sheets import Row, Sheet, SheetPart, message_sheet
from engine.views.parts.subject import Subject, operand_in, operation_in
from engine.views.viewer import FOLDER, STYLE, standalone_module
from engine.views.viewer.report import MOST_SHEETS
from engine.views.viewer.scene import Canvas, Column, Drawing, Scene, SearchEntry, Slot, all_levels, laid_out, to_json

STATUS_COLORS = {Status.ADDED: "#009E73", Status.REMOVED: "#D55E00", Status.CHANGED: CHANGED, Status.SAME: NEUTRAL}
MUCH_MORE, MORE, LESS, MUCH_LESS = "#B2182B", "#E69F00", "#88CCEE", "#2F86C5"
LISTED = "#009E73"
SIDES = "AB"
DETAIL = Detail(tensors=False)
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

    def levels_after(self, event: Mapping[str, Any], levels: Sequence[str]) -> list[str]:
        """Each graph follows the selection, and opens a module with the other if it has one of that name."""
        after = list(levels)
        for side, (letter, subject) in enumerate(zip(SIDES, self._subjects, strict=True)):
            known = levels_of(subject, DETAIL)
            if known and "open" in event:
                group = known.tree.groups.get(str(event["open"]))
                if group and (event.get("title") == letter or group.kind is not GroupKind.SECTION):
                    after[side] = group.key
            elif known and letter not in event.get("drawn", ()):
                entry = self.entries.get(key := str(event.get("select")))
                own = (str(index) for index, found in self._entry_of[side].items() if found is entry)
                level = level_showing(subject, known, next(own, key if entry is None else None))
                after[side] = level.key if level else after[side]
        return after

    def scene(self) -> Scene:
        columns = [
            Column([Slot([Canvas("A")], 1.5), Slot([depth_chart(self.diff)])]),
            Column([Slot([Canvas("B")], 1.5), Slot(diff_sheets(self.diff))]),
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
        if selection in self.entries:
            return entry_sheet(self.entries[selection])
        if selection is None or selection not in self._groups:
            return summary_sheet(self.diff)
        groups = self._groups[selection]
        inside = dict.fromkeys(entry for side, group in groups for entry in self._entries(side, group.members))
        rows = [Row([x.place, x.origin.type, _remark(x, self._listed)], x.place) for x in sorted(inside, key=_rank)]
        group, part = groups[0][1], SheetPart("Its operations, the most harmful first", rows=rows)
        return Sheet(group.title, [part], group.path, lit=[entry.place for entry in inside])

    def drawing(self, side: int, detail: Detail) -> Drawing:
        subject, letter = self._subjects[side], SIDES[side]
        drawn = diagram(subject, detail)
        drawn.boxes = [_annotated(box, self._entries(side, box.members), self._listed) for box in drawn.boxes]
        drawing = laid_out(subject, detail, drawn, letter, f"diff-{letter}")
        for shape, box in zip(drawing.shapes, drawn.boxes, strict=True):
            entries = self._entries(side, box.members)
            shape.key = self._key(side, box.key)
            shape.members = [entry.place for entry in entries] if box.group else ()
            if entries:
                shape.colors = {name: color(entries) for name, (_, color) in self._colorings.items()}
        for arrow in drawing.arrows:
            arrow.key = self._key(side, arrow.key)
        for frame in drawing.frames:
            frame.key = self._key(side, frame.key)
        legends = {name: legend for name, (legend, _) in self._colorings.items()}
        return replace(drawing, caption=subject.graph.name, legends=legends)

    def drawings(self, levels: Sequence[str]) -> list[Drawing]:
        return [self.drawing(side, replace(DETAIL, inside=level)) for side, level in enumerate(levels)]

    def every_level(self) -> dict[str, dict[str, Drawing]]:
        subjects = enumerate(self._subjects)
        return {SIDES[side]: all_levels(subject, partial(self.drawing, side), DETAIL) for side, subject in subjects}

    @cached_property
    def _groups(self) -> dict[str, list[tuple[int, Group]]]:
        found = defaultdict(list)
        for side, subject in enumerate(self._subjects):
            for group in subject.module_levels.tree.groups.values():
                found[self._key(side, group.key)].append((side, group))
        return dict(found)

    def _entries(self, side: int, members: Sequence[OperationIndex]) -> list[Entry]:
        return [self._entry_of[side][index] for index in members if index in self._entry_of[side]]

    def _key(self, side: int, key: str) -> str:
        """The graphs share the keys of matched operations and of modules. A tensor has that of its writer."""
        subject, operand, writer = self._subjects[side], operand_in(key), operation_in(key)
        if group := subject.module_levels.tree.groups.get(key):
            return f"{key} of {SIDES[side]}" if group.kind is GroupKind.SECTION else key
        if operand is not None:
            writer = subject.graph.defs.get(operand)
        entry = None if writer is None else self._entry_of[side].get(writer)
        return entry.place if entry else f"{key[0]}{SIDES[side]}{key[1:]}"


def _rank(entry: Entry) -> tuple[float, float]:
    return entry.effect.rank if entry.effect else float("inf"), _own_db(entry)


def _own_db(entry: Entry) -> float:
    return float("inf") if entry.own_sqnr_db is None else entry.own_sqnr_db


def _annotated(box: Box, entries: Sequence[Entry], listed: set[Entry]) -> Box:
    """Writes the repair, the gain or the status in the box, so that colour is not the only sign of it.

    A closed box names its most harmful operation.
    """
    worst = min(entries, key=_rank, default=None)
    if worst is None or not (remark := _remark(worst, listed)):
        return box
    if box.group:
        return replace(box, lines=(*box.lines, f"{worst.origin.type}: {remark}"))
    place = next(row for row, line in enumerate(box.lines) if line == box.key)
    return replace(box, lines=(*box.lines[:place], f"{box.key} · {remark}", *box.lines[place + 1 :]))


def _remark(entry: Entry, listed: set[Entry]) -> str:
    remark = "" if entry.status is Status.SAME or entry.own_sqnr_db is not None else str(entry.status)
    if gain_color(entry) != NEUTRAL:
        remark = "all the error" if entry.output_gain_db == float("inf") else gain_text(entry)
    return " · ".join(filter(None, [remark, "keep float" if entry in listed else "", "unsure" if entry.unsure else ""]))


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
    levels = view.every_level()
    keys = list(dict.fromkeys([*(entry.place for entry in diff.blamed), *view.entries]))[:MOST_SHEETS]
    drawings = [drawing for side in levels.values() for drawing in side.values()]
    others = (x.key for drawing in drawings for x in (*drawing.shapes, *drawing.frames) if x.key not in view.entries)
    data = {
        "scene": view.scene(),
        "levels": levels,
        "summary": summary_sheet(diff),
        "sheets": {key: view.sheet(key) for key in (*keys, *list(dict.fromkeys(others))[:MOST_SHEETS])},
        "absent": message_sheet("Not in this file", LEFT_OUT),
    }
    return Template((FOLDER / "report.html").read_text(encoding="utf-8")).substitute(
        name=escape(" → ".join(plan.model.name for plan in diff.plans)),
        facts="",
        style=STYLE,
        script=standalone_module(FOLDER / "report.js"),
        data=to_json(data),
    )
