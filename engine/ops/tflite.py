"""Decodes the bounds and sizes of some `tflite.*` operations, for both the shape rules and the kernels."""

from typing import Any

from engine.ir.operand import Array, Shape


def slice_index(starts: Array, sizes: Array) -> tuple[slice, ...]:
    """A size of -1 reaches the end of its axis."""
    bounds = zip(starts.tolist(), sizes.tolist(), strict=True)
    return tuple(slice(start, None if size == -1 else start + size) for start, size in bounds)


def strided_index(starts: Array, ends: Array, steps: Array, **masks: int) -> tuple[Any, ...]:
    """The Python subscript that a StridedSlice encodes, with a bit in each mask for each of its entries."""
    entries: list[Any] = []
    for position, (start, end, step) in enumerate(zip(starts.tolist(), ends.tolist(), steps.tolist(), strict=True)):
        marked = {name for name, mask in masks.items() if mask >> position & 1}
        if "ellipsis_mask" in marked:
            entries.append(...)
        elif "new_axis_mask" in marked:
            entries.append(None)
        elif "shrink_axis_mask" in marked:
            entries.append(0 if "begin_mask" in marked else start)
        else:
            end += start if masks["offset"] else 0
            first, last = None if "begin_mask" in marked else start, None if "end_mask" in marked else end
            entries.append(slice(first, last, step))
    return tuple(entries)


def split_sizes(extent: int, count: int, given: Array | None) -> list[int]:
    """Equal parts, or the given sizes, of which one may be -1 for the rest."""
    sizes = [extent // count] * count if given is None else given.tolist()
    sizes = [extent - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if len(sizes) != count or sum(sizes) != extent or min(sizes) < 0:
        raise ValueError(f"{extent} cannot be split into {count} parts of {sizes}")
    return sizes


def transposed_padding(source: Shape, target: Shape, kernel: Shape, strides: Shape, same: bool) -> dict[str, Shape]:
    """ONNX's attributes for an output of the extents `target`, padded as the forward convolution would pad it."""
    before, after = [], []
    for extent, wanted, taps, stride in zip(source, target, kernel, strides, strict=True):
        windows = -(-wanted // stride) if same else (wanted - taps) // stride + 1
        before.append(max((windows - 1) * stride + taps - wanted, 0) // 2)
        after.append((extent - 1) * stride + taps - before[-1] - wanted)
    return {"pads": (*before, *(max(n, 0) for n in after)), "output_padding": tuple(max(-n, 0) for n in after)}
