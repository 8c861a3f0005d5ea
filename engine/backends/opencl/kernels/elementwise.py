"""Elementwise operators, with broadcasting."""

from functools import partial

import numpy as np

from engine.backends.opencl.codegen.halves import FLOAT16
from engine.backends.opencl.codegen.index import Lanes
from engine.backends.opencl.codegen.language import c_type, convert, literal, vector
from engine.backends.opencl.codegen.writer import Writer
from engine.backends.opencl.kernels.functions import call
from engine.backends.opencl.kernels.registry import (
    ANY,
    BYTES,
    FLOAT,
    NUMBERS,
    Form,
    all_floats,
    listed,
    one_of,
    one_output,
    operator,
    per_channel,
)
from engine.backends.opencl.kernels.values import Values
from engine.ir import Node, Operand
from engine.ops.qlinear import DEQUANTIZE, QUANTIZE

elementwise = partial(operator, form=Form.ELEMENTWISE)
BOOL = frozenset({"bool"})
STEPS = BYTES | {"int16", "uint16"}  # what real numbers are quantised to
SIGNED = {1: "char", 2: "short", 4: "int", 8: "long"}


def _one_dtype(node: Node) -> str | None:
    dtypes = sorted({operand.dtype.name for operand in node.operands})
    return f"mixed dtypes {' and '.join(dtypes)}" if len(dtypes) > 1 else None


def _formula(type: str, text: str, dtypes: frozenset[str] = FLOAT, **defaults: float) -> None:
    """An operator that is one expression of its inputs {0} and {1}, its attributes, and its own C type {T}."""

    @elementwise(type, dtypes=dtypes, attributes=defaults, checks=[_one_dtype])
    def write(values: Values, node: Node, lanes: Lanes) -> str:
        fields = {name: literal(float(node.attributes.get(name, default))) for name, default in defaults.items()}
        return text.format(*_inputs(values, node, lanes), T=vector(c_type(node.output().dtype), len(lanes)), **fields)


_formula("Identity", "{0}", ANY)
_formula("Add", "{0} + {1}", NUMBERS)
_formula("Sub", "{0} - {1}", NUMBERS)
_formula("Mul", "{0} * {1}", NUMBERS)
_formula("Div", "{0} / {1}")
_formula("Neg", "-{0}", NUMBERS)
_formula("Abs", "{0} <= 0 ? 0 - {0} : {0}", NUMBERS)
_formula("Sign", "{0} > 0 ? ({T})(1) : {0} < 0 ? ({T})(-1) : {0}", NUMBERS)
_formula("Reciprocal", "1.0f / {0}")
_formula("Relu", "greatest({0}, ({T})(0))", NUMBERS)
_formula("LeakyRelu", "{0} < 0 ? {0} * {alpha} : {0}", alpha=0.01)
_formula("PRelu", "{0} < 0 ? {0} * {1} : {0}")
_formula("ThresholdedRelu", "{0} > {alpha} ? {0} : ({T})(0)", alpha=1.0)
_formula("Elu", "{0} < 0 ? {alpha} * expm1({0}) : {0}", alpha=1.0)
_formula("Selu", "{gamma} * ({0} < 0 ? {alpha} * expm1({0}) : {0})", alpha=1.67326319, gamma=1.05070102)
_formula("HardSigmoid", "least(greatest({alpha} * {0} + {beta}, ({T})(0)), ({T})(1))", alpha=0.2, beta=0.5)
_formula("HardSwish", "{0} * least(greatest({0} * (1.0f / 6) + 0.5f, ({T})(0)), ({T})(1))")
_formula("Softsign", "{0} / (1.0f + fabs({0}))")
_formula("Softplus", "greatest({0}, ({T})(0)) + log1p(exp(-fabs({0})))")
_formula("Mish", "{0} * tanh(log1p(exp({0})))")
_formula("Affine", "{alpha} * {0} + {beta}", alpha=1.0, beta=0.0)
_formula("ScaledTanh", "{alpha} * tanh({beta} * {0})", alpha=1.0, beta=1.0)
_formula("Round", "rint({0})")
for _name in ("Sqrt", "Log", "Tanh", "Sin", "Cos", "Floor", "Ceil"):
    _formula(_name, _name.lower() + "({0})")
