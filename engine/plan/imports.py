"""Says what an imported table does for a plan: how many operations it times, and why not the others."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from engine.backends.described import EXAMPLES
from engine.common.quantities import counted
from engine.compiler.blueprint import Blueprint
from engine.compiler.candidates import Candidates, find_candidates
from engine.ir import Node, Unit
from engine.timing import ExecTime, NoTime, Source, imported_backends
from engine.timing.imported import member_series, name_in_table, table_refusal
from engine.timing.keys import operation_name

MOST_CAUSES = 6
OTHER_SOURCES = {
    Source.MEASURED: "this machine's measurements come first",
    Source.INTERPOLATED: "this machine's measurements come first",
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
    return list(_sentences(plan, devices)) or ([] if imported is None else ["The table times no operation."])


def _sentences(plan: Blueprint, devices: dict[str, str]) -> Iterator[str]:
    emulated = imported_backends(plan.options.times)
    chips = {name_in_table(plan.options.times, chip): chip.name for chip in plan.options.backends if chip.described}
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
