"""Joins units in a row that one kernel can run without storing the large tensors between them.

attention   a product, its scale and masks, a softmax, and a second product with its epilogue
separable   a depthwise convolution and its activation, and a pointwise one with its epilogue
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

from engine.ir import Graph, Node, OperationIndex, Unit
from engine.ops.separable import Separable, is_small_pointwise
from engine.ops.written_attention import PRODUCTS, WrittenAttention
from engine.partition.fusion import fuse

Key = Callable[[OperationIndex], Hashable]
MOST_UNITS = 6


def join_products(graph: Graph, units: Sequence[Unit], key: Key, wanted: Callable[[Unit], bool]) -> list[Unit]:
    """The units, still in a running order. Only those with an equal `key` are joined, into units that are `wanted`."""
    unit_of = {member.index: unit for unit in units for member in unit.members}
    place = {unit: position for position, unit in enumerate(units)}
    result = {unit: unit for unit in units}

    def chains(last: Unit) -> Iterator[list[Unit]]:
        """Ever longer runs of units that lead to the first input of `last`, and whose results nothing else uses."""
        chain, inputs = [last], [last.lead.input()]
        while len(chain) < MOST_UNITS:
            makers = [unit_of[graph.defs[operand.index]] for operand in inputs if operand.index in graph.defs]
            makers = [maker for maker in makers if maker not in chain and is_used_only_by(maker, chain)]
            if not makers:
                return
            unit = max(makers, key=place.__getitem__)
            if result.get(unit) is not unit or key(unit.index) != key(last.index):
                return
            chain, inputs = [unit, *chain], list(filter(None, unit.inputs))
            yield chain

    def is_used_only_by(unit: Unit, chain: Sequence[Unit]) -> bool:
        if len(unit.outputs) != 1 or (output := unit.members[-1].output().index) in graph.output_set:
            return False
        return all(unit_of[user] in chain for user in graph.uses[output])

    for unit in units:
        for chain in chains(unit) if _may_end_a_chain(unit.lead) else ():
            joined = _joined(tuple(member for part in chain for member in part.members))
            if joined and wanted(joined):
                for part in chain[:-1]:
                    del result[part]
                result[unit] = joined
                break
    return list(result.values())


def fused_again(graph: Graph, key: Key) -> list[Unit]:
    """The units that there were before, or parts of them. Operations have an equal `key` only if they shared a unit."""
    return join_products(graph, fuse(graph, key), key, lambda _: True)


def _may_end_a_chain(lead: Node) -> bool:
    return (lead.type in PRODUCTS and not lead.input(1).constant) or is_small_pointwise(lead)


def _joined(members: tuple[Node, ...]) -> Unit | None:
    if any(member.dynamic or member.quantized for member in members):
        return None
    if attention := WrittenAttention.of(members):
        return Unit(members, attention.scoring, "attention")
    if pair := Separable.of(members):
        return Unit(members, pair.pointwise, "separable")
    return None
