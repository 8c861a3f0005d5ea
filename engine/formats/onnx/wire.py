"""Takes large weights out of an ONNX file before it is parsed, since protobuf would copy each of them twice.

A message is a run of fields. Each starts with its number and its kind, and a nested message also with its length.
"""

import secrets
from collections.abc import Iterator

LARGE_BYTES = 64 << 10
VARINT, LENGTH_PREFIXED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}  # by kind of field
# The fields that lead to a tensor's `raw_data`, by their numbers in onnx.proto.
ROUTES = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw data"},
}

Weights = dict[bytes, memoryview]  # by the key that stands in their place


def without_weights(data: bytes) -> tuple[bytes, Weights]:
    """The file with a key for each large `raw_data`.

    A file that is damaged, or that there is no memory for, is left whole for the parser to report.
    """
    weights: Weights = {}

    def shortened(message: memoryview, name: str) -> bytes:
        if name == "raw data":
            key = secrets.token_bytes(16)
            weights[key] = message
            return key
        parts: list[bytes | memoryview] = []
        done = 0
        for number, prefix, start, end in _large_fields(message):
            if number in ROUTES[name]:
                content = shortened(message[start:end], ROUTES[name][number])
                parts += [message[done:prefix], _encoded(len(content)), content]
                done = end
        return b"".join((*parts, message[done:]))

    try:
        return shortened(memoryview(data), "model"), weights
    except (LookupError, RecursionError, MemoryError):
        return data, {}


def _large_fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each one's number, and where its length begins, its content begins and its content ends."""
    end = 0
    while end < len(message):
        tag, prefix = _varint(message, end)
        number, kind = divmod(tag, 8)
        if kind == VARINT:
            _, end = _varint(message, prefix)
        elif kind == LENGTH_PREFIXED:
            size, start = _varint(message, prefix)
            end = start + size
            if end > len(message):
                raise IndexError("a field is longer than its message")
            if size >= LARGE_BYTES:
                yield number, prefix, start, end
        else:
            end = prefix + FIXED_BYTES[kind]


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    """The number that begins at a position, and the position after it."""
    number = 0
    for place, byte in enumerate(message[position : position + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, position + place + 1
    raise IndexError("a number has no end")


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
