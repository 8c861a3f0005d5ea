"""Non-maximum suppression, alone and as an SSD detector's last step. A box is (top, left, bottom, right)."""

import numpy as np

from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import operator
from engine.ir import Array


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union, and 0 where either is empty."""
    area, areas = np.prod(box[2:] - box[:2]), np.prod(others[:, 2:] - others[:, :2], axis=1)
    shared = np.prod((np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0), axis=1)
    return np.divide(shared, area + areas - shared, np.zeros_like(shared), where=(areas > 0) & (area > 0))


def _select(boxes: Array, scores: Array, most: int, least_score: float, most_overlap: float) -> Array:
    """The best boxes, best first, leaving out each that overlaps a better one."""
    waiting = np.flatnonzero(scores >= np.float32(least_score))
    waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
    chosen: list[int] = []
    while waiting.size and len(chosen) < most:
        best, waiting = waiting[0], waiting[1:]
        chosen.append(best)
        waiting = waiting[_overlaps(boxes[best], boxes[waiting]) <= np.float32(most_overlap)]
    return np.array(chosen, np.intp)


def _filled(values: Array, count: int) -> Array:
    result = np.zeros(check_size((count, *values.shape[1:]), values.dtype), values.dtype)
    result[: len(values)] = values
    return result


@operator("tflite.NonMaxSuppression")
def non_max_suppression(
    corners: Array, scores: Array, most: Array, most_overlap: Array, least_score: Array, sigma: Array | None = None
) -> tuple[Array, ...]:
    """With a `sigma`, a box that overlaps a chosen one loses score, and the scores are an output too."""
    boxes = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    scores, chosen = scores.copy(), list[int]()
    waiting = np.flatnonzero(scores > least_score)
    while waiting.size and len(chosen) < most.item():
        best = waiting[scores[waiting].argmax()]
        chosen.append(best)
        overlaps = _overlaps(boxes[best], boxes[waiting])
        others = (waiting != best) & (overlaps < most_overlap)
        waiting = waiting[others]
        if sigma is not None and sigma.item() > 0:
            scores[waiting] *= np.exp(-0.5 / sigma * overlaps[others] ** 2)
            waiting = waiting[scores[waiting] > least_score]
    indices, count = _filled(np.array(chosen, np.int32), most.item()), np.array(len(chosen))
    return (indices, count) if sigma is None else (indices, _filled(scores[chosen], most.item()), count)


@operator("tflite.DetectionPostProcess")
def detection_post_process(
    offsets: Array,
    predictions: Array,
    anchors: Array,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    num_classes: int,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: int = 0,
) -> tuple[Array, ...]:
    """Boxes, classes, scores and their number. Regular suppression runs once a class, the fast kind once in all."""
    boxes = _decoded(offsets[0, :, :4] / np.array([y_scale, x_scale, h_scale, w_scale]), anchors)
    scores = predictions[0, :, -num_classes:]  # any before these are the background's
    thresholds = nms_score_threshold, nms_iou_threshold
    if use_regular_nms:
        by_class = [_select(boxes, column, detections_per_class, *thresholds) for column in scores.T]
        picked, classes = np.concatenate(by_class), np.repeat(np.arange(num_classes), list(map(len, by_class)))
        best = np.argsort(-scores[picked, classes], kind="stable")[:max_detections]
        picked, classes, count = picked[best], classes[best], len(best)
    else:
        picked = _select(boxes, scores.max(axis=1), max_detections, *thresholds)
        ranked = np.argsort(-scores[picked], kind="stable")[:, :max_classes_per_detection]
        picked, classes, count = picked.repeat(ranked.shape[1]), ranked.ravel(), len(picked)
    kept = boxes[picked], classes, scores[picked, classes]
    return *(_filled(each, max_detections * max_classes_per_detection)[None] for each in kept), np.array([count])


def _decoded(offsets: Array, anchors: Array) -> Array:
    """Boxes from anchors and offsets, which are both (y, x, height, width)."""
    centres = (offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(offsets[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.concatenate([centres - halves, centres + halves], axis=1)
