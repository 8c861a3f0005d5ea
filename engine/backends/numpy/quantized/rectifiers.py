"""Bit-exact hard swish and leaky ReLU. Some models have one after each layer, so rounding errors would add up."""

import numpy as np

from engine.backends.fixed_point import high_product, multiplier_and_shift, rescale, scale_of, shift_right
from engine.backends.numpy.quantized.elementwise import unary
from engine.backends.numpy.quantized.generic import any_operation
from engine.backends.numpy.quantized.sigmoids import saturated
from engine.backends.numpy.registry import Prepared, copies, operator
from engine.ir import Array, Node

FRACTION_BITS = 15  # hard swish works in int16
HEADROOM_BITS = 7  # the bits of an int16 that a byte, less its zero point, does not use


def _all_quantized(node: Node) -> bool:
    return all(operand.quantization for operand in node.operands)


@operator("LeakyRelu", quantized=True, prepares=True)
def leaky_relu(node: Node, *, alpha: float = 0.01) -> Prepared:
    if not _all_quantized(node):
        return any_operation(node)
    source, target = scale_of(node.input()), scale_of(node.output())
    rising, leaking = multiplier_and_shift(source / target), multiplier_and_shift(source * alpha / target)
    return unary(node, copies(12), lambda x: np.where(x < 0, rescale(x, *leaking), rescale(x, *rising)))


@operator("HardSwish", quantized=True, prepares=True)
def hard_swish(node: Node) -> Prepared:
    """x times a gate that rises from 0 at -3 to 1 at 3."""
    fine_scale = np.float32(scale_of(node.input()) / 2**HEADROOM_BITS)
    to_output, output_shift = _short_factor(fine_scale / np.float32(scale_of(node.output())))
    to_gate, gate_shift = _short_factor(fine_scale / np.float32(3 / 2**FRACTION_BITS))
    if not _all_quantized(node) or node.input().dtype.itemsize > 1 or output_shift > 0:
        return any_operation(node)

    def steps(x: Array) -> Array:
        fine = x << HEADROOM_BITS
        # The last doubling waits until after the multiplier, which is at least a half, so that it alone saturates.
        third = high_product(saturated(fine << max(gate_shift - 1, 0)), to_gate, FRACTION_BITS)
        third = saturated(third * 2) if gate_shift > 0 else shift_right(third, -gate_shift)
        gate = (third + 2**FRACTION_BITS) >> 1
        product = gate * high_product(fine, to_output, FRACTION_BITS)
        return shift_right(np.sign(product) * (np.abs(product) >> FRACTION_BITS), -output_shift)

    return unary(node, copies(12), steps)


def _short_factor(factor: np.float32) -> tuple[int, int]:
    multiplier, shift = map(int, multiplier_and_shift(factor))
    return min((multiplier + 2**15) >> 16, 2**FRACTION_BITS - 1), shift
