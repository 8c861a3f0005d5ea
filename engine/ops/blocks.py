"""Weights of a few bits with a scale for each block, as MatMulNBits stores them."""

from dataclasses import dataclass

import numpy as np

from engine.ir import Array, Node

INT8_ACCURACY = 4  # the `accuracy_level` that allows the input to be rounded to 8 bits
LARGEST_STEP = 127  # the integer that the largest input of each block is rounded to
SMALLEST_BLOCK_MAXIMUM = 1e-30  # a block of smaller inputs counts as zeros, since its inverse scale could overflow


@dataclass(frozen=True)
class BlockMatrix:
    """Each column has `depth` weights. A weight is (its field - the block's zero point) * the block's scale."""

    depth: int
    columns: int
    bits: int
    block_size: int
    rounds_input: bool

    @classmethod
    def of(cls, node: Node) -> "BlockMatrix":
        given = node.attributes
        bits = given.get("bits", 4)
        # Like ONNX Runtime, we have integer products for 4 and 8 bits.
        rounds_input = given.get("accuracy_level") == INT8_ACCURACY and bits in (4, 8)
        return cls(given.get("K", 0), given.get("N", 0), bits, given.get("block_size", 0), rounds_input)

    @property
    def blocks(self) -> int:
        """In one column. The last may be partly filled."""
        return -(-self.depth // self.block_size)

    @property
    def usual_zero_point(self) -> int:
        return 1 << (self.bits - 1)

    def zero_points(self, stored: Array) -> Array:
        """As [columns, blocks]. They are stored as floats, or packed into bytes like the weights."""
        by_column = stored.reshape(self.columns, -1)
        return bit_fields(by_column, self.bits)[:, : self.blocks] if stored.dtype == np.uint8 else by_column


def bit_fields(stored: Array, bits: int) -> Array:
    """The fields of each byte of the last axis, lowest first."""
    fields = (stored[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return fields.reshape(*stored.shape[:-1], stored.shape[-1] * 8 // bits)
