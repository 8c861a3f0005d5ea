"""The last steps of a detector: non-maximum suppression, and pooling over regions."""

import math

import numpy as np

from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Shape

BOXES_AT_ONCE = 64  # compared with each other and with those kept so far


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)
    limit, overlap = (0 if value is None else value.item() for value in (most, iou_threshold))
    eligible = np.ones(scores.shape, bool) if score_threshold is None else scores > score_threshold.reshape(())

    selected: list[tuple[int, int, int]] = []
    for batch, kind in np.argwhere(eligible.any(axis=2)):
        candidates = np.flatnonzero(eligible[batch, kind])
        ranked = candidates[np.argsort(-scores[batch, kind, candidates], kind="stable")]
        selected.extend((batch, kind, box) for box in _suppress(corners[batch], ranked, limit, overlap))
    return np.array(selected, np.int64).reshape(-1, 3)


def _suppress(corners: Array, ranked: Array, limit: int, overlap: float) -> list[int]:
    """From the best box down, keep each that no kept box overlaps too much."""
    kept: list[int] = []
    for start in range(0, len(ranked), BOXES_AT_ONCE):
        if len(kept) >= limit:
            break
        block = ranked[start : start + BOXES_AT_ONCE]
        block = block[~(_overlaps(corners[block], corners[kept]) > overlap).any(axis=1)]
        clashes = _overlaps(corners[block], corners[block]) > overlap
        dropped = np.zeros(len(block), bool)
        for position, box in enumerate(block.tolist()):
            if not dropped[position]:
                kept.append(box)
                dropped |= clashes[position]
    return kept[:limit]


def _overlaps(boxes: Array, others: Array) -> Array:
    """Intersection over union, as [box, other]."""
    top, left, bottom, right = boxes.T[..., None]
    tops, lefts, bottoms, rights = np.ascontiguousarray(others.T)
    heights = np.minimum(bottom, bottoms) - np.maximum(top, tops)
    widths = np.minimum(right, rights) - np.maximum(left, lefts)
    shared = heights.clip(0, np.inf) * widths.clip(0, np.inf)
    return shared / ((bottom - top) * (right - left) + (bottoms - tops) * (rights - lefts) - shared)


@operator(
    "RoiAlign",
    check=one_of(mode=("avg", "max"), coordinate_transformation_mode=("half_pixel", "output_half_pixel")),
    scratch=copies(16),
)
def roi_align(
    x: Array,
    regions: Array,
    batches: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    aligned = coordinate_transformation_mode == "half_pixel"
    corners = regions * spatial_scale - (0.5 if aligned else 0)
    sizes = np.maximum(corners[:, 2:] - corners[:, :2], -np.inf if aligned else 1)
    pooled = np.empty((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for region, ((left, top), (width, height)) in enumerate(zip(corners[:, :2], sizes, strict=True)):
        rows, row_weights = _samples(top, height, output_height, sampling_ratio, x.shape[2])
        columns, column_weights = _samples(left, width, output_width, sampling_ratio, x.shape[3])
        # [channel, bin row, its taps, bin column, its taps]
        terms = x[batches[region]][:, rows[:, :, None, None], columns] * (
            row_weights[:, :, None, None] * column_weights
        )
        samples = rows.shape[1] * columns.shape[1] // 4
        pooled[region] = terms.max(axis=(2, 4)) if mode == "max" else terms.sum(axis=(2, 4)) / samples
    return pooled


def _samples(start: float, length: float, bins: int, ratio: int, extent: int) -> tuple[Array, Array]:
    """Along one axis, [bin, tap]: the two neighbours of each sample, and their bilinear weights."""
    count = max(ratio or math.ceil(length / bins), 1)
    places = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * (length / bins)
    inside = (places >= -1) & (places <= extent)
    places = places.clip(0, extent - 1)
    below = places.astype(np.intp)
    fraction = (places - below).astype(np.float32)
    neighbours = np.hstack([below, np.minimum(below + 1, extent - 1)])
    return neighbours, np.hstack([(1 - fraction) * inside, fraction * inside])


@operator("MaxRoiPool")
def max_roi_pool(x: Array, regions: Array, *, pooled_shape: Shape, spatial_scale: float = 1.0) -> Array:
    pooled = np.empty((len(regions), x.shape[1], *pooled_shape), x.dtype)
    corners = regions[:, 1:] * spatial_scale
    corners = np.trunc(corners + np.copysign(0.5, corners)).astype(int)
    for region, (left, top, right, bottom) in enumerate(corners):
        rows = _bin_maxima(x[int(regions[region, 0])], 1, top, bottom, pooled_shape[0])
        pooled[region] = _bin_maxima(rows, 2, left, right, pooled_shape[1])
    return pooled


def _bin_maxima(x: Array, axis: int, first: int, last: int, bins: int) -> Array:
    """Neighbouring bins share the cell that their border crosses. A bin outside the image gives 0."""
    borders = np.arange(bins + 1, dtype=np.float32) * np.float32(max(last - first + 1, 1) / bins)
    starts, ends = (np.clip(first + edge, 0, x.shape[axis]) for edge in (np.floor(borders[:-1]), np.ceil(borders[1:])))
    parts = (x.take(range(int(start), int(end)), axis) for start, end in zip(starts, ends, strict=True))
    return np.stack([part.max(axis, initial=-np.inf if part.size else 0) for part in parts], axis)
