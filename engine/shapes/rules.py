"""Our own shape rules for standard operators, where the schema's says too little or is stricter than exporters are."""

import math
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, Node, Shape
from engine.ops.window import node_window
from engine.shapes.checks import CHECKS, check_attributes
from engine.shapes.facts import Fact, shape_rule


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


@shape_rule("ConvTranspose")
def _conv_transpose(node: Node, inputs: Any) -> list[Fact] | None:
    """The schema adds `output_padding` to a SAME output, and drops the axes on which `output_shape` shrinks."""
    image, weights, attributes = inputs[0], inputs[1], node.attributes
    wanted, same = attributes.get("output_shape"), "SAME" in attributes.get("auto_pad", "")
    if not (wanted or same) or not (image.static and weights.static) or attributes.get("channels_last"):
        return None
    check_attributes(node)
    extents = node_window(node).output
    if min(extents) < 0:
        raise ValueError(f"its weights and attributes do not fit an image of {len(extents)} axes")
    output = Fact((image.shape[0], weights.shape[1] * attributes.get("group", 1), *extents), image.dtype)
    CHECKS[node.type](node, inputs, output)
    return [output]


@shape_rule("Einsum")
def _einsum(node: Node, inputs: Any) -> list[Fact] | None:
    """The schema takes a letter's first extent, even if that is a 1 which another input broadcasts."""
    terms, arrow, result = node.attributes["equation"].replace(" ", "").partition("->")
    if not all(fact.static for fact in inputs):
        return None
    extents: dict[str, Shape] = {".": ()}  # a letter stands for one axis, and the ellipsis for any number
    for term, fact in zip(terms.replace("...", ".").split(","), inputs, strict=True):
        spare = len(fact.shape) - len(term.replace(".", ""))
        if spare < 0 or (spare and "." not in term):
            raise ValueError(f"its equation does not fit an input of {len(fact.shape)} axes")
        rest = fact.shape
        for letter in term:
            count = spare if letter == "." else 1
            extents[letter], rest = np.broadcast_shapes(extents.get(letter, ()), rest[:count]), rest[count:]
    if not arrow:
        result = "." + "".join(sorted(letter for letter in extents if terms.count(letter) == 1))
    return [Fact(tuple(n for letter in result.replace("...", ".") for n in extents[letter]), inputs[0].dtype)]


@shape_rule("TopK")
def _top_k(node: Node, inputs: Any) -> list[Fact] | None:
    """The schema refuses a k of 0, which is what `min(k, len(x))` comes to when nothing was detected."""
    if inputs[1].value is None or inputs[1].value.any():
        return None
    shape = list(inputs[0].shape)
    shape[node.attributes.get("axis", -1)] = 0
    return [Fact(tuple(shape), inputs[0].dtype), Fact(tuple(shape), np.dtype(np.int64))]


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
