"""Softmax, and the normalisations of CNNs and transformers."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.numpy.kernels.convolution import per_channel
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node, Shape

SHORT_AXIS = 8  # numpy reduces a last axis row by row. For rows this short, one pass for each column is quicker.
MANY_ROWS = 256


def _reduce_along(combine: np.ufunc, x: Array, axis: int) -> Array:
    if not 1 < x.shape[axis] <= SHORT_AXIS or x.size < MANY_ROWS * x.shape[axis]:
        return combine.reduce(x, axis, keepdims=True, initial=-np.inf if combine is np.maximum else 0)
    first, second, *others = np.moveaxis(x, axis, 0)
    total = combine(first, second)
    for other in others:
        combine(total, other, out=total)
    return np.expand_dims(total, axis)


@operator("Softmax", scratch=copies(1), in_place=True)
def softmax(x: Array, *, out: Array | None = None, axis: int = -1) -> Array:
    out = np.subtract(x, _reduce_along(np.maximum, x, axis), out=out)
    np.exp(out, out=out)
    out /= _reduce_along(np.add, out, axis)
    return out


@operator("LogSoftmax", scratch=copies(4), in_place=True)
def log_softmax(x: Array, *, out: Array | None = None, axis: int = -1) -> Array:
    out = np.subtract(x, _reduce_along(np.maximum, x, axis), out=out)
    # The largest term is exactly 1. Leaving it out of the sum keeps the digits of a probability close to 1.
    terms = np.exp(out)
    if terms.size:
        np.put_along_axis(terms, out.argmax(axis, keepdims=True), 0, axis)
    out -= np.log1p(_reduce_along(np.add, terms, axis))
    return out


@operator("Hardmax")
def hardmax(x: Array, *, axis: int = -1) -> Array:
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _rows(x: Array, axis: int) -> Array:
    """The axes from `axis` on, as the rows of a matrix."""
    axis = normalize_axis_index(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _inverse_root_mean_square(rows: Array, epsilon: float) -> Array:
    return 1 / np.sqrt(np.vecdot(rows, rows)[:, None] / rows.shape[1] + epsilon)


def _standardise(rows: Array, epsilon: float, out: Array | None) -> tuple[Array, Array, Array]:
    """Each row at mean 0 and variance 1, with the means and the inverse deviations."""
    mean = np.add.reduce(rows, axis=1, keepdims=True) / rows.shape[1]
    centred = np.subtract(rows, mean, out=None if out is None else out.reshape(rows.shape))
    inverse = _inverse_root_mean_square(centred, epsilon)
    centred *= inverse
    return centred, mean, inverse


def _scaled(normalised: Array, shape: Shape, scale: Array, bias: Array | None, out: Array | None) -> Array:
    y = normalised.reshape(shape) if out is None else out
    y *= scale
    if bias is not None:
        y += bias
    return y


@operator("LayerNormalization", scratch=copies(4))
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    normalised, mean, inverse = _standardise(_rows(x, axis), epsilon, out)
    reduced = x.shape[:axis] + (1,) * len(x.shape[axis:])
    return _scaled(normalised, x.shape, scale, bias, out), mean.reshape(reduced), inverse.reshape(reduced)


@operator("RMSNormalization", scratch=copies(3))
def rms_normalization(
    x: Array, scale: Array, *, out: Array | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    rows = _rows(x, axis)
    place = None if out is None else out.reshape(rows.shape)
    return _scaled(np.multiply(rows, _inverse_root_mean_square(rows, epsilon), out=place), x.shape, scale, None, out)


@operator("GroupNormalization", scratch=copies(4))
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    out: Array | None = None,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: int = 1,
) -> Array:
    normalised, _, _ = _standardise(x.reshape(len(x) * num_groups, math.prod(x.shape[1:]) // num_groups), epsilon, out)
    return _scaled(normalised, x.shape, per_channel(scale, x.ndim), per_channel(bias, x.ndim), out)


@operator("InstanceNormalization", scratch=copies(4))
def instance_normalization(
    x: Array, scale: Array, bias: Array, *, out: Array | None = None, epsilon: float = 1e-5
) -> Array:
    return group_normalization(x, scale, bias, out=out, epsilon=epsilon, num_groups=x.shape[1])


def _training_outputs(node: Node) -> str | None:
    if len(node.operation.writes) > 1 and not node.attributes.get("training_mode"):
        return "it has the outputs of training, but no training_mode"
    return None


@operator("BatchNormalization", check=_training_outputs, scratch=copies(2))
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    out: Array | None = None,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    running: tuple[Array, ...] = ()
    if training_mode:
        axes = (0, *range(2, x.ndim))
        seen = x.mean(axes), x.var(axes)
        running = tuple(old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), seen, strict=True))
        mean, variance = seen
    out = np.subtract(x, per_channel(mean, x.ndim), out=out)
    out *= per_channel(scale / np.sqrt(variance + epsilon), x.ndim)
    out += per_channel(bias, x.ndim)
    return out, *running


@operator("ImageScaler", scratch=copies(1))
def image_scaler(x: Array, *, out: Array | None = None, bias: tuple[float, ...] = (), scale: float = 1.0) -> Array:
    return np.add(x * scale, per_channel(np.array(bias or 0, x.dtype), x.ndim), out=out)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Array, *, axes: Shape = (0, 2, 3), epsilon: float = 1e-9) -> Array:
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + epsilon)


@operator("LpNormalization", check=one_of(p=(1, 2)))
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return x / np.where(norm == 0, 1, norm)


@operator("LRN")
def local_response_normalization(
    x: Array, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Array:
    squares = x * x
    sums = squares.copy()
    for distance in range(1, min(size // 2 + 1, x.shape[1])):
        sums[:, :-distance] += squares[:, distance:]
        if distance <= (size - 1) // 2:
            sums[:, distance:] += squares[:, :-distance]
    sums *= alpha / size
    sums += bias
    return x * np.power(sums, -beta, out=sums)
