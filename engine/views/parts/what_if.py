"""The changes to a plan that an inspector offers."""

from collections.abc import Iterable, Iterator, Mapping

from engine.backends import DEFAULT, Backend
from engine.backends.described import DescribedBackend, described_among
from engine.compiler.blueprint import Blueprint
from engine.ir import Node, OperationIndex
from engine.partition import Partition
from engine.views.parts.sheets import Cell, Replan, muted


def with_backend(plan: Blueprint, backend: Backend) -> dict[str, object]:
    """The changes that add `backend`, or replace the backend that has the same name."""
    backends = {other.name: other for other in plan.options.backends} | {backend.name: backend}
    return with_backends(plan, backends.values())


def with_backends(plan: Blueprint, backends: Iterable[Backend]) -> dict[str, object]:
    """The changes that leave just these backends, and drop the pins, budgets and scheduler that name any other."""
    options, kept = plan.options, list(backends)
    gone = {backend.name for backend in options.backends} - {backend.name for backend in kept}
    memories = {DEFAULT, *(backend.memory for backend in kept)}
    return {
        "backends": kept,
        "pins": {key: name for key, name in options.pins.items() if name not in gone},
        "budgets": {name: budget for name, budget in options.budgets.items() if name in memories},
        "scheduler": "best" if options.scheduler in gone else options.scheduler,
    }


def use(what: str, changes: Mapping[str, object], in_use: bool) -> Cell:
    """The last cell of a row in a table of alternatives."""
    return muted("in use") if in_use else Cell("Use", action=Replan(what, changes), tip=what[0].upper() + what[1:])


def switch_off(plan: Blueprint, name: str) -> Cell | None:
    others = [backend for backend in plan.options.backends if backend.name != name]
    if not others or len(others) == len(plan.options.backends):
        return None
    return Cell("Switch off", action=Replan(f"switch {name} off", with_backends(plan, others)))


def unpin(plan: Blueprint, keys: Iterable[int | str], label: str = "Unpin") -> Cell:
    dropped = set(keys)
    pins = {key: name for key, name in plan.options.pins.items() if key not in dropped}
    return Cell(label, action=Replan("unpin", {"pins": pins}))


def operation_offers(plan: Blueprint, index: OperationIndex) -> Iterator[Cell]:
    """Buttons that unpin a unit, pin its type or its partition, or change what a described chip supports."""
    unit, here = plan.lowered.units[index], plan.lowered.backends[index].name
    type, able = unit.lead.type, list(plan.candidates.times[index])
    if plan.compilation:  # its compiler leaves operators to the CPU by the file's types, and only when they are pinned
        type = next((origin.type for origin in unit.operation.origins), type)
        able = [name for name, backend in plan.candidates.backends.items() if backend.is_cpu and not backend.fallback]
        able = able[-1:] if plan.lowered.backends[index].places else []
    own_keys: set[int | str] = {type, unit.lead.type, *(key for member in unit.members for key in _indices(member))}
    if type in plan.options.pins and (others := _held_by_type(plan, type, own_keys)):
        pins = {key: name for key, name in plan.options.pins.items() if key not in own_keys} | others
        yield Cell("Unpin", action=Replan(f"unpin {index}", {"pins": pins}))
        yield unpin(plan, [type], f"Unpin every {type}")
    elif pinned := own_keys.intersection(plan.options.pins):
        yield unpin(plan, pinned)
    for name in able:
        if name != here:
            changes = {"pins": {**plan.options.pins, type: name}}
            yield Cell(f"Pin every {type} to {name}", action=Replan(f"pin every {type} to {name}", changes))
    yield from partition_offers(plan, plan.partition_of[index])
    for backend in described_among(plan.options.backends):
        yield from _support_offers(plan, index, backend)


def partition_offers(plan: Blueprint, partition: Partition) -> Iterator[Cell]:
    """A Pin button for each other backend that supports the whole partition."""
    for name in plan.candidates.backends:
        if name != partition.backend.name and all(name in plan.candidates.times[u.index] for u in partition.units):
            pins = dict(plan.options.pins) | {int(index): name for index in partition.operations}
            action = Replan(f"pin partition {partition.id} to {name}", {"pins": pins})
            yield Cell(f"Pin its partition to {name}", action=action)


def link_offers(plan: Blueprint, backend: Backend) -> Iterator[Cell]:
    for chip in described_among([backend]):
        for words, factor in (("twice as fast", 2), ("half as fast", 0.5)):
            changed = chip.replace(link_gbps=chip.rates.link_gbps * factor, link_us=chip.rates.link_us / factor)
            action = Replan(f"make {chip.name}'s link {words}", with_backend(plan, changed))
            yield Cell(f"{chip.name}'s link {words}", action=action)


def _support_offers(plan: Blueprint, index: OperationIndex, backend: DescribedBackend) -> Iterator[Cell]:
    unit, name = plan.lowered.units[index], backend.name
    if name in plan.candidates.times[index]:
        same_type = (node for node in plan.candidates.units.source.nodes() if node.type == unit.lead.type)
        lost = {key for node in same_type for key in _indices(node)}
        pins = {key: pinned for key, pinned in plan.options.pins.items() if pinned != name or key not in lost}
        changes = with_backend(plan, backend.without(unit.lead.type)) | {"pins": pins}
        action = Replan(f"remove {unit.lead.type} from {name}", changes)
        yield Cell(f"If {name} lacked {unit.lead.type}", action=action)
        return
    extended = backend.supporting(*unit.members)
    if extended == backend and backend.max_partitions:
        changes = with_backend(plan, backend.replace(max_partitions=None))
        yield Cell(f"If {name} took every partition", action=Replan(f"let {name} take every partition", changes))
    elif not any(map(extended.refusal, unit.members)):
        missing = backend.missing_for(unit.lead)
        yield Cell(f"If {name} ran {missing}", action=Replan(f"let {name} run {missing}", with_backend(plan, extended)))


def _held_by_type(plan: Blueprint, type: str, but: set[int | str]) -> dict[int | str, str]:
    """Pins by index for the other operations that a pin of their type holds."""
    operations = plan.candidates.units.source.operations
    held = plan.candidates.pins.held
    return {int(index): name for index, name in held.items() if operations[index].type == type and index not in but}


def _indices(node: Node) -> list[int]:
    """The indices that a pin can use for this node: its own, and those of the operations that it replaced."""
    return [node.index, *(origin.index for origin in node.operation.origins)]
