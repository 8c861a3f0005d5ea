"""A separable convolution: a depthwise one, its activation, and a pointwise one."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.ir import Node
from engine.ops.table import traits_of
from engine.ops.traits import Kind

# One kernel for both pays only if the tensor between them would leave a core's cache, and the filters stay there.
LEAST_BETWEEN_BYTES = 512 << 10
MOST_FILTER_BYTES = 128 << 10
FEWEST_CHANNELS = 16
MOST_TAPS = 7


@dataclass(frozen=True)
class Separable:
    depthwise: Node
    pointwise: Node

    @classmethod
    def of(cls, members: Sequence[Node]) -> "Separable | None":
        """The pair among a unit's members, which are in running order, if they hold exactly one."""
        convolutions = [member for member in members if member.type == "Conv"]
        if len(convolutions) != 2:
            return None
        depthwise, pointwise = convolutions
        first, last = map(members.index, convolutions)
        inner = {member.output() for member in members[first:last]}
        later = (operand for member in members[last + 1 :] for operand in member.inputs)
        elementwise = all(traits_of(member.type).kind is Kind.ELEMENTWISE for member in members[first + 1 : last])
        if first or not elementwise or pointwise.input() not in inner or not inner.isdisjoint(later):
            return None
        same_order = depthwise.attributes.get("channels_last") == pointwise.attributes.get("channels_last")
        if not same_order or pointwise.input().shape != depthwise.output().shape:
            return None
        return cls(depthwise, pointwise) if _is_depthwise(depthwise) and is_small_pointwise(pointwise) else None


def _is_depthwise(node: Node) -> bool:
    channels, depth, *taps = node.input(1).shape
    return depth == 1 and node.attributes.get("group", 1) == channels and max(taps) <= MOST_TAPS


def is_small_pointwise(node: Node) -> bool:
    """Whether it is a 1x1 convolution of a large image of one size, with few weights."""
    if node.type != "Conv" or node.varies or node.input(1).shape[2:] != (1, 1):
        return False
    given, filters = node.attributes, node.input(1)
    if given.get("group", 1) != 1 or any(given.get("pads", ())) or max(given.get("strides") or [1]) != 1:
        return False
    small = filters.size * 4 <= MOST_FILTER_BYTES and min(filters.shape[:2]) >= FEWEST_CHANNELS
    return small and node.input().nbytes >= LEAST_BETWEEN_BYTES
