"""The table of operators that have a kernel, and the checks that decide which operations the backend refuses."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import Any, TypeVar

from engine.backends.base import Refusal
from engine.backends.opencl.codegen.halves import FLOAT16
from engine.backends.opencl.codegen.language import C_TYPES
from engine.backends.opencl.kernels.images import batch_of, on_one_image, one_image
from engine.backends.opencl.kernels.parts import FIRST_INNER_INDEX, Parts
from engine.errors import GlassrunError
from engine.ir import Node, Operand, Role, Shape
from engine.ops import Axes, traits_of
from engine.ops.activations import CLAMPS, FUSED_ACTIVATIONS
from engine.ops.attention import PAST_KEY

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[[Node], str | None]  # gives the reason why a kernel cannot take an operation, or None

FLOAT = frozenset({"float32", "float16"})
NUMBERS = FLOAT | {"int32", "int64"}
ANY = frozenset(C_TYPES)
BYTES = frozenset({"int8", "uint8"})
MOST_ELEMENTS = 2**30  # positions are ints, with room for padding
MOST_OPERANDS = 48  # every device takes 1,024 bytes of arguments, and a tensor is 16 of them


class Form(Enum):
    """How an operator takes part in a kernel. This decides the signature of its function `f`."""

    # `f(values, node, lanes)` returns the expression for some elements of the output, inside any kernel.
    ELEMENTWISE = auto()  # it reads the same elements of its inputs
    MOVEMENT = auto()  # it reads other elements
    # `f(values, node)` writes the loops of a whole kernel, and passes each result to `values.finish`.
    PRODUCT = auto()  # its inputs must be in memory
    SWEEP = auto()  # its inputs may be computed in the same kernel
    # `f(node, target)` returns a `Stage` for each of several launches. The last is written like a SWEEP.
    STAGES = auto()
    # `f(values, node, row)` folds one row of its input.
    ROW = auto()
    # `f(parts, node)` writes it as simpler operations.
    PARTS = auto()


INLINE = (Form.ELEMENTWISE, Form.MOVEMENT)


@dataclass(frozen=True)
class KernelGenerator:
    function: Callable[..., Any]
    form: Form
    attributes: Collection[str]
    dtypes: frozenset[str]
    checks: Sequence[Check]
    bounded: bool  # whether it takes the sizes of bounded dimensions from the run


PLAIN: dict[str, KernelGenerator] = {}
QUANTIZED: dict[str, KernelGenerator] = {}  # for operations whose operands carry a Quantization
HYBRID: dict[str, KernelGenerator] = {}  # for those that quantise a float input in each run


def operator(
    *types: str,
    form: Form,
    attributes: Collection[str] = (),
    dtypes: frozenset[str] = FLOAT,
    checks: Sequence[Check] = (),
    quantized: bool = False,
    hybrid: bool = False,
    bounded: bool = False,
) -> Callable[[Function], Function]:
    """Register a kernel for the `dtypes` of its first input. Any attribute that it does not list is refused.

    The `checks` run in order, so each may rely on those before it.
    """

    def register(function: Function) -> Function:
        generator = KernelGenerator(function, form, attributes, dtypes, checks, bounded or form is Form.ELEMENTWISE)
        (HYBRID if hybrid else QUANTIZED if quantized else PLAIN).update(dict.fromkeys(types, generator))
        return function

    return register


def _table_of(node: Node) -> dict[str, KernelGenerator]:
    if "quantize_input" in node.attributes:
        return HYBRID
    return QUANTIZED if node.quantized else PLAIN


def operator_of(node: Node) -> KernelGenerator:
    return _table_of(node)[node.type]


def form_of(node: Node) -> Form:
    return operator_of(node).form


def takes_lengths(node: Node) -> bool:
    """Whether its kernel is written for the run's sizes. A convolution is quicker if it repeats that of one image."""
    return operator_of(node).bounded and not (traits_of(node.type).axes is Axes.IMAGE and batch_of([node]))


def simplest(members: Iterable[Node]) -> list[Node]:
    """The members, with its parts in the place of each that has some."""
    nodes, indices = [], count(FIRST_INNER_INDEX)
    for member in members:
        if form_of(member) is Form.PARTS:
            parts = Parts(member, indices)
            operator_of(member).function(parts, member)
            nodes += parts.nodes
        else:
            nodes.append(member)
    return nodes


