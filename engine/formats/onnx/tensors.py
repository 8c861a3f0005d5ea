"""ONNX's tensors and types as arrays, dtypes and shapes."""

import math
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from engine.common import limits
from engine.common.files import opened
from engine.common.paging import Pager, paged_content
from engine.errors import ModelError
from engine.formats.onnx.wire import Weights
from engine.ir import UNKNOWN, UNRANKED, Array, Shape

Buffer = bytes | memoryview
Signature = tuple[int | str, ...]

ANONYMOUS = "?"  # in a signature, a free dimension without a name
ANY_RANK: Signature = ("...",)
UNTYPED = np.dtype(object)


def text(value: str | bytes) -> str:
    """Protobuf hands over a string as bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def dtype_of(element_type: int) -> np.dtype[Any]:
    if element_type == onnx.TensorProto.UNDEFINED:
        return UNTYPED
    try:
        return helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise ModelError(
            f"The model uses the element type {element_type}, which onnx {onnx.__version__} does not define. "
            "If the file is not damaged, upgrade the onnx package."
        ) from None


def read_type(proto: onnx.TypeProto) -> tuple[Shape, np.dtype[Any], Signature | None]:
    """Shape, dtype, and the declared dimensions if some are free. Other kinds of value have neither."""
    if not proto.HasField("tensor_type"):
        return UNRANKED, UNTYPED, None
    dtype = dtype_of(proto.tensor_type.elem_type)
    if not proto.tensor_type.HasField("shape"):
        return UNRANKED, dtype, ANY_RANK
    signature = tuple(map(_read_dimension, proto.tensor_type.shape.dim))
    shape = tuple(extent if isinstance(extent, int) else UNKNOWN for extent in signature)
    return shape, dtype, signature if UNKNOWN in shape else None


def _read_dimension(dimension: onnx.TensorShapeProto.Dimension) -> int | str:
    # Some converters write -1 for a free dimension.
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return text(dimension.dim_param) or ANONYMOUS


def checked_shape(name: str, dimensions: Any, dtype: np.dtype[Any]) -> Shape:
    shape = tuple(dimensions)
    limits.check_limit(f"The rank of {name!r}", len(shape), limits.RANK)
    if any(extent < 0 for extent in shape):
        raise ModelError(f"The tensor {name!r} has the impossible shape {list(shape)}. The file is damaged.")
    nbytes = math.prod(extent or 1 for extent in shape) * dtype.itemsize
    limits.check_limit(f"The size in bytes of {name!r}", nbytes, limits.TENSOR_BYTES)
    return shape


class TensorReader:
    """Reads the tensors of one model, whether they are inside it, in files beside it, or handed over by name."""

    def __init__(
        self, path: Path | None = None, external: Mapping[str, Buffer] | None = None, weights: Weights | None = None
    ) -> None:
        """`weights` are those that were taken out of the model before it was parsed."""
        self._weights = weights or {}
        self.path = path
        self.files: dict[str, Buffer | None] = dict(external or {})
        self.expanded_bytes = 0
        self._pager = Pager()

    @property
    def missing(self) -> list[str]:
        return sorted(location for location, content in self.files.items() if content is None)

    def dense(self, tensor: onnx.TensorProto) -> Array | None:
        """A read-only array, or None if it is in an external file that is not there."""
        name, dtype = text(tensor.name), dtype_of(tensor.data_type)
        shape = checked_shape(name, tensor.dims, dtype)
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return self._inner(tensor, shape, dtype)
            raw = self._external_bytes(tensor)
            return None if raw is None else _decode(tensor, raw, shape, dtype)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise ModelError(
                f"The data of {name!r} is not that of a {dtype.name}{list(shape)} tensor ({error}). "
                "The file is damaged: export or download it again."
            ) from error

    def _inner(self, tensor: onnx.TensorProto, shape: Shape, dtype: np.dtype[Any]) -> Array:
        raw = tensor.raw_data
        if raw in self._weights:
            raw = bytes(self._weights[raw])  # a view would keep the whole file in memory
        return self._pager.paged(_decode(tensor, raw, shape, dtype))

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array | None:
        name = text(tensor.values.name)
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        if values is None or indices is None:
            return None
        shape = checked_shape(name, tensor.dims, values.dtype)
        self.expanded_bytes += math.prod(shape) * values.itemsize
        limits.check_limit("The size in bytes of the sparse tensors", self.expanded_bytes, limits.FOLDED_BYTES)
        array = np.zeros(shape, values.dtype)
        try:
            array.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(f"The indices of the sparse tensor {name!r} do not fit it ({error}).") from error
        return array

    def _external_bytes(self, tensor: onnx.TensorProto) -> memoryview | None:
        fields = {text(entry.key): text(entry.value) for entry in tensor.external_data}
        location = fields.get("location", "")
        if location not in self.files:
            self.files[location] = self._open(location)
        content = self.files[location]
        if content is None:
            return None
        start = int(fields.get("offset") or 0)
        end = start + int(fields["length"]) if fields.get("length") else len(content)
        if not 0 <= start <= end <= len(content):
            raise ModelError(
                f"{text(tensor.name)!r} is said to be at bytes {start:,} to {end:,} of {location!r}, which has "
                f"{len(content):,}. That file is truncated, a Git LFS pointer or another model's: fetch it again."
            )
        return memoryview(content)[start:end]

    def _open(self, location: str) -> Buffer | None:
        relative = PurePosixPath(location.replace("\\", "/"))
        if not relative.parts or relative.is_absolute() or ".." in relative.parts or ":" in relative.parts[0]:
            raise _outside(location)
        if self.files.get(relative.name) is not None:  # an upload has no folders
            return self.files[relative.name]
        if self.path is None:
            return None
        path = self.path.parent / relative
        if not os.path.isfile(path):
            return None
        # A download cache links both the model and its weights into one store, which is then the model's folder.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        if not any(path.resolve().is_relative_to(folder) for folder in folders):
            raise _outside(location)
        with opened(path, ModelError) as file:
            return paged_content(file)


def _outside(location: str) -> ModelError:
    return ModelError(
        f"The model keeps weights in {location!r}, which is outside its own folder, so they are not read. "
        "Save the model again with its external data beside it."
    )


def _decode(tensor: onnx.TensorProto, raw: bytes | memoryview, shape: Shape, dtype: np.dtype[Any]) -> Array:
    count = math.prod(shape)
    whole_bytes = dtype.kind in "fiuc" and dtype.isbuiltin == 1
    if raw and whole_bytes:
        array = np.require(np.frombuffer(raw, dtype, count).reshape(shape), requirements="A")
    elif raw != tensor.raw_data or tensor.data_location == onnx.TensorProto.EXTERNAL:
        packed = bytes(raw[: count * dtype.itemsize])
        array = numpy_helper.to_array(onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=packed))
    else:
        array = numpy_helper.to_array(tensor)
    array.setflags(write=False)
    return array
