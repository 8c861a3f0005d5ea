"""Lays out a diagram with Graphviz, or in plain rows if Graphviz fails."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from graphlib import TopologicalSorter

from engine.views.graph.diagram import Box, Diagram
from engine.views.graph.graphviz import LayoutError, render

TIME_LIMIT = 5.0  # seconds, for each of two attempts
POINTS = 72  # in an inch, which is Graphviz's unit of size
ROW = 80

Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # left, top, width, height


@dataclass(frozen=True)
class Geometry:
    """Positions, in the same order as the diagram's lists. The y axis points down."""

    boxes: list[Rectangle]
    arrows: list[list[Point]]  # the control points of a chain of cubic curves, then the arrow's tip
    frames: list[Rectangle]
    rough: bool = False  # Graphviz failed, so the boxes are in plain rows


def dot_svg(dot: str, time_limit: float = TIME_LIMIT) -> str:
    """Renders DOT as an <svg> element, without the XML header."""
    document = render(dot, "svg", time_limit)
    return document[document.index("<svg") :]


def geometry(drawn: Diagram, time_limit: float = TIME_LIMIT) -> Geometry:
    try:
        laid = json.loads(render(_skeleton(drawn), "json0", time_limit))
    except LayoutError:
        return _in_rows(drawn)
    objects = {item["name"]: item for item in laid.get("objects", ())}
    curves = {int(edge["id"]): _curve(edge.get("pos", "")) for edge in laid.get("edges", ())}
    boxes = [_around(_point(objects[f"n{number}"]["pos"]), box) for number, box in enumerate(drawn.boxes)]
    arrows = [curves.get(n) or _straight(boxes[a], boxes[b]) for n, (a, b) in enumerate(drawn.arrows)]
    return Geometry(boxes, arrows, [_frame(objects[f"cluster{n}"]["bb"]) for n in range(len(drawn.frames))])


def box_size(box: Box) -> tuple[int, int]:
    """Estimated, because the browser chooses the font. It is rounded up, so that a changed time rarely moves a box."""
    if box.kind in ("tensor", "constant", "copy"):
        return 12 + 6 * len(box.lines[0]), 16
    widest = max([7.2 * len(box.lines[0]), *(5.4 * len(line) for line in box.lines[1:])])
    return 20 * math.ceil((widest + (36 if box.kind == "permute" else 20)) / 20), 9 + 12 * len(box.lines)


def _skeleton(drawn: Diagram) -> str:
    """DOT with sizes and edges but no text, so that plans with the same structure share one cached layout."""
    lines = ['ranksep=0.17; nodesep=0.22; node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.5];']
    for number, box in enumerate(drawn.boxes):
        width, height = box_size(box)
        lines.append(f"n{number} [width={width / POINTS:.3f}, height={height / POINTS:.3f}];")
    for number, (_, members) in enumerate(drawn.frames):
        inside = " ".join(f"n{member};" for member in members)
        lines.append(f'subgraph cluster{number} {{ label=" "; fontsize=8; {inside} }}')
    lines += [f"n{source} -> n{target} [id={number}];" for number, (source, target) in enumerate(drawn.arrows)]
    return "digraph {\n" + "\n".join(lines) + "\n}"


def _in_rows(drawn: Diagram) -> Geometry:
    """The layout to use when Graphviz fails: each box is one row below its lowest predecessor."""
    above: dict[int, list[int]] = {number: [] for number in range(len(drawn.boxes))}
    for source, target in drawn.arrows:
        above[target].append(source)
    rows: dict[int, int] = {}
    filled: Counter[int] = Counter()
    boxes: dict[int, Rectangle] = {}
    for number in TopologicalSorter(above).static_order():
        rows[number] = row = max((rows[source] + 1 for source in above[number]), default=0)
        width, height = box_size(drawn.boxes[number])
        boxes[number] = (filled[row], row * ROW, width, height)
        filled[row] += width + 16
    arrows = [_straight(boxes[source], boxes[target]) for source, target in drawn.arrows]
    return Geometry([boxes[number] for number in above], arrows, [], rough=True)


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
