"""Our own shape rules for standard operators, where the schema's says too little or is stricter than exporters are."""

import math
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, Node
from engine.passes.inference.facts import Fact, shape_rule


@shape_rule("Shape")
def _shape(node: Node, inputs: Any) -> list[Fact]:
    extents = inputs[0].shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    return [Fact((len(extents),), np.dtype(np.int64), None if UNKNOWN in extents else np.array(extents, np.int64))]


@shape_rule("Size")
def _size(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((), np.dtype(np.int64), np.array(inputs[0].size, np.int64) if inputs[0].static else None)]


@shape_rule("Range")
def _range(node: Node, inputs: Any) -> list[Fact]:
    if any(fact.value is None for fact in inputs):
        return [Fact((UNKNOWN,), inputs[0].dtype)]
    start, limit, delta = (fact.value.item() for fact in inputs)
    if not delta:
        raise ValueError("its delta is 0")
    return [Fact((max(math.ceil((limit - start) / delta), 0),), inputs[0].dtype)]


@shape_rule("Resize")
def _resize(node: Node, inputs: Any) -> list[Fact] | None:
    """The schema multiplies in float64, which makes 10 x 1.3 come out as 12. Exporters and runtimes mean 13."""
    scales = inputs[2].value if len(inputs) > 2 and inputs[2] and not any(inputs[3:]) else None
    if scales is None:
        return None
    if not (scales > 0).all():
        raise ValueError(f"its scales {scales.tolist()} must be positive")
    shape = list(inputs[0].shape)
    for axis, scale in zip(node.attributes.get("axes", range(len(shape))), scales, strict=True):
        if shape[axis] != UNKNOWN and scale != 1:
            shape[axis] = int(np.float32(shape[axis]) * scale)
    return [Fact(tuple(shape), inputs[0].dtype)]


@shape_rule("STFT")
def _stft(node: Node, inputs: Any) -> list[Fact]:
    """PyTorch exports a real signal without its last axis."""
    signal, step, window, length = inputs + [None] * (4 - len(inputs))
    frame = window.shape[0] if window else UNKNOWN
    if length and length.value is not None:
        frame = length.value.item()
    known = UNKNOWN not in (frame, signal.shape[1]) and step.value is not None
    frames = (signal.shape[1] - frame) // step.value.item() + 1 if known else UNKNOWN
    bins = frame // 2 + 1 if node.attributes.get("onesided", 1) and frame != UNKNOWN else frame
    if known and min(frames, frame) < 1:
        raise ValueError(f"its frames of {frame} samples do not fit the signal")
    return [Fact((signal.shape[0], frames, bins, 2), signal.dtype)]


@shape_rule("GroupNormalization", "MeanVarianceNormalization")
def like_the_first(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(inputs[0].shape, inputs[0].dtype)]
