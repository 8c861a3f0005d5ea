"""What a plan's predicted latency rests on, and why a gate may not trust it."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from engine.backends import DEFAULT, Backend
from engine.compiler.blueprint import Blueprint
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.ir import Node, OperationIndex, Unit
from engine.ops.control_flow import trip_count
from engine.reasons.board import on_board
from engine.reasons.wording import listed
from engine.timing import ExecTime, NoTime, Record, Series, Source
from engine.timing.costs import permute_key
from engine.timing.doubts import doubts
from engine.timing.imported import ImportedBackend, member_series, name_in_table
from engine.timing.keys import TimingKey, layer_signature, timing_key
from engine.timing.lengths import records_by_size

COMPUTED = (Source.ESTIMATED, Source.DESCRIBED)
FROM_RECORDS = (Source.MEASURED, Source.INTERPOLATED, Source.IMPORTED, Source.EXTRAPOLATED)
GIVE_A_PROFILE = "Profile this model on the device, and give the profile with --times (for diff's B, --times-b)."
# The sources on which no gate passes, each with the words that follow "The time of @3 Resize".
NO_EVIDENCE = {
    Source.UNKNOWN: "is unknown. Use the file from before Vela compiled it, or give the board's log with --times.",
    Source.STAND_IN: f"is a stand-in: it is this computer's, and not the board's. {GIVE_A_PROFILE}",
    Source.FLOOR: "is a floor, and the board may be slower. Give any model's log from the board with --times.",
    Source.EXTRAPOLATED: f"is extrapolated from records that are all smaller, or all larger. {GIVE_A_PROFILE}",
}
UNTIMED_DEVICE = f"is not in the device's table, so this computer's stands in. {GIVE_A_PROFILE}"
OTHER_MODEL = f"comes from the profile of another model, whose layers have other shapes or types. {GIVE_A_PROFILE}"
ASSUMED_TRIPS = f"rests on an assumed trip count, since only a run can tell the real one. {GIVE_A_PROFILE}"
UNSIZED = f"counts tensors of unknown size as empty. {GIVE_A_PROFILE}"


def latency_objections(plan: Blueprint) -> list[str]:
    """Why the predicted latency is no evidence for a gate, each with the next step. Empty if it is evidence."""
    subjects: dict[str, list[str]] = {}
    for index, time in plan.times.items():
        unit = plan.lowered.units.get(index)
        if objection := _objection(plan, index, unit) if unit else NO_EVIDENCE.get(time.source):
            name = f"@{unit.lead.operation.file_index} {unit.label}" if unit else "a Permute"
            subjects.setdefault(objection, []).append(name)
    return [
        *(f"The time of {listed(list(dict.fromkeys(names)))} {objection}" for objection, names in subjects.items()),
        *(f"Some times are in doubt. {doubt}" for doubt in plan_doubts(plan)),
        *_whole_plan_objections(plan),
    ]


def plan_doubts(plan: Blueprint) -> list[str]:
    """The warnings about measurements that this plan uses."""
    times, lowered = plan.options.times, plan.lowered
    if not doubts(times):
        return []
    used: set[Record] = set()
    for index in (index for index, time in plan.times.items() if time.source in FROM_RECORDS):
        if unit := lowered.units.get(index):
            used.update(record for _, records in _lookups(times, unit, lowered.backends[index]) for record in records)
        else:
            operand, source, destination = lowered.ends(index)
            key = permute_key(operand, destination.name)
            used.update(_records(times.series(source.name, key.operation, quantized=key.quantized), key))
    return [doubt for doubt in doubts(times) if not used.isdisjoint(doubt.records)]


def _objection(plan: Blueprint, index: OperationIndex, unit: Unit) -> str | None:
    source, backend, chosen = plan.times[index].source, plan.lowered.backends[index], plan.options.backends
    if source in FROM_RECORDS and _is_of_other_layers(plan.options.times, unit, backend):
        return OTHER_MODEL
    if source not in COMPUTED:
        return NO_EVIDENCE.get(source)
    if unit.lead.type == NPU_OPERATOR:
        return NO_EVIDENCE[Source.UNKNOWN]
    if backend.name == DEFAULT and backend not in chosen and any(isinstance(each, ImportedBackend) for each in chosen):
        return UNTIMED_DEVICE
    nodes = list(_with_inner(unit.members))
    if any(node.operation.bodies and node.type != "If" and trip_count(node) is None for node in nodes):
        return ASSUMED_TRIPS
    return UNSIZED if any(node.dynamic for node in nodes) else None


def _whole_plan_objections(plan: Blueprint) -> Iterator[str]:
    times, answer = plan.options.times, plan.compilation
    imported = [name for name in times.backends if times.has_file_for(name)]
    planned = {name_in_table(times, backend) for backend in plan.candidates.backends.values()}
    if imported and planned.isdisjoint(imported) and not answer:
        yield f"The plan does not use the imported times of {listed(imported)}. Name their backend in --backends."
    if answer and answer.total_cycles > sum(answer.cycles.values()):
        yield (
            f"It leaves out {answer.compiler}'s cycles in the graphs that the model calls. "
            "Plan the compiled file, and give the board's log with --times."
        )
    if on_board(plan) and plan.options.executor.overlaps:
        yield "TFLite Micro waits for the NPU, so nothing overlaps on the board. Use the linear executor."


def _is_of_other_layers(times: ExecTime, unit: Unit, backend: Backend) -> bool:
    """A record with a signature timed one layer. One with only a size is meant for any layer of its type."""
    return any(
        record.signature and not record.signature.startswith(key.signature)
        for key, records in _lookups(backend.table(times), unit, backend)
        for record in records
    )


def _lookups(times: ExecTime, unit: Unit, backend: Backend) -> list[tuple[TimingKey, list[Record]]]:
    """The records behind the unit's time: its own if the table has it fused, or else each member's."""
    name, key = name_in_table(times, backend), timing_key(unit)
    if unit.varies and (by_size := records_by_size(times, name, unit))[1]:
        return [by_size]
    if len(unit.members) > 1 and (fused := _records(times.series(name, key.operation, quantized=key.quantized), key)):
        return [(key, fused)]
    singles = ((timing_key(one), one) for one in map(Unit.single, unit.members))
    return [(key, _records(member_series(times, name, one.lead), key, layer_signature(one))) for key, one in singles]


def _records(series: Series | NoTime, key: TimingKey, layer: str = "") -> list[Record]:
    """The exact record, or else those at the key's size, or else those that the series' line runs through."""
    if isinstance(series, NoTime):
        return []
    if exact := series.records.get(layer) or series.records.get(key.signature):
        return [exact]
    sizes = series.sizes
    upper = max(min(bisect_left(sizes, key.size), len(sizes) - 1), 1)
    near = (key.size,) if key.size in sizes else sizes[upper - 1 : upper + 1]
    return [record for record in series.records.values() if record.size in near]


def _with_inner(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.operation.bodies.values():
            yield from _with_inner(body.nodes())
