"""Reads CSV as spreadsheets and device logs save it: any delimiter, text above the header, local number formats."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from engine.common.text import from_cell
from engine.errors import FileFormatError

DELIMITERS = ",;\t| "

# The syntax of a number for each decimal mark. The other mark may separate thousands.
NUMBERS = {
    mark: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}(?P<gap>[{other}'\u2019_\s])\d{{3}}((?P=gap)\d{{3}})*([{mark}]\d*)?"
        rf"|(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d{{1,3}})?)"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class TableLine:
    line: int  # counted from 1
    text: str
    cells: dict[str, str]  # by column
    surplus: list[str]  # the cells beyond the last column
    decimal_marks: dict[str, str]  # for each column of numbers: "." or ",", or "" if the table does not show which

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, problem: str) -> FileFormatError:
        return FileFormatError(f"Line {self.line}: {problem}. The row is {self.text[:80]!r}.")

    def mistake(self, column: str, wanted: str) -> FileFormatError:
        return self.error(f"{column} must be {wanted}, not {self[column]!r:.60}")

    def check_width(self) -> None:
        if any(self.surplus):
            counts = f"{len(self.cells) + len(self.surplus)} values for {len(self.cells)} columns"
            raise self.error(f"it has {counts}. Put quotes around a value that holds the delimiter")

    def is_number(self, column: str) -> bool:
        return bool(_readings(self[column]))

    def number(self, column: str) -> float:
        return float(self._value(column, whole=False))

    def whole(self, column: str) -> int:
        return int(self._value(column, whole=True))

    def _value(self, column: str, whole: bool) -> Decimal:
        text, mark, readings = self[column], self.decimal_marks[column], _readings(self[column])
        value = readings.get(mark, next(iter(readings.values()), None))
        is_valid = value is not None and abs(value) < 1e99 and (not whole or value == int(value))
        is_stray_comma = not whole and mark == "." and "," in text  # it may be a decimal comma, typed out of habit
        if len(set(readings.values())) > 1 and (not mark or not is_valid or is_stray_comma):
            raise self.error(
                f"{column} is {text}, which may be a fraction or thousands. "
                f"Write {max(readings.values())} or {min(readings.values()):.4f}"
            )
        if value is None or not is_valid:
            raise self.mistake(column, "a whole number" if whole else "a number")
        return value


@dataclass(frozen=True)
class Table:
    lines: list[str]
    header_line: int  # counted from 1
    delimiter: str
    columns: list[str]

    def require(self, *columns: str) -> None:
        for column in columns:
            if (count := self.columns.count(column)) != 1:
                problem = "is there twice" if count else "is missing"
                raise FileFormatError(f"Line {self.header_line}: the column {column!r} {problem}. Correct the header.")

    def rows(self, wholes: Sequence[str] = (), decimals: Sequence[str] = ()) -> list[TableLine]:
        """The rows below the header, without empty ones, comments and repeats of the header.

        `wholes` and `decimals` name the columns that hold numbers. Only they can show which decimal mark is in use.
        """
        numeric = (*wholes, *decimals)
        rows, marks = [], dict.fromkeys(numeric, "")
        header = list(map(_column_name, _split(self.lines[self.header_line - 1], self.delimiter)))
        for line, cells in self._records():
            by_column = dict(zip(self.columns, map(from_cell, cells), strict=False))
            row = TableLine(line, self.lines[line - 1].rstrip("\n"), by_column, cells[len(self.columns) :], marks)
            is_comment = row.text.lstrip().startswith(("#", "```")) and not any(map(row.is_number, numeric))
            if any(cells) and not is_comment and list(map(_column_name, cells)) != header:
                rows.append(row)
        shown = {column: {self._mark_shown(row[column], column in wholes) for row in rows} - {""} for column in numeric}
        for column in numeric:
            # The column's own numbers come first, then the other columns'. With semicolons, neither mark is usual.
            candidates = shown[column] or set().union(*shown.values())
            if not candidates and self.delimiter != ";":
                candidates = {"."} if column in decimals or not any("." in row[column] for row in rows) else set()
            marks[column] = min(candidates) if len(candidates) == 1 else ""
        return rows

    def _mark_shown(self, cell: str, whole: bool) -> str:
        """The decimal mark that the cell must have been written with, or "" if it may be either."""
        readings = _readings(cell)
        if whole and self.delimiter != ",":
            readings = {mark: value for mark, value in readings.items() if value == value.to_integral_value()}
        return min(readings) if len(readings) == 1 else ""

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The first line and the cells of each record. A quoted cell may hold line breaks, but not other rows."""
        reader = csv.reader(self.lines[self.header_line :], delimiter=self.delimiter, skipinitialspace=True)
        line = self.header_line + 1
        try:
            for cells in reader:
                quoted_lines = (text for cell in cells for text in cell.split("\n")[1:])
                if any(text.count(self.delimiter) >= 2 and re.search(r"\d", text) for text in quoted_lines):
                    raise csv.Error("a quote opens here and takes in the rows below. Close it, or remove it")
                yield line, [cell.strip() for cell in cells]
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise FileFormatError(f"Line {line} is not CSV: {error}.") from None


def find_table(text: str, *columns: str) -> Table | None:
    """The table under the first line that names all these columns."""
    lines = [line + "\n" for line in text.split("\n")]
    headers = [(n, line) for n, line in enumerate(lines, 1) if len(line) < 100_000 and columns[0] in _column_name(line)]
    for delimiter in DELIMITERS:  # a space comes last, since a title may name the columns too
        for number, line in headers:
            names = list(map(_column_name, _split(line, delimiter)))
            if set(columns) <= set(names):
                return Table(lines, number, delimiter, names)
    return None


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _column_name(cell: str) -> str:
    """`[avg ms]`, `avg_ms` and `"Avg MS"` name the same column."""
    return re.sub(r"[^a-z0-9]", "", cell.lower().replace("µ", "u").replace("μ", "u"))


def _readings(cell: str) -> dict[str, Decimal]:
    """The cell's value under each decimal mark that makes it a number. Only a cell like 1.234 has two values."""
    cell = cell.removeprefix("'")  # a spreadsheet's sign for a number kept as text
    return {
        mark: Decimal(re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(",", "."))
        for mark, syntax in NUMBERS.items()
        if syntax.fullmatch(cell)
    }
