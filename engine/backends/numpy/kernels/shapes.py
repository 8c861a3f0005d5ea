"""Operations that only rearrange elements, of any type. Many return a view, which is copied into the arena once."""

import math
from itertools import accumulate

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.host import CacheRows, extended
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import BIND_SIZE, Array, Node, Shape

VIEW = copies(0)


def integers(values: Array) -> list[int]:
    return [int(value) for value in values.reshape(-1).tolist()]


@operator("Identity", any_type=True, scratch=VIEW, in_place=True)
def identity(x: Array) -> Array:
    return x


@operator("Shape", "tflite.Shape", any_type=True, scratch=VIEW)
def shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", any_type=True, scratch=VIEW)
def size(x: Array) -> Array:
    return np.array(x.size, np.int64)


@operator("Reshape", any_type=True, scratch=VIEW)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(integers(shape))])


@operator("Flatten", any_type=True, scratch=VIEW)
def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", any_type=True, scratch=VIEW)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple(integers(axes)))


@operator("Unsqueeze", any_type=True, scratch=VIEW)
def unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, integers(axes))


@operator("Transpose", any_type=True, scratch=VIEW)
def transpose(x: Array, *, perm: Shape | None = None) -> Array:
    return x.transpose(perm or None)


@operator("Expand", any_type=True, scratch=VIEW)
def expand(x: Array, shape: Array) -> Array:
    if (wanted := tuple(integers(shape))) == x.shape:  # exporters expand in case, and numpy is slow to see it
        return x
    return np.broadcast_to(x, check_size(np.broadcast_shapes(x.shape, wanted), x.dtype))


@operator("Tile", any_type=True, scratch=copies(2))
def tile(x: Array, repeats: Array) -> Array:
    check_size([extent * count for extent, count in zip(x.shape, integers(repeats), strict=True)], x.dtype)
    return np.tile(x, integers(repeats))


@operator("Concat", any_type=True, scratch=VIEW)
def concat(*inputs: Array, out: Array | None = None, axis: int) -> Array:
    if isinstance(inputs[0], CacheRows) and len(inputs) == 2:
        return extended(*inputs, axis=axis)
    # Exporters join empty placeholders whose other dimensions fit nothing.
    return np.concatenate([x for x in inputs if x.size] or inputs, axis, out=out)


@operator("Split", any_type=True, scratch=VIEW)
def split(
    x: Array, split: Array | None = None, *, node: Node, axis: int = 0, num_outputs: int = 0
) -> tuple[Array, ...]:
    extent, count = x.shape[axis], len(node.outputs)
    lengths = [-(-extent // count)] * count if split is None or not split.size else integers(split)
    if split is not None and split.size and (sum(lengths) != extent or min(lengths) < 0):
        raise ValueError(f"the lengths {lengths} do not add up to {extent}")
    return tuple(np.split(x, list(accumulate(lengths))[:-1], axis))


@operator("Slice", any_type=True, scratch=VIEW)
def slice_of(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    along = range(starts.size) if axes is None else integers(axes)
    strides = [1] * starts.size if steps is None else integers(steps)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(along, integers(starts), integers(ends), strides, strict=True):
        # Unlike Python, ONNX starts a backward slice at the first element if it is asked to start before it.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@operator("Pad", any_type=True, check=one_of(mode=("constant", "reflect", "edge", "wrap", "symmetric")))
def pad(
    x: Array,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    out: Array | None = None,
    mode: str = "constant",
) -> Array:
    widths = [(0, 0)] * x.ndim
    along = range(x.ndim) if axes is None else integers(axes)
    for axis, before, after in zip(along, *pads.reshape(2, len(along)).tolist(), strict=True):
        widths[axis] = (before, after)
    padded_shape = check_size([n + a + b for n, (a, b) in zip(x.shape, widths, strict=True)], x.dtype)
    # A negative width crops.
    x = x[tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for n, (a, b) in zip(x.shape, widths, strict=True))]
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant" and x.ndim:
        return np.pad(x, widths, mode)  # type: ignore[call-overload]
    if out is None:
        out = np.empty(padded_shape, x.dtype)
    out[...] = value.reshape(()) if value is not None and value.size else "" if x.dtype.hasobject else 0
    out[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True))] = x
    return out


@operator("CenterCropPad", any_type=True)
def center_crop_pad(x: Array, shape: Array, *, axes: Shape | None = None) -> Array:
    along = np.arange(x.ndim) if axes is None else np.array(axes)
    missing = shape - np.take(x.shape, along)
    before = np.sign(missing) * (np.abs(missing) // 2)
    return pad(x, np.concatenate([before, missing - before]), None, along)


KNOWN_BLOCK_ORDER = one_of(mode=("DCR", "CRD"))


@operator("DepthToSpace", any_type=True, check=KNOWN_BLOCK_ORDER, scratch=copies(2))
def depth_to_space(x: Array, *, out: Array | None = None, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 3, 1, 2, 4, 5)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width)
    if out is None:
        out = np.empty((batch, depth, height * blocksize, width * blocksize), x.dtype)
    # A copy for each column of the block runs along whole rows; a single transposing copy would run along the block.
    places = out.reshape(batch, depth, height, blocksize, width, blocksize)
    for column in range(blocksize):
        places[..., column] = blocks[:, :, :, column].swapaxes(2, 3)
    return out


@operator("SpaceToDepth", any_type=True, check=KNOWN_BLOCK_ORDER, scratch=copies(1))
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    ordered = blocks.transpose(0, 3, 5, 1, 2, 4) if mode == "DCR" else blocks.transpose(0, 1, 3, 5, 2, 4)
    return ordered.reshape(batch, channels * blocksize**2, height // blocksize, width // blocksize)


@operator("Trilu", any_type=True)
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.item())


@operator("ReverseSequence", any_type=True, scratch=copies(8))
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    axes = (normalize_axis_index(time_axis, x.ndim), normalize_axis_index(batch_axis, x.ndim))
    steps = np.moveaxis(x, axes, (0, 1))
    time = np.arange(len(steps))[:, None]
    return np.moveaxis(steps[np.where(time < lengths, lengths - 1 - time, time), np.arange(len(lengths))], (0, 1), axes)


@operator(BIND_SIZE)
def bind_size(number: Array, size: Array) -> tuple[()]:
    """It computes nothing. A plan's runtime does the binding, since that holds the sizes."""
    return ()
