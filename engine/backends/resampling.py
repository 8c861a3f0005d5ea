"""Arithmetic on which every backend's Resize must agree, because a nearest neighbour turns on the last bit."""

from collections.abc import Callable

import numpy as np

from engine.ir import Array

TIE = 1e-6  # a position this near to half way counts as half way
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def unscaled(positions: Array, scale: float) -> Array:
    """Positions in the output, in units of the input.

    A file's scale is a float32 and is divided by as one. In float64, 1 / float32(1/3) falls short of 3.
    """
    quotients = positions / scale
    return quotients.astype(np.float32).astype(np.float64) if float(np.float32(scale)) == scale else quotients
