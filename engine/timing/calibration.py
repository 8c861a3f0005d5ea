"""How long a board takes for an instruction, from its log of any model."""

import re
from collections import Counter
from functools import lru_cache

import numpy as np

from engine.backends.micro.instructions import instructions_of
from engine.backends.micro.targets import MicroTarget
from engine.formats.tflite.records import FileTensor, Operator
from engine.timing.record import Record
from engine.timing.table import ExecTime

# These take nearly all of a model's time, and their signatures hold all that their instructions depend on.
FILE_TYPES = {
    "Conv": "CONV_2D",
    "DepthwiseConv": "DEPTHWISE_CONV_2D",
    "Gemm": "FULLY_CONNECTED",
    "tflite.FullyConnected": "FULLY_CONNECTED",
}
TENSOR = re.compile(r"\b(int8|int16|float32)\[(\d{1,6}(?:,\d{1,6}){0,4})\]")
PAIR = re.compile(r"\b(stride|dilation)s=\((\d{1,4}),(\d{1,4})\)")


def us_per_instruction(times: ExecTime, backend: str, target: MicroTarget, operation: str) -> float | None:
    """That of the log's operations of this kind, or else of all. None if the log has none that can be counted."""
    spent, executed = _totals(times, times.revision, backend, target)
    if executed[operation]:
        return spent[operation] / executed[operation]
    return sum(spent.values()) / executed.total() if executed.total() else None


@lru_cache(maxsize=4)
def _totals(times: ExecTime, _: object, backend: str, target: MicroTarget) -> tuple[dict[str, float], Counter[str]]:
    spent, executed = dict.fromkeys(FILE_TYPES, 0.0), Counter[str]()
    for record in times:
        if record.backend == backend and record.us and (count := _instructions(record, target)):
            spent[record.operation] += record.us
            executed[record.operation] += count
    return spent, executed


def _instructions(record: Record, target: MicroTarget) -> int:
    """A table outlives the model that it was imported with, so the operator is rebuilt from the record's signature."""
    found = TENSOR.findall(record.signature)
    if record.operation not in FILE_TYPES or len(found) < 3:
        return 0
    shapes = [tuple(map(int, extents.split(","))) for _, extents in (found[0], found[1], found[-1])]
    if len(shapes[1]) == 4:  # a signature has the weights in ONNX's order
        filters, channels, height, width = shapes[1]
        shapes[1] = (
            (1, height, width, filters) if record.operation == "DepthwiseConv" else (filters, height, width, channels)
        )
    options: dict[str, int] = {}
    for name, down, across in PAIR.findall(record.signature):
        suffix = "_factor" if name == "dilation" else ""
        options |= {f"{name}_h{suffix}": int(down), f"{name}_w{suffix}": int(across)}
    tensors = [FileTensor("", shape, np.dtype(found[0][0])) for shape in shapes]
    return instructions_of(Operator(FILE_TYPES[record.operation], (0, 1), (2,), options), tensors, target)
