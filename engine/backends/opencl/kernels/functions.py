"""Mathematical functions that some drivers compute slowly or inexactly, written for whole vectors."""

from string import Template

from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.codegen.writer import Writer

_EXP = Template("""\
// exp(x) = 2^n exp(r), with r = x - n ln 2 small enough for a short Taylor series. Relative error under 3e-7.
INLINE $float exp_$float($float x)
{
    const $float bounded = greatest(least(x, ($float)(89.0f)), ($float)(-87.0f));
    const $float shifted = bounded * M_LOG2E_F + 12582912.0f;  // 1.5 * 2^23: leaves n in the lowest bits
    const $float n = shifted - 12582912.0f;
    const $float r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
    const $float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720));
    const $float twice = 2.0f + r * (2.0f + r * (1.0f + r * (1.0f / 3 + 2.0f * r * tail)));
    const $float half_power = as_$float((as_$uint(shifted) + 126) << 23);  // 2^n itself may not fit
    return x < -87.0f ? ($float)(0.0f) : twice * half_power;
}
""")

_ERF = Template("""\
// A ratio of polynomials, fitted up to 3.92, after which erf rounds to 1. Relative error under 5e-7.
INLINE $float erf_$float($float x)
{
    const $float size = as_$float(as_$uint(x) & 0x7fffffffu), s = x * x;
    const $float above = 1.1283791f + s * (0.19078285f + s * (0.052790154f
        + s * (3.7795664e-3f + s * (2.8480752e-4f + s * 2.041977e-6f))));
    const $float below = 1.0f + s * (0.50240964f + s * (0.11425711f
        + s * (0.014997352f + s * (1.1652021e-3f + s * 3.800408e-5f))));
    const $float ratio = size > 3.92f ? ($float)(1.0f) : size * above / below;
    return as_$float(as_$uint(least(ratio, ($float)(1.0f))) | (as_$uint(x) & 0x80000000u));
}
""")

_DIVIDE = Template("""\
// x / y, correctly rounded. OpenCL allows an error of 2.5 ulp, which would move some values to another quantised step.
INLINE $float divide_$float($float x, $float y)
{
    const $float estimate = x / y;
#ifdef INEXACT_DIVISION
    // One step of Newton's method leaves at most 1 ulp. The exact remainders then choose between two neighbours.
    const $float near = estimate + fma(-estimate, y, x) / y, remainder = fma(-near, y, x);
    const $float other = nextafter(near, copysign(($float)(INFINITY), remainder) * y);
    const $float nearest = fabs(fma(-other, y, x)) < fabs(remainder) ? other : near;
    return isfinite(nearest) ? nearest : estimate;
#else
    return estimate;
#endif
}
""")

_TRANSPOSE = Template("""\
// Transposes a square of vectors that lie `stride` apart. Each round moves one bit of a lane's number to its row's.
INLINE void transpose_$float($float *square, const int stride)
{
    enum { SIDE = vec_step($float) };
    $float rows[SIDE], next[SIDE];
    _Pragma("unroll") for (int i = 0; i < SIDE; i++) rows[i] = square[i * stride];
    _Pragma("unroll") for (int bit = 1; bit < SIDE; bit *= 2) {
        _Pragma("unroll") for (int i = 0; i < SIDE / 2; i++) {
            next[i] = ($float)(rows[2 * i].even, rows[2 * i + 1].even);
            next[i + SIDE / 2] = ($float)(rows[2 * i].odd, rows[2 * i + 1].odd);
        }
        _Pragma("unroll") for (int i = 0; i < SIDE; i++) rows[i] = next[i];
    }
    _Pragma("unroll") for (int i = 0; i < SIDE; i++) square[i * stride] = rows[i];
}
""")

_DEFINITIONS = {"exp": (_EXP,), "erf": (_ERF,), "divide": (_DIVIDE,), "transpose": (_TRANSPOSE,)}


def call(name: str, writer: Writer, arguments: str, width: int) -> str:
    """The expression for a call of one of these functions, whose definition is added to the kernel."""
    for definition in _DEFINITIONS[name]:
        writer.function(definition.substitute(float=vector("float", width), uint=vector("uint", width)))
    return f"{name}_{vector('float', width)}({arguments})"
