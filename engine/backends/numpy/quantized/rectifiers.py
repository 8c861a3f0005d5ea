"""Hard swish and leaky ReLU, bit for bit: one follows nearly every layer of some models, so a stray step would grow."""

from collections.abc import Callable

import numpy as np

from engine.backends.fixed_point import high_product, multiplier_and_shift, rescale, scale_of, shift_right, zero_of
from engine.backends.numpy.quantized.generic import any_operation, tabulated
from engine.backends.numpy.quantized.sigmoids import saturated
from engine.backends.numpy.registry import Prepared, copies, operator
from engine.ir import Array, Node

FRACTION_BITS = 15  # hard swish works in int16
HEADROOM_BITS = 7  # what a byte, counted from its zero point, leaves free of those


def _kernel(node: Node, steps: Callable[[Array], Array]) -> Prepared:
    """`steps` gives the output's steps from the input's, both counted from their zero points."""
    source, target = node.input(), node.output()
    limits = np.iinfo(target.dtype)

    def run(x: Array, out: Array | None = None) -> Array:
        return np.clip(steps(x.astype(np.int64) - zero_of(source)) + zero_of(target), limits.min, limits.max)

    return tabulated(run, node) if source.dtype.itemsize == 1 else Prepared(run, copies(12)(node))


def _all_quantized(node: Node) -> bool:
    return all(operand.quantization for operand in node.operands)


@operator("LeakyRelu", quantized=True, prepares=True)
def leaky_relu(node: Node, *, alpha: float = 0.01) -> Prepared:
    if not _all_quantized(node):
        return any_operation(node)
    source, target = scale_of(node.input()), scale_of(node.output())
    rising, leaking = multiplier_and_shift(source / target), multiplier_and_shift(source * alpha / target)
    return _kernel(node, lambda x: np.where(x < 0, rescale(x, *leaking), rescale(x, *rising)))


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

    return _kernel(node, steps)


def _short_factor(factor: np.float32) -> tuple[int, int]:
    multiplier, shift = map(int, multiplier_and_shift(factor))
    return min((multiplier + 2**15) >> 16, 2**FRACTION_BITS - 1), shift
