"""Exact sums of products of 8-bit numbers, with the processor's widening multiply-add where it has one.

Each lane is an int that holds several neighbouring channels, of the input or of the weights.
"""

from dataclasses import dataclass
from string import Template

import numpy as np

from engine.backends.opencl.codegen.language import convert, vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import Writer
from engine.ir import Array, Operand

_PAIRS = Template("""\
// Each int holds two shorts. Multiplies them by the two in `x`, and adds the products to the sum.
INLINE $int pairs_$int($int sum, $int x, $int weights)
{
#if defined(FOR_CPU) && defined(__AVX512VL__) && $vnni && $width >= 4
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
#elif defined(FOR_CPU) && defined(__SSE2__) && $width == 4
    return sum + __builtin_ia32_pmaddwd128(as_short8(x), as_short8(weights));
#elif defined(FOR_CPU) && defined(__AVX2__) && $width == 8
    return sum + __builtin_ia32_pmaddwd256(as_short16(x), as_short16(weights));
#elif defined(FOR_CPU) && defined(__AVX512BW__) && $width == 16
    typedef short shorts __attribute__((vector_size(64)));
    return sum + __builtin_ia32_pmaddwd512(__builtin_astype(x, shorts), __builtin_astype(weights, shorts));
#else
    return sum + (x << 16 >> 16) * (weights << 16 >> 16) + (x >> 16) * (weights >> 16);
#endif
}
""")

# Builds of PoCL for many processors compile for AVX-512 without VNNI, so only assembly can name this instruction.
_QUADS = Template("""\
// Each int holds four signed bytes. Multiplies them by the four unsigned ones in `x`, and adds the products to the sum.
INLINE $int quads_$int($int sum, int x, $int weights)
{
#if defined(FOR_CPU) && defined(__AVX512VL__) && $width >= 4
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(($int)(x)), "v"(weights));
    return sum;
#else
    return sum + (x & 255) * (weights << 24 >> 24) + (x >> 8 & 255) * (weights << 16 >> 24)
        + (x >> 16 & 255) * (weights << 8 >> 24) + (x >> 24 & 255) * (weights >> 24);
#endif
}
""")

_FIELDS = Template("""\
// Each int holds four unsigned weights. Multiplies them by the four signed bytes in `x`, and adds that to the sum.
// Without VNNI, pairs of products must fit a short, so the weights must be under 128.
INLINE $int fields_$int($int sum, int x, $int weights)
{
#if defined(FOR_CPU) && defined(__AVX512VL__) && $vnni && $width >= 4
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(($int)(x)));
    return sum;
#elif defined(FOR_CPU) && !$vnni && (defined(__SSSE3__) && $width == 4 || defined(__AVX2__) && $width == 8 \\
    || defined(__AVX512BW__) && $width == 16)
    typedef char bytes __attribute__((vector_size(4 * $width)));
    const bytes fields = __builtin_astype(weights, bytes), inputs = __builtin_astype(($int)(x), bytes);
    return pairs_$int(sum, 0x10001, __builtin_astype(__builtin_ia32_pmaddubsw$bits(fields, inputs), $int));
#else
    return sum + (x << 24 >> 24) * (weights & 255) + (x << 16 >> 24) * (weights >> 8 & 255)
        + (x << 8 >> 24) * (weights >> 16 & 255) + (x >> 24) * (weights >> 24 & 255);
#endif
}
""")


@dataclass(frozen=True)
class DotProduct:
    """Pairs are shorts without their zero points. Quads are bytes: signed weights, and inputs made unsigned."""

    channels: int  # in one int
    unsigned_weights: bool = False  # in quads, the inputs are then the signed ones

    @classmethod
    def of_fields(cls, target: Target, bits: int) -> "DotProduct":
        """For signed 8-bit inputs, and unsigned weights of so many bits."""
        return cls(4 if target.dots_bytes or bits < 8 else 2, unsigned_weights=True)

    @classmethod
    def of(cls, target: Target, source: Operand, weights: Operand, zero_point: int | Operand) -> "DotProduct":
        """For weights with this zero point, which must leave them signed bytes to be quads."""
        signed = zero_point == (128 if weights.dtype == np.uint8 else 0)
        return cls(4 if target.dots_bytes and signed and source.dtype.itemsize == 1 else 2)

    @property
    def keeps_zero(self) -> bool:
        """Whether each sum is too large by the inputs' zero point, with its `offset`, times the weights."""
        return self.channels == 4

    def update(self, writer: Writer, width: int) -> str:
        """The `update` of `Tile.step`. Adds the function that it calls to the kernel."""
        stem, template = ("quads", _QUADS) if self.channels == 4 else ("pairs", _PAIRS)
        names = {"int": vector("int", width), "width": width, "bits": 32 * width, "vnni": int(writer.target.dots_bytes)}
        if self.channels == 4 and self.unsigned_weights:
            writer.function(_PAIRS.substitute(names))
            stem, template = "fields", _FIELDS
        writer.function(template.substitute(names))
        return f"{stem}_{vector('int', width)}({{}}, {{}}, {{}})"

    def inputs(self, source: Operand, stored: str, zero_point: str, width: int) -> str:
        """`width` ints, from the stored elements that they hold."""
        type, elements = vector("int", width), self.channels * width
        if not self.keeps_zero:
            return f"as_{type}({convert(stored, 'short', elements)} - (short){zero_point})"
        return f"as_{type}({stored}) ^ (int)0x80808080" if self.offset(source) else f"as_{type}({stored})"

    def offset(self, source: Operand) -> int:
        """What quads add to the inputs to make them unsigned."""
        return -int(np.iinfo(source.dtype).min)

    def padding(self, source: Operand, zero_point: str) -> str:
        """The int that `inputs` gives for real zeros."""
        return f"(int)(({zero_point} + {self.offset(source)}) * 0x01010101u)" if self.keeps_zero else "0"

    def pack(self, matrices: Array) -> Array:
        """Weights of [..., depth, columns] as ints. The depth is filled up with zeros."""
        *outer, depth, columns = matrices.shape
        filled = np.pad(matrices, [*[(0, 0)] * len(outer), (0, -depth % self.channels), (0, 0)])
        side_by_side = filled.reshape(*outer, -1, self.channels, columns).swapaxes(-1, -2)
        return np.ascontiguousarray(side_by_side, f"i{4 // self.channels}").view(np.int32)[..., 0]
