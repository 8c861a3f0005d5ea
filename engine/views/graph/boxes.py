"""What each box of a diagram says."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from engine.common.quantities import counted, duration, percent
from engine.compiler.totals import Totals
from engine.ir import OperandIndex, OperationIndex, Role
from engine.modules import Group, GroupKind
from engine.views.parts import text
from engine.views.parts.colors import CHANGED, NEUTRAL, PERMUTE_COLOR, backend_color
from engine.views.parts.subject import Subject

LONGEST_LINE = 36
MOST_NAMES = 12  # in a tooltip


@dataclass(frozen=True)
class Box:
    key: str
    kind: str  # operation, permute, group, tensor, port, constant or copy
    lines: tuple[str, ...]
    color: str = NEUTRAL
    name: str = ""
    members: tuple[OperationIndex, ...] = ()  # the operations that it stands for
    tensors: tuple[OperandIndex, ...] = ()  # the inputs or outputs that it stands for, if they are several
    group: Group | None = None
    shares: tuple[tuple[str, float], ...] = ()  # of a group's time, by colour
    odd: bool = False  # it differs from the modules that are like it, or one in it does. Its last line says how
    outside: bool = False  # it is not in the open module, but feeds it or reads from it

    @property
    def is_stack(self) -> bool:
        return bool(self.tensors) or (self.group is not None and self.group.kind is GroupKind.RUN)


def operation_box(
    subject: Subject, index: OperationIndex, weights: Sequence[OperandIndex], titles: Sequence[str]
) -> Box:
    """`weights` are the constants that are folded into it."""
    graph = subject.graph
    operation = graph.operations[index]
    facts, kind = [str(index)], "permute" if subject.is_permute(index) else "operation"
    if subject.placed:
        place = operation.name if kind == "permute" else subject.owner(index)
        facts += [place, duration(subject.placed.timeline[index].us)]
    lines = [*titles, " · ".join(facts)]
    if weights:
        largest = max(map(graph.operands.__getitem__, weights), key=lambda operand: operand.size)
        others = f" +{len(weights) - 1}" if len(weights) > 1 else ""
        lines.append(f"const {text.extents(largest)}{others}")
    if bodies := graph.bodies(index):
        lines.append("▸ " + ", ".join(bodies))
    return Box(str(index), kind, _fitted(lines), subject.color(index), operation.name, (index,))


def short_label(subject: Subject, index: OperationIndex) -> str:
    """Without the operators' domains, which the inspector has."""
    return "+".join(type.rpartition(".")[2] for type in subject.label(index).split("+"))


def statement(subject: Subject, index: OperationIndex) -> str:
    """An operation's title with the names of its outputs, as the text form has them."""
    writes = subject.graph.operations[index].writes
    if subject.is_permute(index):
        return f"{subject.label(index)} of {subject.graph.operands[writes[0]].name}"
    return f"{', '.join(map(subject.operand_name, writes))} = {subject.label(index)}"


def group_box(subject: Subject, group: Group, oddity: str = "") -> Box:
    count = counted(len(group.members), "operation")
    shares: tuple[tuple[str, float], ...] = ()
    if subject.placed:
        totals = subject.placed.totals[group]
        lines, shares = _total_lines(totals), time_shares(totals)
    else:
        types = Counter(subject.graph.operations[index].type for index in group.members)
        changed = len(subject.changed.intersection(group.members))
        commonest = ", ".join(f"{number:,} {type}" for type, number in types.most_common(1))
        lines = [f"{count} · {f'{changed:,} changed' if changed else commonest}"]
    lines = [group.title, *lines, *filter(None, [oddity])]
    name = " · ".join(filter(None, [group.path, group.class_name, count]))
    box = Box(group.key, "group", _fitted(lines), group_color(subject, group), name, group.members)
    return replace(box, group=group, shares=shares, odd=bool(oddity))


def group_color(subject: Subject, group: Group) -> str:
    """That of the backend on which it spends most time."""
    if subject.placed:
        return next(map(backend_color, subject.placed.totals[group].backend_us), PERMUTE_COLOR)
    return NEUTRAL if subject.changed.isdisjoint(group.members) else CHANGED


def time_shares(totals: Totals) -> tuple[tuple[str, float], ...]:
    parts = [*((backend_color(name), us) for name, us in totals.backend_us.items()), (PERMUTE_COLOR, totals.permute_us)]
    return tuple((color, round(us / totals.us, 3)) for color, us in parts if us)


def _total_lines(totals: Totals) -> list[str]:
    backends = list(totals.backend_us)
    if len(backends) > 1:
        backends = [f"{name} {percent(us, totals.us)}" for name, us in totals.backend_us.items()]
    time = " · ".join([duration(totals.us), *backends[:2], *([f"+{len(backends) - 2}"] if backends[2:] else [])])
    counts = {"Permute": totals.permutes, "fallback": totals.fallbacks}
    costs = " · ".join(counted(count, noun) for noun, count in counts.items() if count)
    if len(time) + len(costs) + 3 <= LONGEST_LINE:
        return [" · ".join(filter(None, [time, costs]))]
    return list(filter(None, [time, costs]))


def odd_line(odd: Mapping[Group, str]) -> str:
    """For a run: the first of its modules that differs, and how many others do."""
    first = next((f"{module.title}: {how}" for module, how in odd.items()), "")
    return f"{first} +{len(odd) - 1:,}" if len(odd) > 1 else first


def operand_box(subject: Subject, index: OperandIndex, kind: str, named: bool) -> Box:
    operand, plan = subject.graph.operands[index], subject.placed
    name = subject.operand_name(index) if kind == "port" else operand.name
    title = f"{index} {text.shortened(operand.name, 14)}" if named else index
    state = " state" if operand.role is Role.STATE else ""
    lines = [f"{title} · {text.extents(operand)}{state}"]
    if kind == "port":
        lines = [name or str(index), f"{index} · {operand.dtype.name} {text.extents(operand)}"]
    color = backend_color(plan.lowered.homes[index].name) if plan and index in plan.lowered.homes else NEUTRAL
    return Box(str(index), kind, _fitted(lines), color, name)


def ports_box(subject: Subject, ports: Sequence[OperandIndex]) -> Box:
    """Inputs or outputs that go together, such as a decoder's caches."""
    names, operands = list(map(subject.operand_name, ports)), [subject.graph.operands[index] for index in ports]
    types = {f"{operand.dtype.name} {text.extents(operand)}" for operand in operands}
    stem = "".join(
        letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    )
    lines = [f"{stem}* ×{len(ports):,}", types.pop() if len(types) == 1 else f"{len(types)} shapes"]
    listed = ", ".join([*names[:MOST_NAMES], *(["…"] if names[MOST_NAMES:] else [])])
    first = operand_box(subject, ports[0], "port", named=False)
    return replace(first, lines=_fitted(lines), name=listed, tensors=tuple(ports))


def _fitted(lines: list[str]) -> tuple[str, ...]:
    return tuple(text.shortened(line, LONGEST_LINE) for line in lines)
