"""Reductions, running totals and sorting along axes."""

import math
from collections.abc import Callable

import numpy as np

from engine.backends.numpy.dtypes import extremes
from engine.backends.numpy.registry import copies, operator
from engine.ir import Array, Node, Shape

Reduction = Callable[[Array, Shape], Array]  # keeps the reduced axes

LONG_ROW = 1024  # from this length on, it is quicker to select candidates row by row than to sort everything


def _sum(x: Array, axes: Shape) -> Array:
    return np.add.reduce(x, axes, x.dtype, keepdims=True)


def _mean(x: Array, axes: Shape) -> Array:
    # Integers are summed in numpy's widest type, and the quotient is cut towards zero by the cast.
    return np.add.reduce(x, axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def _max(x: Array, axes: Shape) -> Array:
    return np.maximum.reduce(x, axes, keepdims=True, initial=extremes(x.dtype)[0])


def _log_sum_exp(x: Array, axes: Shape) -> Array:
    peak = _max(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: _sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _max,
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: np.minimum.reduce(x, axes, keepdims=True, initial=extremes(x.dtype)[1]),
    "ReduceProd": lambda x, axes: np.multiply.reduce(x, axes, x.dtype, keepdims=True),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}


@operator(*REDUCTIONS)
def reduce_axes(
    x: Array, axes: Array | None = None, *, node: Node, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Array:
    listed = () if axes is None else tuple(dict.fromkeys(range(x.ndim)[axis] for axis in axes.reshape(-1)))
    along = listed if listed or noop_with_empty_axes else tuple(range(x.ndim))
    result = np.asarray(REDUCTIONS[node.type](x, along), x.dtype)
    return result if keepdims else result.squeeze(along)


@operator("ArgMax", "ArgMin")
def arg_extreme(x: Array, *, node: Node, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    search: Callable[..., Array] = np.argmax if node.type == "ArgMax" else np.argmin
    if select_last_index:
        return x.shape[axis] - 1 - search(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return search(x, axis, keepdims=bool(keepdims))


@operator("CumSum", "CumProd")
def cumulative(x: Array, axis: Array, *, node: Node, exclusive: int = 0, reverse: int = 0) -> Array:
    combine: np.ufunc = np.add if node.type == "CumSum" else np.multiply
    order = slice(None, None, -1 if reverse else 1)
    steps = np.moveaxis(x, axis.item(), 0)[order]
    totals = np.full(steps.shape, combine.identity, x.dtype)
    combine.accumulate(steps[:-1] if exclusive else steps, 0, x.dtype, totals[1:] if exclusive else totals)
    return np.moveaxis(totals[order], 0, axis.item())


@operator("LogCumSumExp")
def log_cumulative_sum_exp(x: Array, *, axis: int = 0) -> Array:
    return np.logaddexp.accumulate(x, axis)


@operator("TopK", scratch=copies(8))
def top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    count, extent = k.item(), x.shape[axis]
    if not 0 <= count <= extent:
        raise ValueError(f"it asks for {count} of {extent} values")
    # Equal values keep their order. Negating would overflow integers; inverting their bits does not.
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    indices = _lowest(keys.swapaxes(axis, -1), count).swapaxes(axis, -1)
    return np.take_along_axis(x, indices, axis), indices


def _lowest(keys: Array, count: int) -> Array:
    """The indices of each row's `count` lowest keys, lowest first. In a long row, only the candidates are sorted."""
    if not count or keys.shape[-1] < max(LONG_ROW, 4 * count):
        return np.argsort(keys, kind="stable")[..., :count]
    indices = np.empty((*keys.shape[:-1], count), np.int64)
    for position in np.ndindex(keys.shape[:-1]):
        row = keys[position]
        candidates = np.flatnonzero(~(row > np.partition(row, count - 1)[count - 1]))  # NaNs sort last, but stay in
        indices[position] = candidates[np.argsort(row[candidates], kind="stable")[:count]]
    return indices


@operator("Unique", any_type=True)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, Array, Array, Array]:
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    if sorted:
        return values, first, inverse.reshape(-1), counts
    order = np.argsort(first)
    return values.take(order, axis or 0), first[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