_formula("And", "{0} & {1}", BOOL)
_formula("Or", "{0} | {1}", BOOL)
_formula("Xor", "{0} ^ {1}", BOOL)
_formula("Not", "{0} ^ ({T})(1)", BOOL)

COMPARISONS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
FOLDS = {
    "Sum": "{0} + {1}",
    "Mean": "{0} + {1}",
    "Max": "{1} != {1} ? {1} : greatest({0}, {1})",
    "Min": "{1} != {1} ? {1} : least({0}, {1})",
}


@elementwise(*COMPARISONS, dtypes=ANY)
def compare(values: Values, node: Node, lanes: Lanes) -> str:
    left, right = _inputs(values, node, lanes)
    return _truth(f"{left} {COMPARISONS[node.type]} {right}", len(lanes))


@elementwise("IsNaN")
def is_nan(values: Values, node: Node, lanes: Lanes) -> str:
    (x,) = _inputs(values, node, lanes)
    return _truth(f"{x} != {x}", len(lanes))


@elementwise("Sum", "Max", "Min", dtypes=NUMBERS, checks=[_one_dtype])
@elementwise("Mean")
def fold(values: Values, node: Node, lanes: Lanes) -> str:
    result, *others = _inputs(values, node, lanes)
    for other in others:
        result = values.let(node.output(), lanes, FOLDS[node.type].format(result, other))
    return f"{result} / {len(others) + 1}.0f" if node.type == "Mean" else result


@elementwise("Where", dtypes=BOOL)
def where(values: Values, node: Node, lanes: Lanes) -> str:
    condition, chosen, other = _inputs(values, node, lanes)
    size = 4 if node.output().dtype == FLOAT16 else node.output().dtype.itemsize
    return f"{convert(condition, SIGNED[size], len(lanes))} != (char)0 ? {chosen} : {other}"


@elementwise("Cast", dtypes=ANY, attributes=("to", "saturate", "round_mode"))
def cast(values: Values, node: Node, lanes: Lanes) -> str:
    value = values.at(node.input(), lanes)
    if node.output().dtype.kind == "b":
        return _truth(f"{value} != ({c_type(node.input().dtype)})0", len(lanes))
    result = convert(value, c_type(node.output().dtype), len(lanes))
    if node.output().dtype == FLOAT16:  # it rounds even if its result is never stored
        return values.writer.widened(values.writer.narrowed(result, len(lanes)), len(lanes))
    return result


@elementwise("Clip", dtypes=NUMBERS | BYTES, checks=[_one_dtype])
def clip(values: Values, node: Node, lanes: Lanes) -> str:
    result = values.at(node.input(), lanes)
    for position, function in ((1, "greatest"), (2, "least")):
        bound = node.optional_input(position)
        if bound is not None and bound.size:
            result = values.let(node.output(), lanes, f"{function}({result}, {values.broadcast(bound, lanes)})")
    return result


@elementwise("Pow")
def power(values: Values, node: Node, lanes: Lanes) -> str:
    base = values.broadcast(node.input(), lanes)
    if node.input(1).size == 1 and node.input(1).constant and (exponent := listed(node, 1)) in ([1], [2], [3]):
        return " * ".join([base] * int(exponent[0]))
    return f"pow({base}, {convert(values.broadcast(node.input(1), lanes), 'float', len(lanes))})"


@elementwise("Exp", "Erf")
def own_function(values: Values, node: Node, lanes: Lanes) -> str:
    return call(node.type.lower(), values.writer, values.at(node.input(), lanes), len(lanes))


@elementwise("Sigmoid")
def sigmoid(values: Values, node: Node, lanes: Lanes) -> str:
    return f"1.0f / (1.0f + {call('exp', values.writer, '-' + values.at(node.input(), lanes), len(lanes))})"


