"""Deals a diagram's boxes into rows of a limited width. Graphviz alone would make a row as wide as the graph allows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Rows:
    of_box: list[int]
    is_limited: bool  # some box had to leave its row


def in_rows(widths: Sequence[float], arrows: Iterable[tuple[int, int]], room: float) -> Rows:
    """Every arrow goes down, except one that closes a cycle. Closed modules can form one."""
    above: list[list[int]] = [[] for _ in widths]
    below: list[list[int]] = [[] for _ in widths]
    for source, target in arrows:
        above[target].append(source)
        below[source].append(target)
    order, rows, is_limited = list(_predecessors_first(above)), {}, False
    filled: Counter[int] = Counter()

    def place(box: int, row: int, step: int) -> None:
        nonlocal is_limited
        while filled[row] and filled[row] + widths[box] > room:
            row, is_limited = row + step, True
        rows[box] = row
        filled[row] += round(widths[box])

    # Each box goes as high as it can. Then the inputs go just above their first users.
    for box in order:
        if above[box]:
            place(box, max(rows.get(source, 0) for source in above[box]) + 1, 1)
    for box in reversed(order):
        if box not in rows:
            place(box, min((rows[target] for target in below[box]), default=1) - 1, -1)
    top = min(rows.values(), default=0)
    return Rows([rows[box] - top for box in range(len(widths))], is_limited)


def _predecessors_first(above: Sequence[Sequence[int]]) -> Iterator[int]:
    seen: set[int] = set()
    waiting = [(box, False) for box in reversed(range(len(above)))]
    while waiting:
        box, is_ready = waiting.pop()
        if is_ready:
            yield box
        elif box not in seen:
            seen.add(box)
            waiting += [(box, True), *((source, False) for source in above[box])]
