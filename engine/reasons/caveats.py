"""What a plan's figures assume, and the memory that they leave out."""

from collections import Counter
from collections.abc import Iterator

from engine.common.quantities import counted, size
from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, Node, Role
from engine.ops.control_flow import trip_count
from engine.reasons.board import board_notes
from engine.reasons.wording import listed
from engine.timing import Source
from engine.timing.work import ASSUMED_TURNS, priced_body

MOST_ASSUMPTIONS = 8
COMPUTED = (Source.ESTIMATED, Source.DESCRIBED)


def assumptions(plan: Blueprint) -> list[str]:
    """The branch or the trip count behind the time of each If, Loop, Scan and While, and what is unknown."""
    sentences = []
    for index, unit in plan.lowered.units.items():
        if unit.lead.operation.bodies:
            computed = plan.times[index].source in COMPUTED
            path = "is timed for the branches and trip counts of the run that was profiled"
            sentences.append(f"{index} {unit.label} {_priced_as(unit.lead) if computed else path}.")
    if len(sentences) > MOST_ASSUMPTIONS:
        sentences[MOST_ASSUMPTIONS:] = [
            f"{len(sentences) - MOST_ASSUMPTIONS:,} more branches and loops are priced likewise."
        ]
    if unsized := sum(unit.lead.dynamic and plan.times[i].source in COMPUTED for i, unit in plan.lowered.units.items()):
        sentences.append(f"Tensors of unknown size count as empty in the times of {counted(unsized, 'operation')}.")
    for memory, share in plan.streamed.items():
        sentences.append(
            f"{100 * share:.3g}% of the weights on {memory} do not fit there, and cross its link in every run."
        )
    return [*board_notes(plan), *_declined_modules(plan), *sentences]


def _declined_modules(plan: Blueprint) -> Iterator[str]:
    pins = plan.candidates.pins
    named = Counter(pin.key for pin in pins.keys.values() if pin.of_module)
    declined = Counter(pins.keys[index].key for index in pins.declined if pins.keys[index].of_module)
    for key, count in declined.items():
        backend, operations = plan.options.pins[key], counted(named[key], "operation")
        yield f"The pin {key!r} leaves out {count:,} of its {operations}, which {backend} refuses."


def _priced_as(node: Node) -> str:
    branch, trips = priced_body(node)[0], trip_count(node)
    if branch:
        how = f"is priced by its {branch}" + ("" if node.input().constant else ", the costlier one")
    elif trips is None:
        how = f"is priced at {counted(ASSUMED_TURNS, 'turn')}, because only a run can tell how many it takes"
    else:
        how = f"is priced at {counted(trips, 'turn')}"
        if node.type == "Loop":
            how += ", its limit"
    inner = [n for body in node.operation.bodies.values() for graph in _graphs(body) for n in graph.nodes()]
    if any(n.operation.bodies for n in inner):
        how += f"; inside it, an If counts as its costlier branch, and a loop of unknown length as {ASSUMED_TURNS} turn"
    if any(n.dynamic for n in inner):
        how += "; its tensors of unknown size count as empty"
    return how


def outside_arenas(plan: Blueprint) -> str:
    """The tensors that need memory but are in no arena, as a phrase. It is empty if there are none."""
    if plan.memory.fixed:  # a device lays out all that it needs
        return ""
    states = [operand for operand in plan.graph.operands.values() if operand.role is Role.STATE]
    dynamic = sum(operand.dynamic and operand.role is Role.TENSOR for operand in plan.graph.operands.values())
    for body in list(_graphs(plan.graph))[1:]:
        dynamic += sum(body.operands[index].dynamic for index in body.defs)
    parts = []
    if dynamic:
        parts.append(f"{counted(dynamic, 'tensor')} of unknown size")
    if states:
        parts.append(f"{size(sum(state.nbytes for state in states))} of state")
    return listed(parts)


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for operation in graph.operations.values():
        if operation.attributes:  # most have none, and this is quicker than asking for their bodies
            for body in operation.bodies.values():
                yield from _graphs(body)
