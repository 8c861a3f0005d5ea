"""Convolutions and matrix products of integers. TFLite's rescale their sums, and ONNX's give them as they are."""

import math
from dataclasses import replace

import numpy as np

from engine.backends.opencl.codegen.index import Index, Lanes, Point, unravel
from engine.backends.opencl.codegen.language import convert
from engine.backends.opencl.kernels.convolution import CONV_ATTRIBUTES, check_filters, constant_weights
from engine.backends.opencl.kernels.dot_products import DotProduct
from engine.backends.opencl.kernels.integer_sums import IntegerSums, Matrices, centred_operand, zero_point
from engine.backends.opencl.kernels.matmul import FULLY_CONNECTED, Product, check_product, matrix_product
from engine.backends.opencl.kernels.quantized import check_stepped, quantized
from engine.backends.opencl.kernels.registry import BYTES, Form, check_broadcast, first_reason, one_of, operator
from engine.backends.opencl.kernels.rescaling import bias_of, requantized
from engine.backends.opencl.kernels.stencil import Stencil, folded, is_depthwise, weighted
from engine.backends.opencl.kernels.values import Values
from engine.backends.opencl.kernels.window import WINDOW_CHECKS, plane_of
from engine.ir import Node, varying

# How many products with a byte are added exactly, by the size of the inputs: bytes in floats, and shorts in ints.
MOST_DEPTHWISE_TAPS = {1: 2**24 // 255**2, 2: 2**31 // (255 << 16)}


def _check_weights(node: Node) -> str | None:
    return None if node.input(1).dtype.name in BYTES else f"weights of {node.input(1).type_text}"


def _check_operands(node: Node) -> str | None:
    source, weights, bias = node.input(), node.input(1), node.optional_input(2)
    if reason := first_reason(map(check_stepped, (source, weights, node.output()))):
        return reason
    if source.dtype == np.int16 and zero_point(node, 0):
        return "16-bit inputs with a zero point"
    dtypes = ("int32", "int64") if source.dtype == np.int16 else ("int32",)
    if bias is not None and bias.size and (bias.dtype.name not in dtypes or bias.shape != weights.shape[:1]):
        return f"a bias of {bias.type_text}"
    return None


def _check_scales(node: Node) -> str | None:
    weights = node.input(1)
    assert weights.quantization
    if len(weights.quantization.scale) not in (1, weights.shape[0]):
        return "scales along another axis than the output channels"
    return "a zero point for each channel" if len(set(weights.quantization.zero_point)) > 1 else None


def _without_zero_points(node: Node) -> Node:
    return replace(node, inputs=node.inputs[:2])


def _check_integer_convolution(node: Node) -> str | None:
    source, zero, weights_zero = node.input(), node.optional_input(2), node.optional_input(3)
    if zero and zero.size > 1 and zero.shape != (source.shape[0], *(1,) * (len(source.shape) - 1)):
        return "a zero point for each channel of the input"
    if weights_zero and not (weights_zero.constant and weights_zero.size in (1, node.input(1).shape[0])):
        return "zero points for the weights that are not constants, one for each filter"
    return check_filters(_without_zero_points(node))


def _check_integer_product(node: Node) -> str | None:
    left, right, zero, right_zero = node.input(), node.input(1), node.optional_input(2), node.optional_input(3)
    if reason := check_product(_without_zero_points(node)):
        return reason
    if zero and zero.size > 1 and node.attributes.get("transA"):
        return "a zero point for each row of a transposed input"
    if right_zero and right_zero.size > 1 and node.attributes.get("transB") and not _packs(node):
        return "a zero point for each column of a transposed input"
    if zero and (reason := check_broadcast([zero], (*left.shape[:-1], 1) if len(zero.shape) > 1 else left.shape[:-1])):
        return reason
    columns = (1, Product.of(node).columns)
    return check_broadcast([right_zero], (*right.shape[:-2], *columns) if len(right.shape) > 1 else ())


_CHECKS = (_check_operands, _check_weights, constant_weights, _check_scales, one_of("rounding", "double", "float"))
_CONV_CHECKS = (*_CHECKS, *WINDOW_CHECKS, check_filters)
_DENSE_CHECKS = (*_CHECKS, check_product, lambda node: None if Product.of(node).flip_right else "transB=0")
_DENSE_ATTRIBUTES = ("transB", "keep_dims", "rounding")
_INTEGER_CONV_CHECKS = (_check_weights, constant_weights, *WINDOW_CHECKS, _check_integer_convolution)


@quantized("Conv", form=Form.PRODUCT, attributes=(*CONV_ATTRIBUTES, "rounding"), checks=_CONV_CHECKS)
@operator("ConvInteger", form=Form.PRODUCT, attributes=CONV_ATTRIBUTES, dtypes=BYTES, checks=_INTEGER_CONV_CHECKS)
def convolution(values: Values, node: Node) -> None:
    window, groups = plane_of(node), node.attributes.get("group", 1)
    taps = window.y.taps * window.x.taps
    one_channel = window.channels_in == window.channels_out == 1
    if (is_depthwise(node) or one_channel) and taps <= MOST_DEPTHWISE_TAPS[node.input().dtype.itemsize]:
        _depthwise(values, node)
        return

    def source(_: Index, row: Index, tap: Index, channel: Index) -> tuple[Point, list[str]]:
        (image, y, x), (ky, kx) = unravel(row, window.pixels), unravel(tap, (window.y.taps, window.x.taps))
        y, x = window.y.source(y, ky), window.x.source(x, kx)
        return window.point(image, y, x, channel), y.within(window.y.inputs) + x.within(window.x.inputs)

    def result(_: Index, row: Index, channel: Index, width: int) -> Lanes:
        image, y, x = unravel(row, window.pixels)
        return window.lanes(image, y, x, channel, width)

    depth, columns = window.channels_in // groups, window.channels_out // groups
    pixels = math.prod(window.pixels)
    image_width = pixels if taps * window.x.stride * window.y.stride == 1 else window.x.outputs
    matrices = Matrices(pixels, image_width, depth, columns, source, result, groups=groups, taps=taps)
    IntegerSums(values, node, matrices).write()


@quantized("Gemm", FULLY_CONNECTED, form=Form.PRODUCT, attributes=_DENSE_ATTRIBUTES, checks=_DENSE_CHECKS)
def fully_connected(values: Values, node: Node) -> None:
    product = Product.of(node)
    matrices = Matrices(
        rows=math.prod(product.rows),
        image_width=math.prod(product.rows),
        depth=product.depth,
        columns=product.columns,
        source=lambda batch, row, _, channel: (product.left(batch, row, channel), []),
        result=product.result,
        batches=math.prod(product.batches),
        by_column=product.flip_right,
    )
    IntegerSums(values, node, matrices).write()


def _packs(node: Node) -> bool:
    product, zero = Product.of(node), node.optional_input(3)
    return product.packs and (zero is None or zero.constant) and not varying(product.batches[1:])


@operator(
    "MatMulInteger",
    form=Form.PRODUCT,
    attributes=("transA", "transB"),  # for QGemm's parts
    dtypes=BYTES,
    checks=[_check_weights, _check_integer_product],
    bounded=True,
)
def matmul_integer(values: Values, node: Node) -> None:
    if _packs(node):
        fully_connected(values, node)
    else:  # as in attention, where both matrices are computed
        factors = tuple(centred_operand(values, node, position, np.int32) for position in (0, 1))
        matrix_product(values, replace(node, inputs=factors))


def _depthwise(values: Values, node: Node) -> None:
    """Sums of bytes are small enough to be exact in floats, which multiply faster than ints do without VNNI."""
    writer, weights, wide = values.writer, node.input(1), node.input().dtype.itemsize > 1
    dot = DotProduct(channels=2) if wide or writer.target.dots_bytes else None
    centred = replace(node, inputs=(centred_operand(values, node, 0, np.int32 if dot else np.float32), weights))
    stencil = Stencil("int" if dot else "float", "0", weighted(writer, weights, zero_point(node, 1), dot))
    sum_type = "long" if wide else "int"
    with folded(values, centred, stencil) as result:
        width = len(result.lanes)
        sums = convert(result.total, sum_type, width)
        if node.quantized:
            sums += f" + {convert(bias_of(writer, node, result.channel, width), sum_type, width)}"
            sums = requantized(writer, node, sums, result.channel, width)
        values.finish(node, result.lanes, sums)
