"""The steps around a model: scaling, filling in and encoding features, and maps as inputs and outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from engine.backends.numpy.kernels.casting import convert
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.ml.scores import Labels, as_rows
from engine.backends.numpy.registry import Prepared, copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.ml import class_labels, encoding, listed

CAST_MAP_TYPES: dict[str, type] = {"TO_FLOAT": np.float32, "TO_INT64": np.int64, "TO_STRING": object}
LOOK_UP_SCRATCH = copies(24)  # each element becomes a Python object


@operator("ai.onnx.ml.Scaler", scratch=copies(6))
def scaler(x: Array, *, offset: Any = (0,), scale: Any = (1,)) -> Array:
    return ((as_rows(x) - np.float32(offset)) * np.float32(scale)).astype(np.float32).reshape(x.shape)


@operator("ai.onnx.ml.Normalizer", check=one_of(norm=("MAX", "L1", "L2")), scratch=copies(6))
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    """MAX divides by the greatest value, as the specification says, and not by the greatest magnitude."""
    rows = as_rows(x)
    divisors = rows.max(axis=-1) if norm == "MAX" else np.linalg.norm(rows, 1 if norm == "L1" else 2, axis=-1)
    return (rows / np.where(divisors == 0, 1, divisors)[..., None]).astype(np.float32).reshape(x.shape)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return (x > threshold).astype(x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Array,
    *,
    imputed_value_floats: Any = (),
    imputed_value_int64s: Any = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    if len(imputed_value_int64s):
        return np.where(x == replaced_value_int64, np.asarray(imputed_value_int64s, x.dtype), x)
    missing = np.isnan(x) if math.isnan(replaced_value_float) else x == replaced_value_float
    return np.where(missing, np.asarray(imputed_value_floats, x.dtype), x)


@operator("ai.onnx.ml.ArrayFeatureExtractor", any_type=True)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    return np.atleast_2d(x).take(indices.ravel(), axis=-1)


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Array, inputdimensions: Any) -> Array:
    """Join the inputs' rows. Each is first cut, or padded with zeros, to its listed width."""
    parts = []
    for rows, width in zip(map(np.atleast_2d, inputs), inputdimensions, strict=True):
        given = rows.reshape(len(rows), math.prod(rows.shape[1:]))[:, :width]
        parts.append(np.pad(given.astype(np.float32), [(0, 0), (0, width - given.shape[1])]))
    return np.concatenate(parts, axis=1)


def _keys(values: Array) -> list[Any]:
    """The elements as keys of a dict. NaN becomes None, because it does not equal itself."""
    return [key if key == key else None for key in values.ravel().tolist()]


def _positions(x: Array, table: Mapping[Any, int]) -> Array:
    """Each element's entry in the table, or -1."""
    return np.array([table.get(key, -1) for key in _keys(x)], np.intp).reshape(x.shape)


def _numbered(keys: Array) -> dict[Any, int]:
    return {key: position for position, key in enumerate(_keys(keys))}


@operator("ai.onnx.ml.LabelEncoder", "ai.onnx.ml.CategoryMapper", any_type=True, prepares=True)
def label_encoder(node: Node, **attributes: Any) -> Prepared:
    keys, values = encoding(attributes, node.input().dtype)
    table = _numbered(keys)
    return Prepared(lambda x, out=None: np.asarray(values[_positions(x, table)], values.dtype), LOOK_UP_SCRATCH(node))


@operator("ai.onnx.ml.OneHotEncoder", any_type=True, prepares=True)
def one_hot_encoder(node: Node, *, cats_int64s: Any = (), cats_strings: Any = (), zeros: int = 1) -> Prepared:
    categories = listed(node.attributes, "cats")
    table = _numbered(categories)

    def run(x: Array, out: Array | None = None) -> Array:
        check_size((*x.shape, len(categories)), np.dtype(np.float32))
        positions = _positions(x if x.dtype.hasobject else x.astype(np.int64), table)
        if not zeros and (positions < 0).any():
            raise ValueError(f"{x[positions < 0].tolist()[0]!r} is not one of its categories")
        return (positions[..., None] == np.arange(len(categories))).astype(np.float32)

    return Prepared(run, copies(2)(node) + 96 * node.input().size)


@operator("ai.onnx.ml.ZipMap")
def zip_map(scores: Array, **labels: Unpack[Labels]) -> list[dict[Any, float]]:
    classes = class_labels(labels).tolist()
    if scores.shape[-1] != len(classes):
        raise ValueError(f"it has {len(classes)} labels for {scores.shape[-1]} scores")
    return [dict(zip(classes, row, strict=True)) for row in np.atleast_2d(scores).tolist()]


@operator("ai.onnx.ml.DictVectorizer", any_type=True)
def dict_vectorizer(
    entries: Mapping[Any, Any], *, node: Node, int64_vocabulary: Sequence[int] = (), string_vocabulary: Any = ()
) -> Array:
    keys = string_vocabulary if len(string_vocabulary) else int64_vocabulary
    if any(isinstance(value, str) for value in entries.values()):
        return np.array([[entries.get(key, "") for key in keys]], object)
    dtype = node.output().dtype
    return np.array([[entries.get(key, 0) for key in keys]], np.float32 if dtype.hasobject else dtype)


@operator("ai.onnx.ml.CastMap", any_type=True, check=one_of(cast_to=(*CAST_MAP_TYPES,), map_form=("DENSE", "SPARSE")))
def cast_map(
    entries: Mapping[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    """The values in the order of their keys. In the sparse form, each key is a position."""
    dtype = np.dtype(CAST_MAP_TYPES[cast_to])
    keys = sorted(entries) if map_form == "DENSE" else range(*check_size([max_map], dtype))
    is_text = any(isinstance(value, str) for value in entries.values())
    values = np.array([[entries.get(key, "0" if is_text else 0) for key in keys]], object if is_text else np.float32)
    return convert(values, dtype)
