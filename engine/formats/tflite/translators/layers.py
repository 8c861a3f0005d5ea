"""Convolution, pooling, matrix products, recurrent layers and detection post-processing."""

import struct
from typing import Any

from engine.formats.tflite.custom_options import attributes_of
from engine.formats.tflite.filters import FILTERS, ORDERS
from engine.formats.tflite.site import Site, Translated, UntranslatableError, translates
from engine.ir import Shape
from engine.ops.tflite import transposed_padding

SAME = 0
POOLS = {"AVERAGE_POOL_2D": "AveragePool", "MAX_POOL_2D": "MaxPool", "L2_POOL_2D": "tflite.L2Pool"}
# The type in the IR, and the position of a weight whose type shows whether the layer is hybrid.
RECURRENT = {
    "LSTM": ("tflite.LSTM", 2),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("tflite.SequenceLSTM", 2),
    "BIDIRECTIONAL_SEQUENCE_LSTM": ("tflite.BidirectionalLSTM", 2),
    "RNN": ("tflite.RNN", 1),
    "UNIDIRECTIONAL_SEQUENCE_RNN": ("tflite.SequenceRNN", 1),
    "SVDF": ("tflite.SVDF", 1),
}
DETECTION_OPTIONS = (
    "max_detections max_classes_per_detection detections_per_class use_regular_nms nms_score_threshold "
    "nms_iou_threshold num_classes y_scale x_scale h_scale w_scale"
)


def _geometry(site: Site, axes: str) -> dict[str, Any]:
    return {
        "channels_last": 1,
        "strides": tuple(site.option(f"stride_{axis}") for axis in axes),
        "auto_pad": "SAME_UPPER" if site.option("padding") == SAME else None,
    }


def _filter_shape(site: Site) -> Shape:
    order = ORDERS[site.operator.type]
    return tuple(site.weights(FILTERS, len(order)).shape[axis] for axis in order)


