"""Turns the raw scores of a classifier or a regressor into its output."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from engine.backends.numpy.kernels.activations import sigmoid
from engine.backends.numpy.kernels.normalization import softmax
from engine.ir import Array

ZERO_SCORE = 1e-7  # SOFTMAX_ZERO leaves out the scores that are this close to zero


class Labels(TypedDict, total=False):
    classlabels_int64s: Array
    classlabels_ints: Array
    classlabels_strings: Array


def _softmax_zero(scores: Array) -> Array:
    powers = np.where(np.abs(scores) > ZERO_SCORE, np.exp(scores - scores.max(axis=1, keepdims=True)), 0)
    return powers / powers.sum(axis=1, keepdims=True)


def _probit(probabilities: Array) -> Array:
    """The normal quantile, by Winitzki's approximation of the inverse error function, as in onnxruntime."""
    x, a = 2 * probabilities.astype(np.float64) - 1, 0.147
    logarithm = np.log1p(-x * x)
    middle = 2 / (np.pi * a) + logarithm / 2
    return np.sign(x) * np.sqrt(2 * (np.sqrt(middle * middle - logarithm / a) - middle))


# In the order of their numbers in TreeEnsemble.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": softmax,
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def transformed(scores: Array, transform: str) -> Array:
    """Apply a `post_transform` to [row, column]. To a single column, onnxruntime applies only PROBIT."""
    return TRANSFORMS[transform](scores) if scores.shape[1] > 1 or transform == "PROBIT" else scores


def two_classes(score: Array, transform: str, is_probability: bool) -> Array:
    """Both columns of a binary classifier that computes the second class's score alone."""
    complement = is_probability and transform != "LOGISTIC"
    both = np.stack([1 - score if complement else -score, score], axis=1)
    return TRANSFORMS[transform](both) if transform in ("LOGISTIC", "PROBIT") else both


def as_rows(x: Array) -> Array:
    """[row, feature] in float32, unless it is float64. A vector is one row."""
    return np.atleast_2d(x).astype(np.float64 if x.dtype == np.float64 else np.float32, copy=False)
