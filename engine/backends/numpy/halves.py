"""Converts between float16 and float32 by arithmetic on their bits, with the same results as `astype`.

numpy converts one element at a time, with branches, which takes several times as long as a convolution's products.
"""

import numpy as np

from engine.ir import Array

FEW = 4096  # elements, which `astype` converts sooner
BLOCK = 1 << 15  # elements that are narrowed at a time, so that the steps' arrays stay in the cache
NARROWING_BYTES = 2 * 4 * BLOCK
REBIAS = np.float32(2.0**112)  # from one exponent's bias to the other's
EXPONENT = 0x7F800000
LEAST_NORMAL = 0x38800000  # 2^-14
OVERFLOWS = 65520  # the least magnitude that is no finite half


def from_halves(halves: Array) -> Array:
    if halves.size < FEW:
        return halves.astype(np.float32)
    bits = halves.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000  # the copies of the sign
    floats = bits.view(np.float32)
    floats *= REBIAS
    if floats.min() <= -OVERFLOWS or floats.max() >= OVERFLOWS:  # there are infinities or NaNs
        np.copyto(floats, halves)
    return floats


def to_halves(floats: Array) -> Array:
    if floats.size < FEW or not floats.flags.c_contiguous:
        return floats.astype(np.float16)
    halves = np.empty(floats.shape, np.float16)
    source, destination = floats.reshape(-1), halves.reshape(-1)
    for start in range(0, floats.size, BLOCK):
        _narrow(source[start : start + BLOCK], destination[start : start + BLOCK])
    return halves


def _narrow(floats: Array, halves: Array) -> None:
    sizes = np.abs(floats)
    if not sizes.max() < OVERFLOWS:
        np.copyto(halves, floats, casting="same_kind")
        return
    # Adding 2^13 times a number's own power of two rounds it to 11 bits, which are then the lowest of the sum.
    powers = sizes.view(np.int32) & EXPONENT
    powers.clip(LEAST_NORMAL, EXPONENT, powers)
    powers += 13 << 23
    sizes += powers.view(np.float32)
    bits = sizes.view(np.int32)
    bits -= powers
    # Their leading 1 adds one to the exponent, as a normal half needs.
    powers >>= 13
    bits += powers
    bits -= (LEAST_NORMAL + (13 << 23)) >> 13
    signs = np.right_shift(floats.view(np.int32), 16, powers)
    signs &= 0x8000
    bits |= signs
    np.copyto(halves.view(np.uint16), bits, casting="unsafe")