def refusal(node: Node) -> Refusal | None:
    if _table_of(node) is HYBRID and node.type not in HYBRID:
        return Refusal("quantised weights with a float input")
    if node.type not in _table_of(node):
        return Refusal(f"no kernel for {'quantised ' if node.quantized else ''}{node.type}", whole_type=True)
    if node.varies and not node.dynamic and not takes_lengths(node) and (batch := batch_of([node])):
        return refusal(on_one_image(node, one_image(node.operands, batch)))
    checks = (_check_operands, _check_attributes, *operator_of(node).checks)
    reason = first_reason(check(node) for check in checks)
    if not reason and form_of(node) is Form.ELEMENTWISE:
        reason = check_broadcast(node.inputs, node.output().shape)
    if not reason and form_of(node) is Form.PARTS:
        reason = _check_parts(node)
    return Refusal(reason) if reason else None


def _check_parts(node: Node) -> str | None:
    try:
        parts = simplest([node])
    except (GlassrunError, ValueError) as error:
        return f"inputs that do not fit together ({error})"
    return first_reason(refused.reason for refused in map(refusal, parts) if refused)


def first_reason(reasons: Iterable[str | None]) -> str | None:
    return next(filter(None, reasons), None)


def _check_operands(node: Node) -> str | None:
    if node.dynamic:
        return "a shape that only a run can tell"
    if node.varies and not operator_of(node).bounded:
        return "a bounded dimension, since its kernel is written for one size"
    if len(node.operands) > MOST_OPERANDS:
        return f"more than {MOST_OPERANDS} operands"
    for operand in node.operands:
        if operand.role is Role.STATE:
            return "a state operand"
        if operand.dtype.name not in ANY | operator_of(node).dtypes:
            return f"dtype {operand.dtype.name}"
        if operand.dtype == FLOAT16 and (node.quantized or form_of(node) is Form.PARTS):
            return "dtype float16"
        if operand.size > MOST_ELEMENTS:
            return f"more than {MOST_ELEMENTS:,} elements in {operand.type_text}"
        if not operand.size and not _may_be_empty(node, operand):
            return f"the empty tensor {operand.type_text}"
    dtype = node.input().dtype.name
    return None if dtype in operator_of(node).dtypes else f"dtype {dtype}"


def _may_be_empty(node: Node, operand: Operand) -> bool:
    """Some files omit an input by giving an empty constant, and attention's past is empty for a first prompt."""
    if node.type in PAST_KEY and operand in node.inputs[PAST_KEY[node.type] :][:2]:
        return True
    return operand.constant and operand is not node.input() and node.type != "Concat"


def _check_attributes(node: Node) -> str | None:
    if node.operation.opset is not None:
        return f"the meaning that it has in opset {node.operation.opset}"
    for name, value in node.attributes.items():
        if name == "activation":
            if value not in FUSED_ACTIVATIONS.values() or (value not in CLAMPS and node.output().dtype.kind != "f"):
                return f"activation={value}"
        elif name not in operator_of(node).attributes:
            return f"attribute {name}"
    return None


def check_broadcast(operands: Iterable[Operand | None], shape: Shape) -> str | None:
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
    return first_reason(f"{operand.type_text} as the values for the channels of {list(shape)}" for operand in others)


def all_floats(node: Node) -> str | None:
    return next((f"dtype {operand.dtype.name}" for operand in node.operands if operand.dtype.name not in FLOAT), None)


def known_values(*positions: int, sizes: bool = False) -> Check:
    """A check that the inputs at these positions, where present, are constants that planning can read.

    With `sizes`, they may also follow from the bounded dimensions.
    """

    def check(node: Node) -> str | None:
        for position in positions:
            operand = node.optional_input(position)
            if operand is None or (sizes and operand.role is Role.SIZE):
                continue
            if not operand.constant or operand.data is None:
                return f"input {position} is not a known constant"
        return None

    return check


def listed(node: Node, position: int) -> list[Any]:
    """The elements of an input that `known_values` has checked; none if it is omitted."""
    operand = node.optional_input(position)
    return [] if operand is None or operand.data is None else operand.data.reshape(-1).tolist()


def one_of(name: str, *allowed: Any) -> Check:
    """A check that an attribute, if given, has one of the allowed values."""
    return lambda node: None if node.attributes.get(name, allowed[0]) in allowed else f"{name}={node.attributes[name]}"


def one_output(node: Node) -> str | None:
    return "more than one output" if any(node.outputs[1:]) else None
