"""Arithmetic on which every backend's Resize must agree, because a nearest neighbour turns on the last bit."""

import numpy as np

from engine.ir import Array


def unscaled(positions: Array, scale: float) -> Array:
    """Positions in the output, in units of the input.

    A file's scale is a float32 and is divided by as one. In float64, 1 / float32(1/3) falls short of 3.
    """
    quotients = positions / scale
    return quotients.astype(np.float32).astype(np.float64) if float(np.float32(scale)) == scale else quotients
