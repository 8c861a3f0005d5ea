"""Linear models, distances and support vector machines."""

from typing import Any, Unpack

import numpy as np

from engine.backends.numpy.kernels.activations import sigmoid
from engine.backends.numpy.ml.scores import TRANSFORMS, Labels, as_rows, transformed, two_classes
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.ml import class_labels

KNOWN_NAMES = one_of(post_transform=tuple(TRANSFORMS), kernel_type=("LINEAR", "POLY", "RBF", "SIGMOID"))

# libsvm's constants for turning the probabilities of pairs into those of classes.
LEAST_PROBABILITY = 1e-7
COUPLING_TOLERANCE = 0.005
COUPLING_ROUNDS = 100


def _affine(x: Array, coefficients: Any, intercepts: Any) -> Array:
    rows = as_rows(x)
    scores = rows @ np.asarray(coefficients, np.float32).reshape(-1, rows.shape[1]).T
    return (scores + np.asarray(intercepts if len(intercepts) else 0)).astype(np.float32)


@operator("ai.onnx.ml.LinearRegressor", check=KNOWN_NAMES, scratch=copies(16))
def linear_regressor(
    x: Array, *, coefficients: Any, intercepts: Any = (), post_transform: str = "NONE", targets: int = 1
) -> Array:
    return transformed(_affine(x, coefficients, intercepts), post_transform)


@operator("ai.onnx.ml.LinearClassifier", check=KNOWN_NAMES, scratch=copies(16))
def linear_classifier(
    x: Array,
    *,
    coefficients: Any,
    intercepts: Any = (),
    multi_class: int = 0,  # how it was trained, which changes nothing here
    post_transform: str = "NONE",
    **labels: Unpack[Labels],
) -> tuple[Array, Array]:
    scores, classes = _affine(x, coefficients, intercepts), class_labels(labels)
    if scores.shape[1] == 1 and len(classes) == 2:
        return classes[(scores[:, 0] > 0).astype(np.intp)], two_classes(scores[:, 0], post_transform, True)
    return classes[scores.argmax(axis=1)], transformed(scores, post_transform)


def squared_distances(a: Array, b: Array) -> Array:
    """[row of a, row of b]. It subtracts large numbers that are close, so give it float64."""
    return (np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T).clip(0)


@operator(
    "com.microsoft.CDist",
    check=one_of(metric=("euclidean", "sqeuclidean")),
    scratch=lambda node: copies(10)(node) + 8 * node.input(1).size,
)
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    squares = squared_distances(a.astype(np.float64), b.astype(np.float64))
    return (np.sqrt(squares) if metric == "euclidean" else squares).astype(a.dtype)


def _similarities(x: Array, support_vectors: Any, kernel_type: str, kernel_params: Any) -> Array:
    """[row, support vector]: the values of the kernel function."""
    rows = as_rows(x).astype(np.float64)
    vectors = np.asarray(support_vectors, np.float64).reshape(-1, rows.shape[1])
    gamma, offset, degree = kernel_params if len(kernel_params) else (0, 0, 0)
    match kernel_type:
        case "POLY":
            return (gamma * rows @ vectors.T + offset) ** degree
        case "SIGMOID":
            return np.tanh(gamma * rows @ vectors.T + offset)
        case "RBF":
            return np.exp(-gamma * squared_distances(rows, vectors))
    return rows @ vectors.T


def _svm_scratch(node: Node) -> int:
    """A few float64 copies of the support vectors, of the similarities, and of the scores of all pairs of classes."""
    attributes, shape = node.attributes, node.input().shape
    values, classes = len(attributes.get("support_vectors", ())), len(attributes.get("vectors_per_class", ()))
    per_row = values // max(shape[-1], 1) + 3 * classes**2
    return copies(16)(node) + 32 * (values + len(attributes["coefficients"]) + per_row * node.output().size)


@operator("ai.onnx.ml.SVMRegressor", check=KNOWN_NAMES, scratch=_svm_scratch)
def svm_regressor(
    x: Array,
    *,
    coefficients: Any,
    kernel_params: Any = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",  # onnxruntime ignores it here
    rho: Any,
    support_vectors: Any = (),
) -> Array:
    features = _similarities(x, support_vectors, kernel_type, kernel_params) if n_supports else x
    scores = _affine(features, coefficients, rho[:1])
    return np.where(scores > 0, 1, -1).astype(np.float32) if one_class else scores


@operator("ai.onnx.ml.SVMClassifier", check=KNOWN_NAMES, scratch=_svm_scratch)
def svm_classifier(
    x: Array,
    *,
    coefficients: Any,
    kernel_params: Any = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Any = (),
    prob_b: Any = (),
    rho: Any,
    support_vectors: Any = (),
    vectors_per_class: Any = (),
    **labels: Unpack[Labels],
) -> tuple[Array, Array]:
    """With support vectors, each pair of classes has a score, and the class that wins the most pairs is the label."""
    classes = class_labels(labels)
    if not sum(vectors_per_class):
        scores = _affine(x, coefficients, rho[:1])
        return classes[scores.argmax(axis=1)], transformed(scores, post_transform)

    # A class's support vectors have one coefficient for each other class. `shares` is [class, row, other class].
    ends = np.cumsum(vectors_per_class)[:-1]
    similarities = np.split(_similarities(x, support_vectors, kernel_type, kernel_params), ends, axis=1)
    weights = np.split(np.reshape(coefficients, (len(classes) - 1, -1)), ends, axis=1)
    shares = np.stack([part @ weight.T for part, weight in zip(similarities, weights, strict=True)])
    first, second = np.triu_indices(len(classes), 1)
    scores = (shares[first, :, second - 1] + shares[second, :, first]).T + rho

    votes = np.zeros((len(scores), len(classes)), np.intp)
    np.add.at(votes, (np.arange(len(scores))[:, None], np.where(scores > 0, first, second)), 1)
    if len(prob_a):
        chances = np.zeros((len(scores), len(classes), len(classes)))
        wins = sigmoid(-(scores * prob_a + prob_b)).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        chances[:, first, second], chances[:, second, first] = wins, 1 - wins
        scores = transformed(_coupled(chances), post_transform)
    elif len(classes) == 2:
        scores = two_classes(scores[:, 0], post_transform, is_probability=post_transform != "NONE")
    else:
        scores = transformed(scores, post_transform)
    return classes[votes.argmax(axis=1)], scores.astype(np.float32)


def _coupled(chances: Array) -> Array:
    """Each class's probability, from [row, i, j]: the chance that i beats j. It is Wu, Lin and Weng's second method.

    That minimises p·Qp by coordinate descent. Each row stops where libsvm stops, which decides the third digit.
    """
    count = chances.shape[1]
    quadratic = np.eye(count) * (chances**2).sum(axis=1)[:, None] - chances * chances.mT
    p = np.full(chances.shape[:2], 1 / count)
    for _ in range(COUPLING_ROUNDS):
        slopes = np.vecdot(quadratic, p[:, None])
        moving = np.abs(slopes - np.vecdot(p, slopes)[:, None]).max(axis=1) >= COUPLING_TOLERANCE / count
        if not moving.any():
            break
        for i in range(count):
            slopes = np.vecdot(quadratic, p[:, None])
            p[:, i] += moving * (np.vecdot(p, slopes) - slopes[:, i]) / quadratic[:, i, i]
            p /= p.sum(axis=1, keepdims=True)
    return p
