"""Reads a model's inputs from .npy, .npz, ONNX .pb and picture files. The format is told from the content."""

import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import onnx
from google.protobuf.message import DecodeError
from numpy.lib import format as npy

from engine.common import limits
from engine.common.files import opened
from engine.common.limits import check_protobuf_size
from engine.errors import InputError
from engine.formats.onnx.tensors import TensorReader, text
from engine.inputs.checking import check_inputs, expected, model_inputs
from engine.inputs.images import image_layout, is_image, read_image
from engine.inputs.synthetic import random_inputs
from engine.ir import Array, Graph, Operand
from engine.shapes.binding import declared_text, fits

# A path, or an upload's name and content.
File = str | os.PathLike[str] | tuple[str, bytes]
# The name of its input if that is known, the name of its file, and an array or a picture's bytes.
Tensor = tuple[str | None, str, Array | bytes]

LARGE_BYTES = 64 << 20  # a larger array is read only if its shape fits an input; a smaller one gets a better hint later

UNREADABLE = (
    ValueError,
    TypeError,
    OSError,
    EOFError,
    SyntaxError,
    RuntimeError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Inputs:
    """A run's inputs by name, and for each a line that says where it came from."""

    arrays: dict[str, Array]
    notes: tuple[str, ...]


def read_inputs(
    graph: Graph, files: File | Iterable[File] | Mapping[str, File], scaling: str | None = None, fill: bool = False
) -> Inputs:
    """Read and check a model's inputs.

    `files` may say which input each is for. Otherwise a tensor goes to the input that it or its file is named after,
    and one without a name to the next input that is free. `scaling` is for pictures: see `SCALINGS`.
    With `fill`, inputs that no file gives are seeded random data.
    """
    operands = {operand.name: operand for operand in model_inputs(graph)}
    tensors = [tensor for target, file in _listed(files) for tensor in _read(target, file, operands)]
    arrays: dict[str, Array] = {}
    notes = []
    for target, source, content in sorted(tensors, key=lambda tensor: tensor[0] is None):
        operand = _operand_for(graph, target, source, content, taken=arrays)
        if isinstance(content, bytes):
            content, how = read_image(content, source, operand, scaling)
            source = f"{source}: {how}"
        arrays[operand.name] = content
        notes.append(f"{operand.name!r} is from {source}.")
    if fill and operands.keys() - arrays.keys():
        notes += [f"{name!r} is seeded random data." for name in operands if name not in arrays]
        arrays = random_inputs(graph) | arrays
    return Inputs(check_inputs(graph, arrays), tuple(notes))


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file by their names, or that of an .npy file under the empty name."""
    with opened(path, InputError) as stream:
        start, size = stream.read(2), stream.seek(0, os.SEEK_END)
        stream.seek(0)
        try:
            if start == b"PK":
                return _read_npz(stream, path.name, None)
            return {"": _read_npy(stream, size, path.name, None)}
        except UNREADABLE as error:
            raise _unreadable(path.name, error) from error


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"{name} cannot be read as numpy arrays: {error}. Save it again with np.savez.")


def _listed(files: File | Iterable[File] | Mapping[str, File]) -> list[tuple[str | None, File]]:
    if isinstance(files, Mapping):
        return list(files.items())
    single = isinstance(files, str | os.PathLike) or (isinstance(files, tuple) and bytes in map(type, files))
    listed: Any = [files] if single else files
    return [(None, file) for file in listed]


def _read(target: str | None, file: File, operands: Mapping[str, Operand]) -> list[Tensor]:
    if isinstance(file, tuple):
        return _tensors(target, file[0], io.BytesIO(file[1]), operands)
    path = Path(os.path.expanduser(file))
    with opened(path, InputError) as stream:
        return _tensors(target, path.name, stream, operands)


def _tensors(target: str | None, name: str, stream: IO[bytes], operands: Mapping[str, Operand]) -> list[Tensor]:
    by_file_name = Path(name).stem if target is None and Path(name).stem in operands else target
    start, size = stream.read(len(npy.MAGIC_PREFIX)), stream.seek(0, os.SEEK_END)
    stream.seek(0)
    try:
        if start == npy.MAGIC_PREFIX:
            return [(by_file_name, name, _read_npy(stream, size, name, operands))]
        if start.startswith(b"PK"):
            arrays = _read_npz(stream, name, operands)
            if target is not None and len(arrays) == 1:
                return [(target, name, array) for array in arrays.values()]
            # np.savez calls an array that was given no name arr_0, arr_1...
            unnamed = {f"arr_{position}" for position in range(len(arrays))} - operands.keys()
            return [(None if key in unnamed else key, name, array) for key, array in arrays.items()]
    except UNREADABLE as error:
        raise _unreadable(name, error) from error
    check_protobuf_size(name, size, "Save the inputs with np.savez.")
    data = stream.read()
    if is_image(data):
        return [(by_file_name, name, data)]
    own_name, array = _read_tensor_proto(data, name)
    return [(target or (own_name if own_name in operands else by_file_name), name, array)]


def _read_npy(stream: IO[bytes], size: int, name: str, operands: Mapping[str, Operand] | None) -> Array:
    """The header is checked first, because numpy allocates whatever it says."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled Python objects, which are never opened here. Save plain arrays.")
    nbytes = math.prod(shape) * dtype.itemsize
    limits.check_limit(f"The size in bytes of an array in {name}", nbytes, limits.TENSOR_BYTES)
    if nbytes > size:
        raise ValueError(f"an array of {nbytes:,} bytes is cut off after {size:,}")
    if operands is not None and nbytes > LARGE_BYTES and not any(fits(operand, shape) for operand in operands.values()):
        wanted = ", ".join(f"{operand.name!r} {declared_text(operand)}" for operand in operands.values())
        raise InputError(f"{name} holds an array of shape {list(shape)}, but the model takes {wanted or 'no inputs'}.")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _read_npz(stream: IO[bytes], name: str, operands: Mapping[str, Operand] | None) -> dict[str, Array]:
    with zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
        unpacked = sum(member.file_size for member in members)
        limits.check_limit(f"The unpacked size in bytes of {name}", unpacked, limits.TENSOR_BYTES)
        return {
            member.filename.removesuffix(".npy"): _read_npy(archive.open(member), member.file_size, name, operands)
            for member in members
        }


def _read_tensor_proto(data: bytes, name: str) -> tuple[str, Array]:
    try:
        tensor = onnx.TensorProto.FromString(data)
    except DecodeError:
        tensor = onnx.TensorProto()
    array = TensorReader().dense(tensor) if tensor.data_type else None
    if array is None:
        raise InputError(f"{name} is not a .npy, .npz or ONNX .pb file, or a picture. Save the inputs with np.savez.")
    return text(tensor.name), array


def _operand_for(
    graph: Graph, target: str | None, source: str, content: Array | bytes, taken: Mapping[str, Array]
) -> Operand:
    if target in taken:
        raise InputError(f"{target!r} is given twice, the second time by {source}. Leave one out.")
    free = [operand for operand in model_inputs(graph) if operand.name not in taken]
    if target is not None:
        free = [operand for operand in free if operand.name == target]
    elif isinstance(content, bytes):
        free.sort(key=lambda operand: image_layout(operand) is None)
    if not free:
        what = "more tensors than there are inputs" if target is None else f"{target!r}, which is not an input"
        raise InputError(f"{source} gives {what}. {expected(graph)}")
    return free[0]
