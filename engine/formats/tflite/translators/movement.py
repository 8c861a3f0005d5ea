"""Operators that move data. Where ONNX needs a constant that TFLite computes in a run, the type is `tflite.*`."""

import numpy as np

from engine.formats.tflite.schema import camel_case
from engine.formats.tflite.site import Site, Translated, translates

TO_THE_END = np.iinfo(np.int64).max  # a slice's bound beyond the end of any axis
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "offset")


@translates("RESHAPE")
def _reshape(site: Site) -> Translated:
    if site.has(1) and (len(site.tensor(1).shape) == 1 or site.tensor(1).shapeless):
        return site.emit("Reshape", allowzero=1)
    # Old converters give the shape as an option, write [0] for a scalar, or leave it to the output.
    shape = site.option("new_shape", None) or site.output.shape
    return site.emit("Reshape", [site.input(), site.constant("shape", () if shape == (0,) else shape)], allowzero=1)


@translates("SQUEEZE")
def _squeeze(site: Site) -> Translated:
    rank = len(site.tensor().shape)
    axes = sorted({axis + rank if axis < 0 else axis for axis in site.option("squeeze_dims", ())})
    return site.emit("Squeeze", [site.input(), site.constant("axes", axes) if axes else None])


@translates("EXPAND_DIMS")
def _expand_dims(site: Site) -> Translated:
    axis = site.integers(1)
    axes = site.input(1) if axis is None or site.tensor(1).shape else site.constant("axes", axis)  # ONNX needs a vector
    return site.emit("Unsqueeze", [site.input(), axes])


@translates("TRANSPOSE")
def _transpose(site: Site) -> Translated:
    order = site.integers(1)
    if not order:
        return site.emit("tflite.Transpose")
    return site.emit("Transpose", [site.input()], perm=tuple(axis + len(order) if axis < 0 else axis for axis in order))


@translates("FILL")
def _fill(site: Site) -> Translated:
    return site.emit("Expand", [site.input(1), site.input(0)])


@translates("GATHER")
def _gather(site: Site) -> Translated:
    if site.option("batch_dims"):
        return site.emit("tflite.BatchGather", axis=site.option("axis"), batch_dims=site.option("batch_dims"))
    return site.emit("Gather", axis=site.option("axis"))


@translates("SPLIT")
def _split(site: Site) -> Translated:
    axis = site.integers(0)
    if not axis:
        return site.emit("tflite.Split", [site.input(1), site.input(0)])
    return site.emit("Split", [site.input(1)], axis=axis[0], num_outputs=len(site.operator.outputs))


@translates("SPLIT_V")
def _split_by_sizes(site: Site) -> Translated:
    sizes, axis = site.integers(1), site.integers(2)
    if not sizes or not axis or -1 in sizes:
        return site.emit("tflite.Split", [site.input(0), site.input(2), site.input(1)])
    return site.emit("Split", [site.input(0), site.input(1)], axis=axis[0])


@translates("SLICE")
def _slice(site: Site) -> Translated:
    starts, sizes = site.integers(1), site.integers(2)
    if not starts or not sizes:
        return site.emit("tflite.Slice")
    ends = [TO_THE_END if size == -1 else start + size for start, size in zip(starts, sizes, strict=True)]
    return site.emit("Slice", [site.input(0), site.input(1), site.constant("ends", ends)])


@translates("STRIDED_SLICE")
def _strided_slice(site: Site) -> Translated:
    masks = {name: site.option(name) for name in MASKS}
    starts, ends, steps = map(site.integers, (1, 2, 3))
    if not (starts and ends and steps) or min(steps) < 1 or any(masks[name] for name in MASKS[2:]):
        return site.emit("tflite.StridedSlice", **masks)
    starts = [0 if masks["begin_mask"] >> axis & 1 else start for axis, start in enumerate(starts)]
    ends = [TO_THE_END if masks["end_mask"] >> axis & 1 else end for axis, end in enumerate(ends)]
    bounds = site.constant("starts", starts), site.constant("ends", ends), site.constant("axes", range(len(steps)))
    return site.emit("Slice", [site.input(), *bounds, site.input(3)])


@translates("PAD", "PADV2", "MIRROR_PAD")
def _pad(site: Site) -> Translated:
    mode = "constant"
    if site.operator.type == "MIRROR_PAD":
        mode = "symmetric" if site.option("mode") else "reflect"
    pairs = site.integers(1)
    if pairs is None:
        return site.emit("tflite.Pad", mode=mode)
    if min(pairs, default=0) < 0:
        raise ValueError(f"its paddings {pairs} are negative")
    return site.emit("Pad", [site.input(), site.constant("pads", pairs[::2] + pairs[1::2]), site.input(2)], mode=mode)


@translates("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _blocks(site: Site) -> Translated:
    return site.emit(camel_case(site.operator.type), blocksize=site.option("block_size"), channels_last=1)


@translates("RESIZE_BILINEAR")
def _resize_bilinear(site: Site) -> Translated:
    coordinates = "align_corners" if site.option("align_corners") else "asymmetric"
    return _resize(site, "linear", "half_pixel" if site.option("half_pixel_centers") else coordinates)


@translates("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(site: Site) -> Translated:
    align_corners, half_pixel = site.option("align_corners"), site.option("half_pixel_centers")
    image, sizes = site.tensor(0, rank=4), site.integers(1)
    extents = (image.signature or image.shape)[1:3]
    # TFLite computes coordinates in float32. Unless the ratio is a power of two, it may pick another pixel than ONNX.
    if sizes and not align_corners and all(_power_of_two(*pair) for pair in zip(sizes, extents, strict=True)):
        return _resize(site, "nearest", "asymmetric")
    return site.emit("tflite.ResizeNearest", align_corners=align_corners, half_pixel_centers=half_pixel)


def _power_of_two(size: int, extent: int) -> bool:
    return extent > 0 and size % extent == 0 and (size // extent).bit_count() == 1


def _resize(site: Site, mode: str, coordinates: str) -> Translated:
    return site.emit(
        "Resize",
        [site.input(), None, None, site.input(1)],
        axes=(1, 2),
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor",
    )
