"""Decodes the attributes of `ai.onnx.ml` operators, for the shape rules, the estimates and the kernels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from engine.ir import Array, Node, Operand

Attributes = Mapping[str, Any]

# The last word of an attribute's name tells the type of its elements.
LIST_TYPES = {"strings": object, "int64s": np.int64, "ints": np.int64, "floats": np.float32, "tensor": None}
DEFAULTS = {"O": ("default_string", "_Unused"), "i": ("default_int64", -1), "f": ("default_float", -0.0)}


def listed(attributes: Attributes, stem: str) -> Array:
    """The list that is given as `<stem>_strings`, `<stem>_int64s` or the like."""
    for suffix, dtype in LIST_TYPES.items():
        if len(values := attributes.get(f"{stem}_{suffix}", ())):
            return np.asarray(values, dtype)
    raise ValueError(f"it lists no {stem}")


def class_labels(attributes: Attributes) -> Array:
    return listed(attributes, "classlabels")


def encoding(attributes: Attributes, source: np.dtype[Any]) -> tuple[Array, Array]:
    """The keys and values of a LabelEncoder or a CategoryMapper. One more value, the last, is for unknown keys."""
    if strings := next((name for name in ("cats_strings", "classes_strings") if name in attributes), None):
        names = np.asarray(attributes[strings], object)  # these forms map in either direction
        numbers = np.asarray(attributes.get("cats_int64s", range(len(names))), np.int64)
        keys, values = (names, numbers) if source.hasobject else (numbers, names)
    else:
        keys, values = listed(attributes, "keys"), listed(attributes, "values")
    if len(keys) != len(values):
        raise ValueError(f"it lists {len(keys)} keys and {len(values)} values")
    default = attributes.get("default_tensor", attributes.get(*DEFAULTS[values.dtype.kind]))
    return keys, np.append(values, np.asarray(default, values.dtype))


def multiply_adds(node: Node, features: Operand) -> int:
    """Roughly. A step down a tree counts as one, and each tree is taken to be balanced."""
    attributes, rows = node.attributes, math.prod(features.shape[:-1])
    if "nodes_featureids" not in attributes:
        return rows * (len(attributes.get("coefficients", ())) + len(attributes.get("support_vectors", ())))
    trees = max(len(np.unique(attributes.get("tree_roots", attributes.get("nodes_treeids", ())))), 1)
    return rows * trees * (len(attributes["nodes_featureids"]) // trees).bit_length()
