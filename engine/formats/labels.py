"""The names of a classifier's classes, from a user's list or from the model's own file."""

import ast
import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from itertools import dropwhile

from engine.common.schema import errors_at
from engine.common.text import decode_text
from engine.errors import FileFormatError

MOST_BYTES = 2 << 20
MOST_CLASSES = 100_000
LONGEST_LINE = 300
METADATA_KEYS = ("labels", "names", "classes", "class_names", "id2label", "image.labels")
FORMS = "Give one label on each line, a JSON list, or a JSON object from class numbers to labels."
_NUMBER = r'"?(?P<number>\d{1,6})(?:\.0)?"?'
_SPACED = rf"{_NUMBER}\s+(?P<label>.+)"  # this may just as well be a label that begins with a number
_NUMBERED = (rf"{_NUMBER}\s*[:,;\t]\s*(?P<label>.+)", rf"(?P<label>.+)[,;\t] ?{_NUMBER}")

Labels = tuple[str, ...]  # by class number; a class without a name has ""


def read_labels(data: bytes) -> Labels:
    if len(data) > MOST_BYTES:
        raise FileFormatError(f"A list of labels may take {MOST_BYTES:,} bytes, and this one takes {len(data):,}.")
    with errors_at("The list of labels cannot be read. "):
        text = decode_text(data, unicode_only=True)
    return _parse(text)


def labels_in_metadata(metadata: Mapping[str, str]) -> Labels:
    """ONNX has no standard key for labels, so this tries the usual ones. An entry that holds none is ignored."""
    for key, value in metadata.items():
        if key.lower() in METADATA_KEYS and len(value) <= MOST_BYTES:
            is_one_line = "\n" not in value.strip() and not value.lstrip().startswith(("[", "{"))
            try:
                return _parse(value.replace(",", "\n") if is_one_line else value)
            except FileFormatError:
                continue
    return ()


def labels_in_archive(model: bytes) -> Labels:
    """TFLite's metadata writer appends the label file to the model, in a zip archive."""
    try:
        with zipfile.ZipFile(io.BytesIO(model)) as archive:
            names = [name for name in archive.namelist() if "label" in name.lower()]
            return read_labels(archive.open(names[0]).read(MOST_BYTES + 1)) if names else ()
    except (zipfile.BadZipFile, zlib.error, FileFormatError, OSError, EOFError, ValueError, RuntimeError):
        return ()  # most models have no archive, and a damaged one must not stop the model from opening


def _parse(text: str) -> Labels:
    text = text.strip()
    if not text:
        raise FileFormatError(f"The list of labels is empty. {FORMS}")
    names = _literal(text) if re.match(r"""\{|\[\s*["'\[]""", text) else _lines(text)
    if not names or min(names) < 0 or max(names) >= MOST_CLASSES:
        raise FileFormatError(f"The classes must have numbers from 0 to {MOST_CLASSES - 1:,}. {FORMS}")
    return tuple(names.get(number, "") for number in range(max(names) + 1))


def _lines(text: str) -> dict[int, str]:
    lines = [line[:LONGEST_LINE] for raw in text.split("\n") if (line := raw.strip(" \t"))]
    cells = [cell for line in lines if (cell := line.strip(" \t,;"))]  # without a spreadsheet's empty cells
    if numbered := _numbered(cells):
        return numbered
    if cells and all(line.endswith((",", ";")) for line in lines):
        lines = cells
    return dict(enumerate(map(_unquoted, lines)))


def _numbered(lines: list[str]) -> dict[int, str] | None:
    """The labels of a list such as `7 truck` or `truck,7`. None if the numbers may be part of the labels."""
    for pattern in (*_NUMBERED, _SPACED):
        matches = [re.fullmatch(pattern, line) for line in lines]
        rows = list(dropwhile(lambda match: match is None, matches))  # the lines before them are headings
        labels = {int(row["number"]): _unquoted(row["label"]) for row in rows if row}
        if len(labels) < len(rows) or len(labels) <= max(len(lines) / 2, 1) or min(labels) > 1:
            continue
        if pattern == _SPACED and _are_amounts(labels, has_headings=len(rows) < len(lines)):
            continue
        return labels
    return None


def _are_amounts(labels: Mapping[int, str], has_headings: bool) -> bool:
    """As in `1 star, 2 stars`, whose words repeat, or `fist, 1 finger`, whose heading is class 0."""
    words = {label.removesuffix("s") for label in labels.values()}
    return len(words) <= len(labels) / 2 or (has_headings and 0 not in labels)


def _unquoted(label: str) -> str:
    is_quoted = len(label) > 2 and label.startswith('"') and label.count('"') > 1
    return next(csv.reader([label]))[0] if is_quoted else label


def _literal(text: str) -> dict[int, str]:
    """JSON, or the Python literal that Ultralytics writes. Neither parser runs any code."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
            entries = value.get("id2label", value).items() if isinstance(value, dict) else enumerate(value)
            # Keras's list gives each class as [identifier, label].
            return {int(number): str(name[-1] if isinstance(name, list) else name) for number, name in entries}
        except (ValueError, TypeError, SyntaxError, AttributeError, IndexError, OverflowError, RecursionError):
            continue
        except MemoryError:  # how Python's parser refuses deep nesting
            break
    raise FileFormatError(f"The list of labels cannot be read. {FORMS}")
