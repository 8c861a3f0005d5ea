"""The shape rules of `ai.onnx.ml`. ONNX's schemas have none for many of these operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, Node
from engine.ops.ml import class_labels, encoding, listed
from engine.shapes.facts import NOTHING_KNOWN, AnyRule, Fact, shape_rule
from engine.shapes.rules import like_the_first

FLOAT32 = np.dtype(np.float32)


def _rule(*names: str) -> Callable[[AnyRule], AnyRule]:
    return shape_rule(*(f"ai.onnx.ml.{name}" for name in names))


def _rows(features: Fact, width: int | None = None, least: int = 0) -> int:
    """The number of rows, once the number of features is checked. A vector is one row."""
    if len(features.shape) not in (1, 2):
        raise ValueError("it takes one row of features, or a matrix of rows")
    given = features.shape[-1]
    if given != UNKNOWN and (given < least or width not in (None, given)):
        raise ValueError(f"it takes {width or f'at least {least}'} features, not {given}")
    return features.shape[0] if len(features.shape) == 2 else 1


def _classified(node: Node, rows: int, columns: int) -> list[Fact]:
    return [Fact((rows,), class_labels(node.attributes).dtype), Fact((rows, columns), FLOAT32)]


@_rule("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
def _trees(node: Node, inputs: Any) -> list[Fact]:
    rows = _rows(inputs[0], least=int(np.max(node.attributes["nodes_featureids"], initial=0)) + 1)
    if node.type.endswith("Classifier"):
        return _classified(node, rows, len(class_labels(node.attributes)))
    dtype = FLOAT32 if node.type.endswith("Regressor") else inputs[0].dtype
    return [Fact((rows, node.attributes.get("n_targets", 1)), dtype)]


@_rule("LinearRegressor")
def _linear_regressor(node: Node, inputs: Any) -> list[Fact]:
    targets = node.attributes.get("targets", 1)
    return [Fact((_rows(inputs[0], len(node.attributes["coefficients"]) // targets), targets), FLOAT32)]


@_rule("LinearClassifier")
def _linear_classifier(node: Node, inputs: Any) -> list[Fact]:
    classes = len(class_labels(node.attributes))
    scores = len(node.attributes.get("intercepts", ())) or classes  # one score may decide between two classes
    return _classified(node, _rows(inputs[0], len(node.attributes["coefficients"]) // scores), classes)


def _svm_rows(node: Node, features: Fact, vectors: int, scores: int) -> int:
    """Without support vectors, it is a linear model with this many scores."""
    return _rows(
        features, len(node.attributes["support_vectors" if vectors else "coefficients"]) // (vectors or scores)
    )


@_rule("SVMRegressor")
def _svm_regressor(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((_svm_rows(node, inputs[0], node.attributes.get("n_supports", 0), 1), 1), FLOAT32)]


@_rule("SVMClassifier")
def _svm_classifier(node: Node, inputs: Any) -> list[Fact]:
    classes, vectors = len(class_labels(node.attributes)), int(sum(node.attributes.get("vectors_per_class", ())))
    by_pair = vectors and classes > 2 and not len(node.attributes.get("prob_a", ()))
    return _classified(
        node, _svm_rows(node, inputs[0], vectors, classes), math.comb(classes, 2) if by_pair else classes
    )


@_rule("Scaler", "Normalizer")
def _rescaled(node: Node, inputs: Any) -> list[Fact]:
    width = len(node.attributes.get("scale", ()))
    if width > 1 and inputs[0].shape[-1] not in (UNKNOWN, width):
        raise ValueError(f"it takes {width} features, not {inputs[0].shape[-1]}")
    return [Fact(inputs[0].shape, FLOAT32)]


_rule("Binarizer", "Imputer")(like_the_first)


@_rule("ArrayFeatureExtractor")
def _extracted(node: Node, inputs: Any) -> list[Fact]:
    x, indices = inputs
    return [Fact((*(x.shape[:-1] or (1,)), indices.size if indices.static else UNKNOWN), x.dtype)]


@_rule("FeatureVectorizer")
def _joined(node: Node, inputs: Any) -> list[Fact]:
    rows = inputs[0].shape[0] if len(inputs[0].shape) > 1 else 1
    return [Fact((rows, int(sum(node.attributes["inputdimensions"]))), FLOAT32)]


@_rule("LabelEncoder", "CategoryMapper")
def _encoded(node: Node, inputs: Any) -> list[Fact]:
    return [Fact(inputs[0].shape, encoding(node.attributes, inputs[0].dtype)[1].dtype)]


@_rule("OneHotEncoder")
def _one_hot(node: Node, inputs: Any) -> list[Fact]:
    return [Fact((*inputs[0].shape, len(listed(node.attributes, "cats"))), FLOAT32)]


@_rule("ZipMap")
def _maps(node: Node, inputs: Any) -> list[Fact]:
    _rows(inputs[0], len(class_labels(node.attributes)))
    return [NOTHING_KNOWN]
