"""Where a diagram's boxes, arrows and frames lie, and the folding of a long, thin drawing into columns."""

from bisect import bisect
from dataclasses import dataclass, replace
from itertools import pairwise

SCREEN = (600, 760)  # the room that a drawing has, when it is shown at a size that can be read
MOST_COLUMNS = 3
GUTTER = 44
BEND = 14

Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # left, top, width, height


@dataclass(frozen=True)
class Geometry:
    """Positions, in the same order as the diagram's lists. The y axis points down."""

    boxes: list[Rectangle]
    arrows: list[list[Point]]  # the control points of a chain of cubic curves, then the arrow's tip
    frames: list[Rectangle]
    cyclic: frozenset[int] = frozenset()  # the arrows that close a cycle
    rough: bool = False  # Graphviz failed, so the boxes are in plain rows


def in_columns(placed: Geometry) -> Geometry:
    """Cuts a drawing where one arrow alone passes, if its pieces fit the screen much better side by side."""
    solids = [*placed.boxes, *placed.frames]
    xs = [*(x for left, _, w, _ in solids for x in (left, left + w)), *(x for arrow in placed.arrows for x, _ in arrow)]
    left, width = min(xs), max(xs) - min(xs)
    top = min(y for _, y, _, _ in solids)
    height = max(y + h for _, y, _, h in solids) - top

    def scale(count: int) -> float:
        return min(1, SCREEN[0] / (count * (width + GUTTER) - GUTTER), SCREEN[1] * count / height)

    count, places = max(range(1, MOST_COLUMNS + 1), key=scale), _cutting_places(placed)
    if not places or scale(count) < 1.1 * scale(1):
        return placed
    cuts = sorted({min(places, key=lambda y: abs(y - top - n * height / count)) for n in range(1, count)})
    if max(end - start for start, end in pairwise([top, *cuts, top + height])) > 0.75 * height:
        return placed

    def moved(x: float, y: float) -> Point:
        column = bisect(cuts, y)
        return round(x + column * (width + GUTTER), 1), round(y - [top, *cuts][column] + top, 1)

    def curve(points: list[Point]) -> list[Point]:
        column = bisect(cuts, points[0][1])
        if column == bisect(cuts, points[-1][1]):
            return [moved(*point) for point in points]
        gutter = left + (column + 1) * (width + GUTTER) - GUTTER / 2
        return _across(moved(*points[0]), moved(*points[-1]), gutter)

    boxes, frames = ([(*moved(x, y), w, h) for x, y, w, h in group] for group in (placed.boxes, placed.frames))
    return replace(placed, boxes=boxes, frames=frames, arrows=list(map(curve, placed.arrows)))


def _cutting_places(placed: Geometry) -> list[float]:
    solids = [*placed.boxes, *placed.frames]
    spans = [(min(y for _, y in arrow), max(y for _, y in arrow)) for arrow in placed.arrows]
    return [
        y
        for y in {top - 3 for _, top, _, _ in solids}
        if sum(low < y < high for low, high in spans) == 1 and not any(top <= y <= top + h for _, top, _, h in solids)
    ]


def _across(start: Point, tip: Point, gutter: float) -> list[Point]:
    """From the foot of one column, up the gutter, to the head of the next."""
    (x, y), (tip_x, tip_y) = start, tip
    low, high = y + BEND, tip_y - BEND - 6
    corners = [(x, low), (gutter, low), (gutter, high), (tip_x, high)]
    middles = [((a + c) / 2, (b + d) / 2) for (a, b), (c, d) in pairwise(corners)]
    ends = [*middles, (tip_x, tip_y - 5)]
    return [start, *(point for corner, end in zip(corners, ends, strict=True) for point in (corner, corner, end)), tip]
