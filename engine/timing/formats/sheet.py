"""CSV as spreadsheets and device logs leave it: any delimiter, other text around it, numbers in local spelling."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from engine.errors import FileFormatError
from engine.text import from_cell

DELIMITERS = ",;\t|"
GROUPED = re.compile(r"[1-9]\d{0,2}([,.])\d{3}(\1\d{3})*")  # 1,234 or 1.234.567


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]  # by column
    surplus: list[str]  # the cells beyond the header's
    decimal_comma: bool  # other numbers of its sheet are written 1,5

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def mistake(self, column: str, wanted: str) -> FileFormatError:
        return FileFormatError(f"Line {self.line}: {column} must be {wanted}, not {self[column]!r:.60}.")

    def number(self, column: str) -> float:
        text = self._digits(column)
        mark = "," if self.decimal_comma else "."
        whole, _, fraction = text.partition(mark)
        if GROUPED.fullmatch(whole):
            if not (fraction or self.decimal_comma) and whole.count(",") == 1:
                raise self.mistake(column, "written without a comma, which could mark thousands or decimals here")
            whole = re.sub("[,.]", "", whole)
        try:
            return float(f"{whole}.{fraction}" if fraction else whole)
        except ValueError:
            raise self.mistake(column, "a number") from None

    def whole(self, column: str) -> int:
        text = self._digits(column)
        if GROUPED.fullmatch(text):
            return int(re.sub("[,.]", "", text)[:30])
        if not (value := self.number(column)).is_integer():
            raise self.mistake(column, "a whole number")
        return int(value)

    def _digits(self, column: str) -> str:
        return re.sub(r"[\s'’]", "", self[column])  # noqa: RUF001


@dataclass(frozen=True)
class Sheet:
    lines: list[str]
    header_line: int  # counted from 1
    delimiter: str
    columns: list[str]

    def rows(self) -> Iterator[Row]:
        """All below the header but empty rows, comments and repeats of the header."""
        body = self.lines[self.header_line :]
        reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True)
        try:
            read = [(self.header_line + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise FileFormatError(f"Line {self.header_line + reader.line_num} is not CSV: {error}.") from None
        decimal_comma = any(_has_decimal_comma(cell) for _, cells in read for cell in cells)
        for line, cells in read:
            if (
                any(cells)
                and not self.lines[line - 1].startswith("#")
                and list(map(_column_name, cells)) != self.columns
            ):
                by_column = dict(zip(self.columns, map(from_cell, cells), strict=False))
                yield Row(line, by_column, cells[len(self.columns) :], decimal_comma)


def find_sheet(text: str, *columns: str) -> Sheet | None:
    """The table under the first line that names all these columns."""
    lines = [line + "\n" for line in text.split("\n")]
    for number, line in enumerate(lines, 1):
        if len(line) < 2000 and columns[0] in _column_name(line):
            for delimiter in DELIMITERS:
                names = list(map(_column_name, line.split(delimiter)))
                if set(columns) <= set(names):
                    return Sheet(lines, number, delimiter, names)
    return None


def _column_name(cell: str) -> str:
    """`[avg ms]`, `avg_ms` and `"Avg MS"` are one column."""
    return re.sub(r"[^a-z0-9]", "", cell.lower().replace("µ", "u").replace("μ", "u"))


def _has_decimal_comma(cell: str) -> bool:
    return bool(re.fullmatch(r"[\d.\s]+,\d+([eE][-+]?\d+)?", cell)) and not GROUPED.fullmatch(cell)
