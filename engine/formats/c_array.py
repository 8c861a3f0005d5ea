"""A TFLite file inside a C or C++ source, as `xxd -i` and TFLite Micro's examples write it."""

import re

from engine.common.text import decode_text
from engine.errors import ModelError

START_BYTES = 1 << 16  # a licence and some declarations may come before the array
IDENTIFIER = re.compile(r"0x54\s*,\s*0x46\s*,\s*0x4c\s*,\s*0x33\b|\b84\s*,\s*70\s*,\s*76\s*,\s*51\b", re.IGNORECASE)
COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
INITIALIZER = re.compile(r"\{([^{}]*)(\}|\Z)")
BINARY_STARTS = (b"\x08", b"PK")  # an ONNX file and an archive, whatever texts they hold


def unwrapped(data: bytes) -> bytes:
    """The model that a C array holds. Any other file is returned as it is."""
    if data[4:8] in (b"TFL3", b"CIR0") or data.startswith(BINARY_STARTS):
        return data
    if not IDENTIFIER.search(data[:START_BYTES].replace(b"\0", b"").decode("latin-1")):
        return data
    source = COMMENT.sub(" ", decode_text(data))
    arrays = [match for match in INITIALIZER.finditer(source) if IDENTIFIER.search(match[1][:1000])]
    if not arrays:
        return data
    if len(arrays) > 1:
        raise ModelError(f"The source holds {len(arrays)} models. Save the array of one in a file of its own.")
    numbers, closed = arrays[0].groups()
    if not closed:
        raise ModelError("The source ends inside the model's array. Copy the whole file again.")
    return bytes(map(_byte, numbers.replace(",", " ").split()))


def _byte(word: str) -> int:
    try:
        value = int(word.rstrip("uU"), 0)
    except ValueError:
        value = -1
    if not 0 <= value <= 255:
        raise ModelError(f"The model's array holds {word[:20]!r}, which is not a byte. Write it again with `xxd -i`.")
    return value
