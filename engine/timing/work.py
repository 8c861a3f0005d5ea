"""How much a unit has to do: the basis of estimates, of described times and of the roofline."""

import math
from dataclasses import dataclass

from engine.backends.base import Overheads, Rates
from engine.ir import Node, Unit
from engine.ops import Kind, traits_of


@dataclass(frozen=True)
class Work:
    flops: int  # a multiply-add counts as two, in integers as in floats
    nbytes: int  # the least that it must read and write, weights included
    requantized: tuple[int, ...] = ()  # for each member that computes on quantised values, how many results it has
    steps: int = 0  # the time steps of a recurrent layer

    def us(self, rates: Rates) -> float:
        """A roofline: one launch, then whichever of computing and moving bytes takes longer."""
        return rates.launch_us + max(self.flops / rates.gflops, self.nbytes / rates.memory_gbps) / 1000

    def overhead_us(self, overheads: Overheads) -> float:
        requantizing = sum(overheads.requantize_us + n * overheads.requantize_ns / 1000 for n in self.requantized)
        return requantizing + self.steps * (overheads.integer_step_us if self.requantized else overheads.step_us)


def work(unit: Unit) -> Work:
    """Dynamic operands count as empty, since their size is unknown."""
    requantized = tuple(node.output().size for node in unit.members if _requantizes(node))
    return Work(sum(map(_flops, unit.members)), _bytes(unit), requantized, sum(map(_steps, unit.members)))


def _requantizes(node: Node) -> bool:
    traits = traits_of(node.type)
    if not (node.quantized or traits.rescales) or not (node.outputs and node.outputs[0]):
        return False
    if traits.moves_data or traits.ignores_scale or traits.tabulated or node.attributes.get("mode") == "nearest":
        return False
    source = node.optional_input(0)
    return traits.rescales or bool(source and source.quantization and node.output().quantization)


def _steps(node: Node) -> int:
    if traits_of(node.type).kind is not Kind.RECURRENT:
        return 0
    is_tflite = node.type.startswith("tflite.")
    time_major = node.attributes.get("time_major") if is_tflite else not node.attributes.get("layout")
    sequence = node.optional_input(0)
    if sequence is None or len(sequence.shape) != 3:
        return 1
    both_ways = node.type == "tflite.BidirectionalLSTM" or node.attributes.get("direction") == "bidirectional"
    return max(sequence.shape[0 if time_major else 1], 1) * (1 + both_ways)


def _bytes(unit: Unit) -> int:
    written = sum(operand.nbytes for operand in unit.outputs if operand)
    read = {operand.index: operand.nbytes for operand in unit.inputs if operand}
    first = unit.members[0]
    traits = traits_of(first.type)
    if traits.kind in (Kind.SELECTION, Kind.SHAPE) and (table := first.optional_input(traits.weights)):
        read[table.index] = min(table.nbytes, sum(operand.nbytes for operand in first.outputs if operand))
    return written + sum(read.values())


def _flops(node: Node) -> int:
    traits = traits_of(node.type)
    if traits.multiply_adds and not node.dynamic and (weights := node.optional_input(traits.weights)) and weights.size:
        return 2 * traits.multiply_adds(node, weights)
    window = node.attributes.get("kernel_shape")
    if isinstance(window, tuple) and all(isinstance(extent, int) and extent > 0 for extent in window):
        return sum(operand.size for operand in node.outputs[:1] if operand) * math.prod(window)
    elements = max((operand.size for operand in node.operands), default=0)
    return elements * traits.flops
