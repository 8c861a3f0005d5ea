"""Lays out a diagram with Graphviz, or in plain rows if Graphviz fails."""

import json
import math
from collections import Counter

from engine.views.graph.boxes import Box
from engine.views.graph.diagram import Diagram
from engine.views.graph.geometry import Geometry, Point, Rectangle, in_columns
from engine.views.graph.graphviz import LayoutError, render
from engine.views.graph.rows import Rows, in_rows

TIME_LIMIT = 5.0  # seconds, for each of two attempts
POINTS = 72  # in an inch, which is Graphviz's unit of size
ROW = 80
SHARES = 4  # the height of the bar of backends in a closed box
PILE = 8  # the room for the boxes behind a stack
GAP = 16
OVERVIEW_ROW, WIDE_ROW = 420, 900  # the widths that a row may always have


def dot_svg(dot: str, time_limit: float = TIME_LIMIT) -> str:
    """Renders DOT as an <svg> element, without the XML header."""
    document = render(dot, "svg", time_limit)
    return document[document.index("<svg") :]


def geometry(drawn: Diagram, time_limit: float = TIME_LIMIT) -> Geometry:
    rows = _rows(drawn)
    try:
        laid = json.loads(render(_skeleton(drawn, rows), "json0", time_limit))
    except LayoutError:
        return _plain(drawn, rows)
    objects = {item["name"]: item for item in laid.get("objects", ())}
    curves = {int(edge["id"]): _curve(edge.get("pos", "")) for edge in laid.get("edges", ())}
    boxes = [_around(_point(objects[f"n{number}"]["pos"]), box) for number, box in enumerate(drawn.boxes)]
    arrows = [curves.get(n) or _straight(boxes[a], boxes[b]) for n, (a, b) in enumerate(drawn.arrows)]
    frames = [_frame(objects[f"cluster{n}"]["bb"]) for n in range(len(drawn.frames))]
    cyclic = frozenset(n for n, (a, b) in enumerate(drawn.arrows) if rows.of_box[b] <= rows.of_box[a])
    placed = Geometry(boxes, arrows, frames, cyclic)
    return in_columns(placed) if drawn.is_overview else placed


def box_size(box: Box) -> tuple[int, int]:
    """Estimated, because the browser chooses the font. It is rounded up, so that a changed time rarely moves a box."""
    if box.kind in ("tensor", "constant", "copy"):
        return 12 + 6 * len(box.lines[0]), 16
    title = 7.2 * len(box.lines[0]) + (16 if box.group else 0)
    widest = max([title, *(5.4 * len(line) for line in box.lines[1:])])
    width = 20 * math.ceil((widest + (32 if box.kind == "permute" else 14)) / 20)
    return width, 9 + 12 * len(box.lines) + (SHARES if box.shares else 0)


def _skeleton(drawn: Diagram, rows: Rows) -> str:
    """DOT with sizes and edges but no text, so that plans with the same structure share one cached layout."""
    lines = ['ranksep=0.17; nodesep=0.22; node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.5];']
    for number, box in enumerate(drawn.boxes):
        width, height = (length + (PILE if box.is_stack else 0) for length in box_size(box))
        lines.append(f"n{number} [width={width / POINTS:.3f}, height={height / POINTS:.3f}];")
    numbers = {frames: number for number, frames in enumerate(drawn.frames)}
    for frames, members in drawn.frames.items():
        inside = 'label=" "; fontsize=8; ' + " ".join(f"n{member};" for member in members)
        for depth in range(len(frames), 0, -1):  # Graphviz joins subgraphs that have the same name
            inside = f"subgraph cluster{numbers[frames[:depth]]} {{ {inside} }}"
        lines.append(inside)
    for rank, end in (("source", 0), ("sink", 1)):  # beside the open module they would widen the drawing
        if outside := sorted({arrow[end] for arrow in drawn.arrows if drawn.boxes[arrow[end]].outside}):
            lines.append(f"{{ rank={rank}; {' '.join(f'n{number};' for number in outside)} }}")
    for number, (source, target) in enumerate(drawn.arrows):
        drop = rows.of_box[target] - rows.of_box[source]
        length = "constraint=false" if drop < 1 else f"minlen={drop if rows.is_limited else 1}"
        lines.append(f"n{source} -> n{target} [id={number}, {length}];")
    return "digraph {\n" + "\n".join(lines) + "\n}"


def _rows(drawn: Diagram) -> Rows:
    """No row is much wider than the drawing would be as a square, so a wide fan becomes a block and not a line."""
    sizes = [(width + GAP, height + GAP) for width, height in map(box_size, drawn.boxes)]
    side = math.sqrt(sum(width * height for width, height in sizes))
    room = max(OVERVIEW_ROW, side) if drawn.is_overview else max(WIDE_ROW, 1.5 * side)
    return in_rows([width for width, _ in sizes], drawn.arrows, room)


def _plain(drawn: Diagram, rows: Rows) -> Geometry:
    """The layout to use when Graphviz fails."""
    filled: Counter[int] = Counter()
    boxes: list[Rectangle] = []
    for box, row in zip(drawn.boxes, rows.of_box, strict=True):
        width, height = box_size(box)
        boxes.append((filled[row], row * ROW, width, height))
        filled[row] += width + GAP
    return Geometry(boxes, [_straight(boxes[source], boxes[target]) for source, target in drawn.arrows], [], rough=True)


def _straight(source: Rectangle, target: Rectangle) -> list[Point]:
    start, tip = (source[0] + source[2] / 2, source[1] + source[3]), (target[0] + target[2] / 2, target[1])
    end = (tip[0], tip[1] - 5)
    return [start, start, end, end, tip]


def _point(written: str) -> Point:
    x, y = written.split(",")[-2:]
    return round(float(x), 1), -round(float(y), 1)


def _around(centre: Point, box: Box) -> Rectangle:
    width, height = box_size(box)
    return round(centre[0] - width / 2, 1), round(centre[1] - height / 2, 1), width, height


def _curve(written: str) -> list[Point]:
    """Graphviz writes the arrow's tip first, and the viewer wants it last."""
    points = [_point(part) for part in written.split()]
    return points[1:] + points[:1]


def _frame(written: str) -> Rectangle:
    left, bottom, right, top = map(float, written.split(","))
    return left, -top, right - left, top - bottom