@elementwise("Gelu", attributes=("approximate",), checks=[one_of("approximate", "none", "tanh")])
def gelu(values: Values, node: Node, lanes: Lanes) -> str:
    x, writer = values.at(node.input(), lanes), values.writer
    if node.attributes.get("approximate") == "tanh":  # (1 + tanh(u)) / 2 is the sigmoid of 2u
        exponent = f"-1.5957691216f * {x} * (1.0f + 0.044715f * {x} * {x})"
        return f"{x} / (1.0f + {call('exp', writer, exponent, len(lanes))})"
    return f"0.5f * {x} * (1.0f + {call('erf', writer, f'{x} * M_SQRT1_2_F', len(lanes))})"


@operator(
    "BatchNormalization",
    form=Form.MOVEMENT,  # its statistics do not broadcast by the usual rule
    attributes=("epsilon", "momentum", "training_mode"),
    checks=[one_output, all_floats, per_channel, one_of("training_mode", 0)],
)
def batch_norm(values: Values, node: Node, lanes: Lanes) -> str:
    channels = tuple(point[1:2] for point in lanes)
    scale, bias, mean, variance = (values.at(node.input(position), channels) for position in range(1, 5))
    epsilon = literal(float(node.attributes.get("epsilon", 1e-5)))
    return f"({values.at(node.input(), lanes)} - {mean}) * {scale} / sqrt({variance} + {epsilon}) + {bias}"


def _check_linear(node: Node) -> str | None:
    real, stored = (node.input(), node.output()) if node.type in QUANTIZE else (node.output(), node.input())
    if real.dtype != np.float32 or node.input(1).dtype != np.float32 or stored.dtype.name not in STEPS:
        return f"dtypes {real.dtype.name} and {stored.dtype.name}"
    return "a scale for each channel" if any(operand and operand.size > 1 for operand in node.inputs[1:]) else None


_LINEAR_ATTRIBUTES = ("axis", "block_size", "output_dtype", "saturate", "precision")
_LINEAR_CHECKS = (_check_linear, one_of("precision", 0, 1))


@elementwise(*QUANTIZE, attributes=_LINEAR_ATTRIBUTES, checks=_LINEAR_CHECKS)
def quantize_linear(values: Values, node: Node, lanes: Lanes) -> str:
    x, scale, *zero_point = _inputs(values, node, lanes)
    if not (node.input(1).constant and listed(node, 1) == [1]):
        x = call("divide", values.writer, f"{x}, {scale}", len(lanes))
    zero = convert(zero_point[0], "int", len(lanes)) if zero_point else "0"
    return nearest_step(values.writer, x, zero, node.output(), len(lanes))


def nearest_step(writer: Writer, steps: str, zero_point: str, stored: Operand, width: int) -> str:
    """Rounds half to even, adds the zero point and saturates. A NaN becomes the least value."""
    floats, ints, limits = vector("float", width), vector("int", width), np.iinfo(stored.dtype)
    zero = writer.let(ints, "zero", zero_point)
    low, high = (convert(f"{limit} - {zero}", "float", width) for limit in (limits.min, limits.max))
    steps = writer.let(floats, "steps", steps)
    raised = writer.let(floats, "raised", f"{steps} > {low} ? {steps} : {low}")
    # Adding 1.5 * 2^23 leaves the nearest integer in the lowest bits.
    rounded = f"as_{ints}(least({raised}, {high}) + 12582912.0f)"
    return convert(f"{rounded} + ({zero} - 0x4b400000)", c_type(stored.dtype), width)


@elementwise(*DEQUANTIZE, dtypes=STEPS, attributes=_LINEAR_ATTRIBUTES, checks=_LINEAR_CHECKS)
def dequantize_linear(values: Values, node: Node, lanes: Lanes) -> str:
    x, scale, *zero_point = _inputs(values, node, lanes)
    return f"({' - '.join(convert(stored, 'float', len(lanes)) for stored in (x, *zero_point))}) * {scale}"


def _inputs(values: Values, node: Node, lanes: Lanes) -> list[str]:
    return [values.broadcast(operand, lanes) for operand in node.inputs if operand is not None]


def _truth(comparison: str, width: int) -> str:
    """A comparison as a stored bool. In OpenCL, true is -1 for vectors and 1 for scalars."""
    return f"{convert(comparison, 'uchar', width)} & (uchar)1"
