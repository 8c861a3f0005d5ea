"""TFLite's integer rounding in OpenCL C. `engine.backends.fixed_point` says what each step means."""

from collections.abc import Callable
from string import Template

import numpy as np

from engine.backends.fixed_point import activation_range, multiplier_and_shift, product_factors, zero_of
from engine.backends.opencl.codegen.index import Index
from engine.backends.opencl.codegen.language import c_type, convert, vector
from engine.backends.opencl.codegen.writer import Writer
from engine.ir import Array, Node, Operand

_RESCALE = Template("""\
// x * multiplier / 2^(31 + shift), rounded twice: halves go up after the product, and away from zero after the shift.
INLINE $int rescale_$int($int x, $int multiplier, $int shift)
{
$product
    return (high + as_$int(as_u$int((($int)(1) << shift) + (high >> 31)) >> 1)) >> shift;
}
""")
_RESCALE_BEFORE_RELU = Template("""\
// The same for a shift of 1 or more, but only results of 0 or more are exact. Their two roundings are one addition.
INLINE $int rescale_positive_$int($int x, $int multiplier, $int shift)
{
    const $long a = as_$long(x), b = as_$long(multiplier), shifts = as_$long(shift), half_step = 1 << 30;
    const $long even = (a << 32 >> 32) * (b << 32 >> 32) + (half_step + (half_step << (shifts & 31)));
    const $long odd = (a >> 32) * (b >> 32) + (half_step + (half_step << (shifts >> 32)));
    return as_$int(as_u$long(even) >> 32 | (as_u$long(odd) & 0xffffffff00000000UL)) >> (shift - 1);
}
""")
_SCALAR_PRODUCT = "    const int high = ((long)x * multiplier + (1 << 30)) >> 31;"
_VECTOR_PRODUCT = Template("""\
    // The even and the odd lanes are multiplied where they lie, as the halves of 64-bit lanes.
    const $long a = as_$long(x), b = as_$long(multiplier);
    const u$long even = as_u$long((a << 32 >> 32) * (b << 32 >> 32) + (1 << 30));
    const u$long odd = as_u$long((a >> 32) * (b >> 32) + (1 << 30));
    const $int high = as_$int((even >> 31 & 0xffffffffUL) | (odd << 1 & 0xffffffff00000000UL));""")


def rescale(writer: Writer, value: str, multiplier: str, right_shift: str, width: int) -> str:
    type = vector("int", width)
    product = _VECTOR_PRODUCT.substitute(int=type, long=vector("long", width // 2)) if width > 1 else _SCALAR_PRODUCT
    writer.function(_RESCALE.substitute(int=type, product=product))
    return writer.let(type, "rescaled", f"rescale_{type}({value}, {multiplier}, {right_shift})")


def rescale_by(writer: Writer, value: str, factor: tuple[int, int], width: int) -> str:
    """Rescale by one multiplier and shift for all lanes."""
    (multiplier, shift), type = factor, vector("int", width)
    raised = f"({value}) << {shift}" if shift > 0 else value
    return rescale(writer, raised, f"({type})({multiplier})", f"({type})({max(-shift, 0)})", width)


def centred(operand: Operand, value: str, width: int) -> str:
    """Stored elements as ints, less their zero point."""
    return f"({convert(value, 'int', width)} - ({zero_of(operand)}))"


def saturated(writer: Writer, node: Node, steps: str, width: int) -> str:
    """Turn ints into stored elements of the node's output: add its zero point, and clamp to its activation."""
    output, type = node.output(), vector("int", width)
    low, high = activation_range(output, node.attributes.get("activation"))
    clamped = f"int_min(int_max({steps} + ({zero_of(output)}), ({type})({low})), ({type})({high}))"
    return convert(clamped, c_type(output.dtype), width)


def bias_of(writer: Writer, node: Node, channel: Index, width: int) -> str:
    bias = node.optional_input(2)
    if bias is None or not bias.size:
        return f"({vector('int', width)})(0)"
    return writer.load(bias, tuple((channel + lane,) for lane in range(width)))


def requantized(writer: Writer, node: Node, sums: str, channel: Index, width: int) -> str:
    """The output of a convolution or matrix product, from its integer sums for `width` channels, bias included.

    They are longs if the input has 16 bits.
    """
    type, channels = vector("int", width), [channel + lane for lane in range(width)]
    factors = tuple(product_factors(node).tolist())

    def column(stem: str, element: str, make: Callable[..., Array]) -> str:
        table = writer.table(stem, element, make, factors)
        return writer.read(element, table, channels if len(factors) > 1 else [Index()] * width)

    if needs_doubles(node):
        writer.function("#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n")
        real = f"round({convert(sums, 'double', width)} * {column('factors', 'double', np.array)})"
        return saturated(writer, node, convert(f"clamp({real}, -1e6, 1e6)", "int", width), width)
    bias = node.optional_input(2)
    if node.input().dtype == np.int16 and (bias is None or bias.dtype == np.int64):
        longs = vector("long", width)
        shifts = writer.let(longs, "shifts", column("shifts", "long", _wide_shifts))
        product = f"({sums}) * {column('multipliers', 'long', _wide_multipliers)}"
        steps = f"({product} + (({longs})(1) << ({shifts} - 1))) >> {shifts}"
        return saturated(writer, node, convert(f"clamp({steps}, -1000000L, 1000000L)", "int", width), width)
    total = writer.let(type, "total", convert(sums, "int", width))
    if _left_shifts(factors).any():
        total = f"{total} << {column('left_shifts', 'int', _left_shifts)}"
    multipliers, shifts = column("multipliers", "int", _multipliers), column("shifts", "int", _right_shifts)
    before_relu = activation_range(node.output(), node.attributes.get("activation"))[0] >= zero_of(node.output())
    if before_relu and width > 1 and _right_shifts(factors).all():
        writer.function(_RESCALE_BEFORE_RELU.substitute(int=type, long=vector("long", width // 2)))
        return saturated(writer, node, f"rescale_positive_{type}({total}, {multipliers}, {shifts})", width)
    return saturated(writer, node, rescale(writer, total, multipliers, shifts, width), width)


def needs_doubles(node: Node) -> bool:
    if "quantize_input" in node.attributes:
        return bool(node.attributes["quantize_input"] == "asymmetric")
    return node.quantized and node.attributes.get("rounding") == "float"


def _multipliers(factors: tuple[float, ...]) -> Array:
    return multiplier_and_shift(factors)[0].astype(np.int32)


def _wide_multipliers(factors: tuple[float, ...]) -> Array:
    return np.minimum((multiplier_and_shift(factors)[0] + (1 << 15)) >> 16, 0x7FFF)


def _wide_shifts(factors: tuple[float, ...]) -> Array:
    return 15 - multiplier_and_shift(factors)[1]


def _left_shifts(factors: tuple[float, ...]) -> Array:
    return multiplier_and_shift(factors)[1].clip(min=0).astype(np.int32)


def _right_shifts(factors: tuple[float, ...]) -> Array:
    multipliers, shifts = multiplier_and_shift(factors)
    return np.where(multipliers, -shifts, 1).clip(min=0).astype(np.int32)  # any shift suits a multiplier of 0
