"""A hybrid operation has int8 weights and float activations, and quantises whatever it multiplies by its weights."""

import numpy as np

from engine.backends.fixed_point import round_away
from engine.ir import Array


def as_hybrid_sees(x: Array, how: str | None, axes: int | tuple[int, ...] = -1) -> Array:
    """`x` after a round trip through int8, with a scale of its own for each stretch along `axes`."""
    if how is None:
        return x
    low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    if how == "symmetric":
        reach = np.where(low == high, 1, np.maximum(-low, high))
        return round_away(x * (127 / reach)).clip(-127, 127) * (reach / 127)
    exact_scale = np.where(low == high, 255, high.astype(np.float64) - low) / 255
    zero_point = round_away(-128 - low / exact_scale).clip(-128, 127).astype(np.float32)
    scale = exact_scale.astype(np.float32)
    return (round_away(zero_point + x * (1 / scale)).clip(-128, 127) - zero_point) * scale
