"""Seeded random inputs that a model can make sense of."""

import math
import re
from collections import deque

import ml_dtypes
import numpy as np

from engine.common import limits
from engine.errors import InputError
from engine.inputs.checking import is_floating, model_inputs
from engine.ir import UNRANKED, Array, Graph, Operand
from engine.ops import traits_of

SAMPLE_RATE = 16_000
# We follow an input through these operations to find the table that it indexes.
PASS_THROUGH = {"Cast", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
LOOKUPS = {"GatherElements", "GatherND", "tflite.BatchGather", "tflite.EmbeddingLookup"}


def random_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Floats are standard normal. Token ids stay inside their table, masks are all ones, and so on."""
    total = sum(math.prod(map(abs, operand.shape)) * operand.dtype.itemsize for operand in model_inputs(graph))
    limits.check_limit("The size in bytes of the random inputs", total, limits.TENSOR_BYTES)
    random = np.random.default_rng(seed)
    return {operand.name: random_input(graph, operand, random) for operand in model_inputs(graph)}


def random_input(graph: Graph, operand: Operand, random: "np.random.Generator") -> Array:
    if operand.shape == UNRANKED:
        raise InputError(f"The model does not say what shape {operand.name!r} has. Give its shape, or a value for it.")
    shape = tuple(1 if extent < 0 else extent for extent in operand.shape)
    return np.asarray(_values(graph, operand, shape, random)).astype(operand.dtype, copy=False)


def _values(graph: Graph, operand: Operand, shape: tuple[int, ...], random: "np.random.Generator") -> Array:
    words = set(re.split("[^a-z]+", operand.name.lower()))
    if operand.dtype.hasobject:
        return random.choice(np.array(["glass", "run", "tensor"]), shape)
    if "mask" in words:
        return np.ones(shape, operand.dtype)
    if is_floating(operand.dtype) or operand.dtype.kind == "c":
        # A scale or a speed must be positive.
        positive = words & {"scale", "scales", "speed"}
        return np.ones(shape, operand.dtype) if positive else random.standard_normal(shape, np.float32)
    if operand.dtype == bool:
        return random.integers(0, 2, shape)
    if operand.quantization or operand.dtype.itemsize <= 2:
        bounds = ml_dtypes.iinfo(operand.dtype)
        dtype = operand.dtype if operand.dtype.kind in "iu" else np.int8
        return random.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)
    return _indices(graph, operand, words, shape, random)


def _indices(
    graph: Graph, operand: Operand, words: set[str], shape: tuple[int, ...], random: "np.random.Generator"
) -> Array:
    if words & {"sr", "rate", "samplerate"}:
        return np.full(shape, SAMPLE_RATE)
    if words & {"position", "positions"} and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).copy()
    if words & {"len", "lens", "length", "lengths"}:
        longest = (other.shape[1] for other in model_inputs(graph) if len(other.shape) > 1 and other.shape[1] > 0)
        return np.full(shape, next(longest, 1))
    rows = _rows_indexed(graph, operand)
    # If its purpose is unknown, small positive values are safe as a count, an index, a size or a divisor.
    return random.integers(0, rows, shape) if rows else random.integers(1, 2 if len(shape) < 2 else 10, shape)


def _rows_indexed(graph: Graph, operand: Operand) -> int:
    """The length of the shortest table that the operand is looked up in, or 0."""
    lengths = []
    waiting = deque([operand.index])
    while waiting:
        index = waiting.popleft()
        for node in map(graph.node, graph.uses[index]):
            if node.type in PASS_THROUGH and node.operation.inputs[0] == index:
                waiting.extend(node.operation.writes)
            elif node.type == "Gather" and node.operation.inputs[1] == index and node.input().shape != UNRANKED:
                lengths.append(node.input().shape[node.attributes.get("axis", 0)])
            elif node.type in LOOKUPS and (table := node.input(traits_of(node.type).weights)).index != index:
                lengths += table.shape[:1] if node.type == "tflite.EmbeddingLookup" else table.shape
    return min((length for length in lengths if length > 0), default=0)
