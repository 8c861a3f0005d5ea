"""Says what an imported table does for a plan: how many operations it times, and why not the others."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from engine.backends.described import EXAMPLES
from engine.common.quantities import counted
from engine.compiler.blueprint import Blueprint
from engine.compiler.candidates import Candidates, find_candidates
from engine.ir import Node, Unit
from engine.timing import NEVER_MEASURED, ExecTime, NoTime, Source, imported_backends
from engine.timing.imported import member_series, name_in_table, series_names, table_refusal
from engine.timing.keys import operation_name

MOST_CAUSES = 6
OTHER_SOURCES = {
    Source.MEASURED: "this machine's measurements come first",
    Source.INTERPOLATED: "this machine's measurements come first",
    Source.CALIBRATED: "not in the log, so its instructions go at the log's pace",
    Source.FLOOR: "not in the log, which gives no pace for it",
    Source.DESCRIBED: "not in the table, so the description gives the time",
    Source.ESTIMATED: "not in the table, so the time is estimated",
}


def import_summary(plan: Blueprint, imported: ExecTime | None = None) -> list[str]:
    """A sentence for each backend that has imported times. `imported` is one of the tables merged into the plan's."""
    devices: dict[str, str] = {}
    table = plan.options.times if imported is None else imported
    for record in table:
        if record.source is Source.IMPORTED and not record.destination:
            devices[record.backend] = devices.get(record.backend) or record.device
    sentences = [*_sentences(plan, devices), *_unknown_names(plan, table)]
    return sentences or ([] if imported is None else ["The table times no operation."])


def times_any_operation(plan: Blueprint, backend: str) -> bool:
    """Whether the plan's table has a time of this backend for any of the model's operations."""
    nodes = plan.candidates.units.source.nodes()
    return any(not isinstance(member_series(plan.options.times, backend, node), NoTime) for node in nodes)


def _unknown_names(plan: Blueprint, table: ExecTime) -> Iterator[str]:
    """Names the rows that match nothing, where operations lack a time. A table may well be for other models too."""
    nodes = list(plan.candidates.units.source.nodes())
    for backend in table.backends:
        rows = [r for r in table if r.backend == backend and r.source is Source.IMPORTED and not r.destination]
        known = {name for node in nodes for name in series_names(backend, node)}
        unknown = list(dict.fromkeys(r.operation for r in rows if not known.issuperset(r.operation.split("+"))))
        lacking = [node for node in nodes if member_series(plan.options.times, backend, node) is NEVER_MEASURED]
        if unknown and lacking:
            yield (
                f"Of the rows of {backend}, {_some(unknown)} matched no operation of this model. "
                f"It has no rows for {_some(list(dict.fromkeys(map(operation_name, lacking))))}."
            )


def _some(names: list[str]) -> str:
    shown = ", ".join(f"{name:.40}" for name in names[:MOST_CAUSES])
    return f"{shown} and {len(names) - MOST_CAUSES:,} more" if len(names) > MOST_CAUSES else shown


def _sentences(plan: Blueprint, devices: dict[str, str]) -> Iterator[str]:
    emulated = imported_backends(plan.options.times)
    borrowing = (chip for chip in plan.options.backends if chip.described or (chip.places and chip.is_cpu))
    chips = {name_in_table(plan.options.times, chip): chip.name for chip in borrowing}
    for name, device in devices.items():
        subject = f"The imported times of {name} ({device})" if device else f"The imported times of {name}"
        if chips.get(name, name) != name:
            yield f"{subject} are used for {chips[name]}, and cover {_coverage(plan.candidates, chips[name])}"
        elif name in plan.candidates.backends:
            yield f"{subject} cover {_coverage(plan.candidates, name)}"
        elif name in emulated:
            alone = replace(plan.options, backends=(emulated[name],), pins={}, budgets={})
            coverage = _coverage(find_candidates(plan.model, alone), name)
            yield f"{subject} cover {coverage} {name} is not among the plan's backends."
            if len(devices) == 1 and (chip := next((chip for chip in chips.values() if chip not in EXAMPLES), None)):
                yield f"If they are the times of {chip}, import them with {chip} as the name of the device."
        else:
            yield f"{subject} cover no operation, since {name} is not among the plan's backends."


def _coverage(candidates: Candidates, backend: str) -> str:
    units = candidates.units.by_index.values()
    causes: dict[str, list[Node]] = {}
    for unit in units:
        for member in unit.members:
            if cause := _cause(candidates, unit, member, backend):
                causes.setdefault(cause, []).append(member)
    total = sum(len(unit.members) for unit in units)
    text = f"{total - sum(map(len, causes.values())):,} of {counted(total, 'operation')}."
    parts = [f"{_types(nodes)} ({cause})" for cause, nodes in sorted(causes.items(), key=lambda item: -len(item[1]))]
    if len(parts) > MOST_CAUSES:
        parts[MOST_CAUSES:] = [f"and {counted(len(parts) - MOST_CAUSES, 'other cause')}"]
    return f"{text} Not covered: {'; '.join(parts)}." if parts else text


def _cause(candidates: Candidates, unit: Unit, member: Node, backend: str) -> str | None:
    """Why a member of the unit has no imported time on the backend. None if it has one."""
    if time := candidates.times[unit.index].get(backend):
        return OTHER_SOURCES.get(time.source)
    refusal = candidates.refusals(member.index).get(backend)
    series = member_series(candidates.options.times, backend, member)
    if isinstance(series, NoTime) and refusal == table_refusal(backend, member, series):
        return str(series)
    return refusal.reason if refusal else "it runs on another backend"


def _types(nodes: Iterable[Node]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(map(operation_name, nodes)).most_common())
