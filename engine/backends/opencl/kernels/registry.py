"""How a function that writes C becomes the kernel of an operator, and what the backend refuses."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from engine.backends.base import Refusal
from engine.backends.opencl.codegen.language import C_TYPES
from engine.ir import Node, Operand, Role, Shape
from engine.ops.activations import CLAMPS, FUSED_ACTIVATIONS

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[[Node], str | None]  # gives the reason why a kernel cannot take an operation, or None

FLOAT = frozenset({"float32"})
NUMBERS = frozenset({"float32", "int32", "int64"})
ANY = frozenset(C_TYPES)
BYTES = frozenset({"int8", "uint8"})
MOST_ELEMENTS = 2**30  # positions are ints, with room for padding
MOST_OPERANDS = 48  # every device takes 1,024 bytes of arguments, and a tensor is 16 of them


class Form(Enum):
    """How an operator takes part in a kernel, and so what its function is."""

    # `f(values, node, lanes)` gives the expression for some elements of the output, inside any kernel that asks.
    ELEMENTWISE = auto()  # from the same elements of its inputs
    MOVEMENT = auto()  # from other elements
    # `f(values, node)` lays out a whole kernel, and hands each result to `values.finish`.
    PRODUCT = auto()  # reading inputs that are in memory
    SWEEP = auto()  # reading inputs that may be computed on the way
    # `f(values, node, row)` folds one row of its input.
    ROW = auto()


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    form: Form
    attributes: Collection[str]
    dtypes: frozenset[str]
    check: Check | None


PLAIN: dict[str, Operator] = {}
QUANTIZED: dict[str, Operator] = {}  # for operations whose operands carry a Quantization


def operator(
    *types: str,
    form: Form,
    attributes: Collection[str] = (),
    dtypes: frozenset[str] = FLOAT,
    check: Check | None = None,
    quantized: bool = False,
) -> Callable[[Function], Function]:
    """Register a kernel for the `dtypes` of its first input. Any attribute that it does not list is refused."""

    def register(function: Function) -> Function:
        for type in types:
            (QUANTIZED if quantized else PLAIN)[type] = Operator(function, form, attributes, dtypes, check)
        return function

    return register


def operator_of(node: Node) -> Operator:
    return (QUANTIZED if node.quantized else PLAIN)[node.type]


def form_of(node: Node) -> Form:
    return operator_of(node).form


def refusal(node: Node) -> Refusal | None:
    if node.type not in (QUANTIZED if node.quantized else PLAIN):
        return Refusal(f"no kernel for {'quantised ' if node.quantized else ''}{node.type}", whole_type=True)
    found = operator_of(node)
    reason = _unfit_operand(node, found) or _unknown_attribute(node, found) or (found.check and found.check(node))
    if not reason and found.form is Form.ELEMENTWISE:
        reason = misfit(node.inputs, node.output().shape)
    return Refusal(reason) if reason else None


def _unfit_operand(node: Node, found: Operator) -> str | None:
    if node.dynamic:
        return "a shape that only a run can tell"
    if len(node.operands) > MOST_OPERANDS:
        return f"more than {MOST_OPERANDS} operands"
    for operand in node.operands:
        if operand.role is Role.STATE:
            return "a state operand"
        if operand.dtype.name not in ANY:
            return f"dtype {operand.dtype.name}"
        if operand.size > MOST_ELEMENTS:
            return f"more than {MOST_ELEMENTS:,} elements in {operand.type_text}"
        # An empty constant is how some files omit an input.
        if not operand.size and not (operand.constant and operand is not node.input() and node.type != "Concat"):
            return f"the empty tensor {operand.type_text}"
    if "quantize_input" in node.attributes:
        return "quantised weights with a float input"
    dtype = node.input().dtype.name
    return None if dtype in found.dtypes else f"dtype {dtype}"


def _unknown_attribute(node: Node, found: Operator) -> str | None:
    if node.operation.opset is not None:
        return f"the meaning that it has in opset {node.operation.opset}"
    for name, value in node.attributes.items():
        if name == "activation":
            if value not in FUSED_ACTIVATIONS.values() or (value not in CLAMPS and node.output().dtype.kind != "f"):
                return f"activation={value}"
        elif name not in found.attributes:
            return f"attribute {name}"
    return None


def misfit(operands: Iterable[Operand | None], shape: Shape) -> str | None:
    """A check that operands broadcast to a shape. Kernels test no bounds, so a damaged model must stop here."""
    for operand in filter(None, operands):
        extents = zip(reversed(operand.shape), reversed(shape), strict=False)
        if operand.size > 1 and (len(operand.shape) > len(shape) or any(own not in (1, full) for own, full in extents)):
            return f"{operand.type_text}, which does not fit the shape {list(shape)}"
    return None


def per_channel(node: Node) -> str | None:
    """A check that each input after the first has one value for each of its channels."""
    shape = node.input().shape
    others = (operand for operand in node.inputs[1:] if operand and (len(shape) < 2 or operand.shape != shape[1:2]))
    return next((f"{operand.type_text} as the values for the channels of {list(shape)}" for operand in others), None)


def all_floats(node: Node) -> str | None:
    return next((f"dtype {operand.dtype.name}" for operand in node.operands if operand.dtype.name not in FLOAT), None)


def known_values(node: Node, *positions: int) -> str | None:
    """A check that the inputs at these positions, where present, are constants that planning can read."""
    for position in positions:
        operand = node.optional_input(position)
        if operand is not None and (not operand.constant or operand.data is None):
            return f"input {position} is not a known constant"
    return None


def listed(node: Node, position: int) -> list[Any]:
    """The elements of an input that `known_values` has checked; none if it is omitted."""
    operand = node.optional_input(position)
    return [] if operand is None or operand.data is None else operand.data.reshape(-1).tolist()


def one_of(node: Node, name: str, *allowed: Any) -> str | None:
    """A check that an attribute, if given, has one of some values."""
    value = node.attributes.get(name, allowed[0])
    return None if value in allowed else f"{name}={value}"
