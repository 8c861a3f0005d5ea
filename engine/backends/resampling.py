"""Arithmetic on which every backend's Resize must agree, because the last bit can decide which neighbour is nearest."""

from collections.abc import Callable

import numpy as np

from engine.ir import Array

FRACTION_BITS = 10  # of a coordinate in TFLite's bilinear resize of a signed image
ONE = 1 << FRACTION_BITS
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


def fixed_point_neighbours(extent: int, size: int, transformation: str) -> tuple[Array, Array, Array]:
    """For each of `size` outputs, its lower and upper neighbour among `extent` inputs, and the upper one's weight.

    Weights count in units of 1 / `ONE`. The step is rounded, so a long axis drifts from the float result.
    """
    span, count = (extent - 1, size - 1) if transformation == "align_corners" and size > 1 else (extent, size)
    step = (ONE * span + count // 2) // count
    positions = np.arange(size) * step + (step // 2 - ONE // 2 if transformation == "half_pixel" else 0)
    lower, upper = (positions // ONE).clip(0, extent - 1), (-(-positions // ONE)).clip(0, extent - 1)
    return lower, upper, positions - lower * ONE
