"""The bytes that an If, Loop, Scan or While needs for the tensors inside its bodies."""

from engine.ir import Graph, Operation
from engine.memory import Arena, Buffer, BufferKind, Memory, allocate, lifespans

BODY = Memory("body", alignment=64)


def body_bytes(operation: Operation) -> int:
    """An operation runs one body at a time, so its bodies share the bytes."""
    return max((body_arena(body).nbytes for body in operation.bodies.values()), default=0)


def body_arena(body: Graph) -> Arena:
    """Holds the tensors of known size that the body computes. The arena of a body inside it is a scratch buffer."""
    operations = body.operations.values()
    spans = lifespans([(*operation.reads, *operation.writes) for operation in operations], outputs=body.outputs)
    buffers = []
    for step, operation in enumerate(operations):
        index = operation.index
        if nbytes := body_bytes(operation):
            buffers.append(Buffer(str(index), nbytes, step, step + 1, kind=BufferKind.SCRATCH, operation=index))
        for output in operation.writes:
            if nbytes := body.operands[output].nbytes:
                buffers.append(Buffer(str(output), nbytes, *spans[output], tensor=output))
    return Arena(BODY, tuple(buffers), allocate(buffers, "best-fit", BODY.alignment))
