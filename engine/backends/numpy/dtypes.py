"""The element types that kernels meet."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from engine.backends.numpy.halves import from_halves
from engine.ir import Array

DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
HALF_FLOATS: tuple[DType, ...] = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))


def dtype_of(code: int) -> DType:
    """The type that an attribute such as Cast's `to` names."""
    return np.dtype(tensor_dtype_to_np_dtype(code))


def is_storage_only(dtype: DType) -> bool:
    """Whether it is one of the floats of 8 bits or less, or the integers of 4 or less: they can be moved and cast."""
    return dtype.type.__module__ == ml_dtypes.__name__ and dtype not in HALF_FLOATS


def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def widened(array: Array) -> Array:
    """16-bit floats as float32, since numpy has no vector instructions or BLAS for them."""
    if array.dtype == np.float16:
        return from_halves(array)
    return array.astype(FLOAT32) if array.dtype in HALF_FLOATS else array


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of a type that numpy computes with."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
