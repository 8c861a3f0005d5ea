"""The tree ensembles: random forests and boosted trees."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from engine.backends.numpy.ml.forest import AGGREGATES, Forest, floats, from_branch_lists, from_node_lists
from engine.backends.numpy.ml.scores import TRANSFORMS, as_rows, transformed, two_classes
from engine.backends.numpy.registry import Prepared, copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.ml import class_labels

KNOWN_NAMES = one_of(post_transform=tuple(TRANSFORMS), aggregate_function=tuple(AGGREGATES))
KNOWN_NUMBERS = one_of(post_transform=tuple(range(len(TRANSFORMS))), aggregate_function=tuple(range(len(AGGREGATES))))


def _kernel(node: Node, forest: Forest, run: Callable[[Array], Any]) -> Prepared:
    return Prepared(lambda x, out=None: run(as_rows(x)), forest.scratch_bytes + copies(12)(node))


@operator("ai.onnx.ml.TreeEnsemble", prepares=True, check=KNOWN_NUMBERS)
def tree_ensemble(node: Node, *, aggregate_function: int = 1, post_transform: int = 0, **lists: Any) -> Prepared:
    forest, columns = from_branch_lists(lists), lists["n_targets"]
    aggregate, transform = list(AGGREGATES)[aggregate_function], list(TRANSFORMS)[post_transform]
    return _kernel(node, forest, lambda rows: transformed(forest.scores(rows, columns, aggregate)[0], transform))


@operator("ai.onnx.ml.TreeEnsembleRegressor", prepares=True, check=KNOWN_NAMES)
def regressor(
    node: Node, *, aggregate_function: str = "SUM", n_targets: int = 1, post_transform: str = "NONE", **lists: Any
) -> Prepared:
    forest, base = from_node_lists(lists, "target"), floats(lists, "base_values")
    if n_targets == 1:  # onnxruntime reads only a leaf's first weight, and skl2onnx's decision paths rely on that
        forest = replace(forest, targets=forest.targets[:, :1], weights=forest.weights[:, :1])

    def run(rows: Array) -> Array:
        scores, _ = forest.scores(rows, n_targets, aggregate_function)
        return transformed(scores + base if base.size else scores, post_transform).astype(np.float32)

    return _kernel(node, forest, run)


@operator("ai.onnx.ml.TreeEnsembleClassifier", prepares=True, check=KNOWN_NAMES)
def classifier(node: Node, *, post_transform: str = "NONE", **lists: Any) -> Prepared:
    forest, base, labels = from_node_lists(lists, "class"), floats(lists, "base_values"), class_labels(lists)
    # A binary model usually gives all its weights to one column, whose sum is then the second class's score.
    # That is a probability if no weight is negative, and otherwise a margin.
    columns = np.unique(lists["class_ids"])
    is_probability = bool((floats(lists, "class_weights") >= 0).all())

    def run(rows: Array) -> tuple[Array, Array]:
        scores, reached = forest.scores(rows, len(labels))
        if len(labels) == 2 and len(columns) == 1:
            score = scores[:, columns[0]] + (base[min(columns[0], base.size - 1)] if base.size else 0)
            winners = (score > (0.5 if is_probability else 0)).astype(np.intp)
            scores = two_classes(score, post_transform, is_probability)
        else:
            scores[:, : base.size] += base
            reached[:, : base.size] = True
            winners = np.where(reached, scores, -np.inf).argmax(axis=1)
            scores = transformed(scores, post_transform)
        return labels[winners], scores.astype(np.float32)

    return _kernel(node, forest, run)