@translates("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _convolution(site: Site) -> Translated:
    filters, depth, *kernel = _filter_shape(site)
    axes = "dhw"[-len(kernel) :]
    channels = site.tensor(0, len(kernel) + 2).shape[-1]
    if site.tensor(0).shapeless:
        depthwise = site.operator.type == "DEPTHWISE_CONV_2D"
        channels = filters // max(site.option("depth_multiplier"), 1) if depthwise else depth
    if not depth or channels % depth:
        raise ValueError(f"its filters are {depth} deep, which does not divide its {channels} channels")
    scales = site.tensor(FILTERS).quantization
    asymmetric = site.operator.type == "DEPTHWISE_CONV_2D" or bool(scales and len(set(scales.scale)) > 1)
    return site.emit(
        "Conv",
        [site.input(0), site.scope.filters(site.operator), site.input(2)],
        kernel_shape=tuple(kernel),
        dilations=tuple(site.option(f"dilation_{axis}_factor", 1) for axis in axes),
        group=channels // depth,
        rounding=site.rounding(),
        quantize_input=site.input_quantization(FILTERS, asymmetric),
        **_geometry(site, axes),
    )


@translates("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def _transposed_convolution(site: Site) -> Translated:
    kernel = _filter_shape(site)[2:]
    axes = "dhw"[-len(kernel) :]
    geometry, image = _geometry(site, axes), site.tensor(2, len(kernel) + 2)
    if any(site.option(f"dilation_{axis}_factor", 1) != 1 for axis in axes):
        raise UntranslatableError("it is dilated")
    inputs = [site.input(2), site.scope.filters(site.operator), site.input(3)]
    numerics = {"rounding": site.rounding(), "quantize_input": site.input_quantization(FILTERS, asymmetric=True)}
    extents = (site.integers(0) or site.output.signature or site.output.shape)[1:-1]
    if len(extents) != len(kernel) or -1 in (*extents, *(image.signature or ())[1:-1]):
        return site.emit("tflite.TransposeConv", [*inputs, site.input(0)], **geometry, **numerics)
    same = geometry.pop("auto_pad") is not None
    cropping = transposed_padding(image.shape[1:-1], tuple(extents), kernel, geometry["strides"], same)
    return site.emit("ConvTranspose", inputs, kernel_shape=kernel, **geometry, **cropping, **numerics)


@translates("Convolution2DTransposeBias", custom=True)
def _mediapipe_transposed_convolution(site: Site) -> Translated:
    options = site.operator.custom_options or b""
    if len(options) < 12:
        raise ValueError("its options lack the padding and strides")
    padding, stride_w, stride_h = struct.unpack_from("<3i", options)
    kernel, strides = _filter_shape(site)[2:], (stride_h, stride_w)
    cropped = [0, 0]
    if padding == 1:  # SAME, in the numbering of TFLite's C structures
        extents = site.tensor(0, 4).shape[1:3]
        if site.tensor(0).shapeless:
            raise UntranslatableError("its padding depends on a shape that the file does not declare")
        cropped = [max(k - (n - 1) % s - 1, 0) for k, n, s in zip(kernel, extents, strides, strict=True)]
    pads = (*(n // 2 for n in cropped), *(n - n // 2 for n in cropped))
    inputs = [site.input(0), site.scope.filters(site.operator), site.input(2)]
    return site.emit("ConvTranspose", inputs, channels_last=1, kernel_shape=kernel, strides=strides, pads=pads)


@translates(*POOLS)
def _pool(site: Site) -> Translated:
    kernel = site.option("filter_height"), site.option("filter_width")
    return site.emit(POOLS[site.operator.type], kernel_shape=kernel, **_geometry(site, "hw"))


@translates("FULLY_CONNECTED")
def _fully_connected(site: Site) -> Translated:
    if site.option("weights_format"):
        raise UntranslatableError("its weights are shuffled for one processor")
    numerics = {"rounding": site.rounding("float"), "quantize_input": site.input_quantization(1)}
    x, weights = site.tensor(0), site.tensor(1, rank=2)
    if (x.signature or x.shape)[1:] == weights.shape[1:] and not site.tensor(1).shapeless:
        return site.emit("Gemm", transB=1, **numerics)
    return site.emit("tflite.FullyConnected", keep_dims=site.option("keep_num_dims"), **numerics)


@translates("BATCH_MATMUL")
def _batch_matmul(site: Site) -> Translated:
    numerics = {"rounding": site.rounding(), "quantize_input": site.input_quantization(1)}
    if site.option("adj_x") or site.option("adj_y"):
        return site.emit("tflite.BatchMatMul", adj_x=site.option("adj_x"), adj_y=site.option("adj_y"), **numerics)
    return site.emit("MatMul", **numerics)


@translates(*RECURRENT)
def _recurrent(site: Site) -> Translated:
    type, weights = RECURRENT[site.operator.type]
    if site.option("kernel_type") or site.option("diagonal_recurrent_tensors"):
        raise UntranslatableError("it is the basic or the diagonal kind")
    names = ("cell_clip", "proj_clip", "time_major", "merge_outputs", "rank")
    attributes = {name: site.option(name, None) for name in names}
    # An integer LSTM keeps the scales of its four gates and its hidden state on tensors that hold nothing.
    inner = [site.scope.subgraph.tensors[index].quantization for index in site.operator.intermediates]
    if any(inner):
        attributes["inner_scales"] = tuple(each.scale[0] if each else 0.0 for each in inner)
        attributes["inner_zero_points"] = tuple(each.zero_point[0] if each else 0 for each in inner)
    return site.emit(type, quantize_input=site.input_quantization(weights), **attributes)


@translates("TFLite_Detection_PostProcess", custom=True)
def _detection(site: Site) -> Translated:
    options = attributes_of(site.operator.custom_options or b"")
    return site.emit("tflite.DetectionPostProcess", **{name: options.get(name) for name in DETECTION_OPTIONS.split()})
