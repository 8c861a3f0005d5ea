"""The bytes that an If, Loop, Scan or While needs for the tensors inside its bodies."""

from collections.abc import Mapping
from typing import NamedTuple

from engine.ir import Graph, Operation
from engine.memory import Buffer, allocate

ALIGNMENT = 64


class BodyLayout(NamedTuple):
    """Where a body keeps the tensors that it computes. Those of unknown size have no place."""

    nbytes: int
    places: Mapping[str, slice]  # by operand, such as `%3`; for a nested workspace, by operation, such as `@2`


def workspace_bytes(operation: Operation) -> int:
    """An operation runs one body at a time, so its bodies share the bytes."""
    return max((body_layout(body).nbytes for body in operation.bodies.values()), default=0)


def body_layout(body: Graph) -> BodyLayout:
    positions = {index: position for position, index in enumerate(body.operations)}
    buffers = []
    for index, operation in body.operations.items():
        first = positions[index]
        buffers.append(Buffer(str(index), workspace_bytes(operation), first, first + 1))
        for output in operation.writes:
            last = (
                len(positions)
                if output in body.output_set
                else max(map(positions.__getitem__, body.uses[output]), default=first)
            )
            buffers.append(Buffer(str(output), body.operands[output].nbytes, first, last + 1))
    buffers = [buffer for buffer in buffers if buffer.size]
    allocation = allocate(buffers, "best-fit", ALIGNMENT)
    places = {b.id: slice(offset, offset + b.size) for b, offset in zip(buffers, allocation.offsets, strict=True)}
    return BodyLayout(allocation.size, places)
