"""ONNX Runtime's operators on weights of a few bits. The weights stay packed, and a few become floats at a time."""

import numpy as np

from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.blocks import LARGEST_STEP, SMALLEST_BLOCK_MAXIMUM, BlockMatrix, bit_fields

UNPACKED_AT_ONCE = 1 << 18  # one field of the bytes of so many weights, as floats, stays in a core's cache


@operator(
    "com.microsoft.GatherBlockQuantized",
    any_type=True,
    check=one_of(bits=(2, 4, 8)),
    scratch=lambda node: 32 * node.output().size + 16 * node.input(1).size,
)
def gather_block_quantized(
    table: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """Only the gathered entries become floats. A uint8 table packs several values into each byte of its last axis."""
    gathered, blocked = range(table.ndim)[gather_axis], range(table.ndim)[quantize_axis]
    picks = np.where(indices < 0, indices + table.shape[gathered], indices).ravel()
    is_packed = table.dtype == np.uint8
    block_size = block_size or table.shape[blocked]

    def floats(stored: Array, positions: Array) -> Array:
        picked = stored.take(positions if stored.shape[gathered] > 1 else np.zeros_like(positions), gathered)
        return (bit_fields(picked, bits) if stored.dtype == np.uint8 else picked).astype(np.float32)

    def for_each_value(per_block: Array) -> Array:
        if gathered == blocked:
            return floats(per_block, picks // block_size)
        return floats(per_block, picks).take(np.arange(values.shape[blocked]) // block_size, blocked)

    values = floats(table, picks)
    values -= for_each_value(zero_points) if zero_points is not None else (1 << (bits - 1)) * is_packed
    values *= for_each_value(scales)
    return values.astype(scales.dtype).reshape(*values.shape[:gathered], *indices.shape, *values.shape[gathered + 1 :])


def _check_n_bits(node: Node) -> str | None:
    return "its kernel takes no g_idx" if node.optional_input(4) else one_of(bits=(2, 4, 8))(node)


def _n_bits_scratch(node: Node) -> int:
    matrix = BlockMatrix.of(node)
    filled = node.input().size // max(matrix.depth, 1) * matrix.block_size
    return copies(6)(node) + 24 * filled + 16 * (UNPACKED_AT_ONCE + matrix.depth + node.input(2).size)


@operator("com.microsoft.MatMulNBits", check=_check_n_bits, scratch=_n_bits_scratch)
def matmul_n_bits(
    x: Array,
    stored: Array,
    scales: Array,
    zero_points: Array | None = None,
    groups: None = None,
    bias: Array | None = None,
    *,
    node: Node,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
) -> Array:
    matrix = BlockMatrix.of(node)
    inputs = np.zeros((x.size // K, matrix.blocks, block_size), x.dtype)
    inputs.reshape(-1, matrix.blocks * block_size)[:, :K] = x.reshape(-1, K)
    if matrix.rounds_input:
        inputs = _rounded(inputs)
    stored, scales = stored.reshape(N, matrix.blocks, -1), scales.reshape(N, matrix.blocks)
    zeros = matrix.usual_zero_point if zero_points is None else matrix.zero_points(zero_points)
    # Each byte holds several fields. Taking the same field of all bytes is quick, so the inputs are put in that order.
    by_field = np.moveaxis(inputs.reshape(*inputs.shape[:2], stored.shape[2], 8 // bits), -1, 0).copy()
    multiply = _times_one_row if len(inputs) == 1 else _times_rows
    y = inputs.sum(axis=2) @ -(scales * zeros).T
    step = max(UNPACKED_AT_ONCE // K, 1)
    for first in range(0, N, step):
        some = slice(first, first + step)
        for number, elements in enumerate(by_field):
            fields = _field(stored[some], number, bits).astype(x.dtype)
            y[:, some] += multiply(elements, fields, scales[some])
    return (y if bias is None else y + bias).reshape(*x.shape[:-1], N)


def _rounded(blocks: Array) -> Array:
    """The values that the inputs have as 8-bit integers, with a scale for each block."""
    largest = np.abs(blocks).max(axis=2, keepdims=True)
    inverse = np.where(largest > SMALLEST_BLOCK_MAXIMUM, LARGEST_STEP / largest, 0)
    return np.rint(blocks * inverse) * (largest / LARGEST_STEP)


def _field(stored: Array, number: int, bits: int) -> Array:
    """One field of each byte. numpy shifts words far quicker than bytes."""
    words = np.ascontiguousarray(stored).view(np.uint32)
    return ((words >> number * bits) & ((2**bits - 1) * 0x01010101)).view(np.uint8)


def _times_one_row(row: Array, fields: Array, scales: Array) -> Array:
    """Scales each block's sum, which saves a pass over the weights."""
    sums = fields.swapaxes(0, 1) @ row[0, :, :, None]
    return np.einsum("bn,nb->n", sums[..., 0], scales)


def _times_rows(rows: Array, fields: Array, scales: Array) -> Array:
    fields *= scales[..., None]
    return rows.reshape(len(rows), fields[0].size) @ fields.reshape(len(fields), -1).T
