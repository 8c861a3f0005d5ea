"""Float16 is a way to store floats. Kernels keep its bits as ushorts, and compute in float32."""

from collections.abc import Callable
from string import Template
from typing import Any

import numpy as np

from engine.backends.opencl.codegen.language import vector
from engine.ir import Array

HALF = "half"  # as the type of a table: it is stored as float16, and read as floats
FLOAT16 = np.dtype(np.float16)

# Some CPU drivers call vload_half where they should inline it, so on x86 we name the instructions.
_CONVERSIONS = Template("""\
INLINE $float widen$width($ushort bits)
{
#if defined(FOR_CPU) && defined($feature)
    $float x = $widened;
#if $width >= 4
    __asm__("" : "+v"(x));  // or clang would compare and choose among the halves, one by one
#endif
    return x;
#else
    return vload_half$suffix(0, (const half *)&bits);
#endif
}
INLINE $ushort narrow$width($float x)
{
#if defined(FOR_CPU) && defined($feature)
    return $narrowed;
#else
    $ushort bits;
    vstore_half${suffix}_rte(x, 0, (half *)&bits);
    return bits;
#endif
}
""")

# For each width: what the processor must have, and the two conversions. Rounding is to the nearest, and then to even.
_X86 = {
    1: (
        "__F16C__",
        "as_float4(__builtin_ia32_vcvtph2ps((short8)(as_short(bits)))).s0",
        "as_ushort8(__builtin_ia32_vcvtps2ph((float4)(x), 0)).s0",
    ),
    2: (
        "__F16C__",
        "as_float4(__builtin_ia32_vcvtph2ps(as_short8(bits.s01010101))).s01",
        "as_ushort8(__builtin_ia32_vcvtps2ph(x.s0101, 0)).s01",
    ),
    4: (
        "__F16C__",
        "__builtin_ia32_vcvtph2ps(as_short8(bits.s01230123))",
        "as_ushort8(__builtin_ia32_vcvtps2ph(x, 0)).lo",
    ),
    8: ("__F16C__", "__builtin_ia32_vcvtph2ps256(as_short8(bits))", "as_ushort8(__builtin_ia32_vcvtps2ph256(x, 0))"),
    16: (
        "__AVX512F__",
        "__builtin_ia32_vcvtph2ps512_mask(as_short16(bits), (float16)(0), 0xffff, 4)",
        "as_ushort16(__builtin_ia32_vcvtps2ph512_mask(x, 0, (short16)(0), 0xffff))",
    ),
}


def conversions(width: int) -> str:
    """The source of `widen` and `narrow` for vectors of this width."""
    feature, widened, narrowed = _X86[width]
    types = {"float": vector("float", width), "ushort": vector("ushort", width), "suffix": width if width > 1 else ""}
    return _CONVERSIONS.substitute(types, width=width, feature=feature, widened=widened, narrowed=narrowed)


def table_of_halves(make: Callable[..., Array], *arguments: Any) -> Array:
    return make(*arguments).astype(FLOAT16, copy=False)


def table_from_floats(make: Callable[..., Array], *arguments: Any) -> Array:
    """The table that `make` gives if its float16 arguments are float32."""
    return make(*(x.astype(np.float32) if isinstance(x, np.ndarray) and x.dtype == FLOAT16 else x for x in arguments))
