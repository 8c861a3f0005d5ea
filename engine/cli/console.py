"""What commands print. Results go to stdout; notes and progress go to stderr."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table

from engine.common.notes import merged
from engine.common.progress import Progress

PIPED_WIDTH = 200


def printable(text: str) -> str:
    """Names come from the model's file, so they must not steer the terminal or break its encoding."""
    shown = "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(printable(text))


def note(notes: Iterable[str]) -> None:
    for text in merged(notes):
        print(f"note: {printable(text)}", file=sys.stderr)


def failed(failures: Iterable[str]) -> int:
    """Prints why a command fails, and gives its exit status."""
    for text in failures:
        print(f"glassrun: {printable(text)}", file=sys.stderr)
    return 1


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*columns, box=None, pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*(printable(str(cell)) for cell in row))
    width = None if sys.stdout.isatty() else PIPED_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as drawn:
        console.print(grid)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Bar(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("", total=1)
        yield lambda fraction, doing: bar.update(task, completed=fraction, description=printable(doing))
