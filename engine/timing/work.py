"""How much a unit has to do: the basis of estimates, of described times and of the roofline."""

from dataclasses import dataclass
from itertools import chain

from engine.backends.base import Overheads, Rates
from engine.ir import Node, Role, Unit
from engine.ops import Kind, traits_of
from engine.ops.caches import extensions
from engine.ops.control_flow import trip_count
from engine.ops.work import flops, looked_up_bytes

ASSUMED_TURNS = 1  # for a loop whose trip count depends on the data
# Branches are compared at these rates, so that every backend prices the same one.
TYPICAL_RATES = Rates(gflops=50, memory_gbps=5, launch_us=10, link_gbps=10, link_us=0)


@dataclass(frozen=True)
class Work:
    flops: int  # a multiply-add counts as two, in integers as in floats
    nbytes: int  # the least that it must read and write, weights included
    requantized: tuple[int, ...] = ()  # for each member that computes on quantised values, how many results it has
    steps: int = 0  # the time steps of a recurrent layer
    body: tuple["Work", ...] = ()  # for control flow: the operations of one turn, or of the costlier branch
    turns: int = 1

    def us(self, rates: Rates) -> float:
        """A roofline: one launch, then whichever of computing and moving bytes takes longer."""
        if self.body:
            return rates.launch_us + self.turns * sum(inner.us(rates) for inner in self.body)
        return rates.launch_us + max(self.flops / rates.gflops, self.nbytes / rates.memory_gbps) / 1000

    def overhead_us(self, overheads: Overheads) -> float:
        requantizing = sum(overheads.requantize_us + n * overheads.requantize_ns / 1000 for n in self.requantized)
        stepping = self.steps * (overheads.integer_step_us if self.requantized else overheads.step_us)
        return requantizing + stepping + self.turns * sum(inner.overhead_us(overheads) for inner in self.body)


def work(unit: Unit) -> Work:
    """Dynamic operands count as empty, since their size is unknown."""
    unit = unit.exact
    if unit.lead.operation.bodies:
        trips = trip_count(unit.lead)
        turns, body = ASSUMED_TURNS if trips is None else trips, priced_body(unit.lead)[1]
        return Work(turns * sum(w.flops for w in body), turns * sum(w.nbytes for w in body), body=body, turns=turns)
    requantized = tuple(node.output().size for node in unit.members if _requantizes(node))
    return Work(sum(map(flops, unit.members)), _bytes(unit), requantized, sum(map(_steps, unit.members)))


def priced_body(node: Node) -> tuple[str, tuple[Work, ...]]:
    """The branch that an If is priced by, and the work of that branch or of one turn of a loop."""
    works = {name: tuple(work(Unit.single(n)) for n in body.nodes()) for name, body in node.operation.bodies.items()}
    if node.type != "If":
        return "", tuple(chain(*works.values()))
    condition = node.input()
    if condition.constant and condition.data is not None:
        name = "then_branch" if condition.data.all() else "else_branch"
    else:
        name = max(works, key=lambda name: sum(inner.us(TYPICAL_RATES) for inner in works[name]))
    return name, works[name]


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
    read.update((table.index, nbytes) for table, nbytes in looked_up_bytes(first).items())
    for past, present in extensions(first):
        if past.role is Role.CACHE:  # only the new rows are written, and only attention reads the old ones
            written -= past.nbytes if past.shape != present.shape else present.nbytes - first.input(1).nbytes
            if len(first.outputs) == 1:
                del read[past.index]
    return written + sum(read.values())
