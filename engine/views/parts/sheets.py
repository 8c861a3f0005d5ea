"""Sheets: text and tables whose cells can be links or buttons. The viewer shows every string as plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from engine.ir import Graph, OperationIndex
from engine.views.parts.colors import backend_color

MOST_ROWS = 200


@dataclass(frozen=True)
class Replan:
    what: str  # describes the change, for the Undo button
    changes: Mapping[str, Any]  # the arguments of `replan`, and with a new model the `rewrites` that made it


@dataclass(frozen=True)
class Enter:
    """Opens a control-flow body. `path` has the title and graph of each body on the way to it, and then its own."""

    path: tuple[tuple[str, Graph], ...]
    selection: str | None = None


@dataclass(frozen=True)
class ShowSource:
    unit: OperationIndex


@dataclass(frozen=True)
class ShowValues:
    """Opens the selected tensor's values."""


Action = Replan | Enter | ShowSource | ShowValues


@dataclass(frozen=True)
class Cell:
    text: str
    key: str | None = None  # makes it a link that selects this key
    action: Action | None = None  # makes it a button
    opens: str | None = None  # makes it a button that draws this level of the graph
    color: str | None = None  # draws a dot of this colour before the text
    tone: str | None = None  # "muted", "strong", "good" or "bad"
    tip: str | None = None
    share: float | None = None  # draws a bar of this length, from 0 to 1, behind the text
    indent: int | None = None  # its depth in a tree


Content = str | Cell | Sequence[Cell]
Entries = dict[str, Content | None]


@dataclass(frozen=True)
class Row:
    cells: Sequence[Content]
    key: str | None = None  # what a click on it selects
    note: str | None = None  # a second line under it


@dataclass
class SheetPart:
    """A heading, paragraphs, a table and a row of buttons, any of which may be absent.

    A column whose title starts with `>` is aligned right.
    """

    title: str = ""
    paragraphs: Sequence[str] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Row] = ()
    buttons: Sequence[Cell] = ()
    choice: str | None = None  # of a sheet's parts that have one, the reader chooses which is shown
    is_lead: bool = False  # its title is the sheet's one answer, in large type
    inside: Sequence["SheetPart"] = ()  # makes it a fold: one line, with `answer` at its end, that a click opens
    answer: Cell | None = None

    def __post_init__(self) -> None:
        if len(self.rows) > MOST_ROWS:
            self.paragraphs = [*self.paragraphs, f"Showing the first {MOST_ROWS} of {len(self.rows):,} rows."]
            self.rows = self.rows[:MOST_ROWS]


@dataclass
class Sheet:
    title: str
    blocks: list[SheetPart]
    caption: str = ""
    color: str | None = None
    lit: list[str] = field(default_factory=list)  # in the inspector: the keys to highlight with the selection
    kind: str = "sheet"


def facts(title: str, entries: Entries) -> SheetPart:
    """A table of names and values. Entries with no value are left out."""
    return SheetPart(title, rows=[Row([muted(name), value]) for name, value in entries.items() if value])


def fold(title: str, answer: Cell | None, inside: Sequence[SheetPart], buttons: Sequence[Cell] = ()) -> SheetPart:
    """The viewer remembers by its title that it is open. With nothing inside, it is not shown."""
    return SheetPart(title, buttons=buttons, inside=inside, answer=answer)


def muted(text: str) -> Cell:
    return Cell(text, tone="muted")


def links(keys: Sequence[object], most: int = 12) -> list[Cell]:
    rest = [muted(f"+{len(keys) - most:,}")] if len(keys) > most else []
    return [*(Cell(str(key), str(key)) for key in keys[:most]), *rest]


def backend_cell(name: str, strong: bool = False) -> Cell:
    return Cell(name, color=backend_color(name), tone="strong" if strong else None)


def message_sheet(title: str, message: str) -> Sheet:
    return Sheet(title, [SheetPart(paragraphs=[message])])
