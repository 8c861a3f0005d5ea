"""How much a model may ask for. Each limit is checked before anything is allocated for it."""

from engine.errors import LimitError

GIB = 1 << 30

FILE_BYTES = 4 * GIB
PROTOBUF_BYTES = 2 * GIB - 1
OPERATIONS = 200_000
NESTING = 32
RANK = 32
TENSOR_BYTES = 8 * GIB
FOLDED_BYTES = 4 * GIB
ARENA_BYTES = 16 * GIB


def check_limit(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise LimitError(
            f"{what} is {amount:,}, over the limit of {limit:,}. "
            "If the model is not damaged, use smaller input shapes or a part of it."
        )


def check_protobuf_size(name: str, size: int, remedy: str) -> None:
    if size > PROTOBUF_BYTES:
        raise LimitError(f"{name} has {size:,} bytes, but protobuf limits an ONNX file to 2 GiB. {remedy}")


def out_of_memory(what: str, detail: str = "") -> LimitError:
    cause = f" ({detail})" if detail else ""
    return LimitError(
        f"{what} needs more memory than this process can get{cause}. Use smaller input shapes, or a larger machine."
    )
