"""The inspector's sheet for the selected operation, tensor or group."""

from collections import Counter

from engine.common.quantities import counted, percent
from engine.runtime.trace import Trace
from engine.views.graph.diagram import Detail, groups_of, is_collapsed
from engine.views.panels.operand_sheet import operand_sheet
from engine.views.panels.operation_sheet import Depth, operation_sheet
from engine.views.parts import what_if
from engine.views.parts.groups import Group
from engine.views.parts.sheets import Cell, Entries, Row, Sheet, SheetPart, Toggle, facts, links
from engine.views.parts.spread import steps_time
from engine.views.parts.subject import Subject, operand_in, operation_in


def inspect(
    subject: Subject,
    key: str | None,
    trace: Trace | None = None,
    detail: Detail | None = None,
    depth: Depth = Depth.LIVE,
) -> Sheet | None:
    """The sheet for a key, or None if it names nothing. A key that a pass removed is looked up in earlier stages."""
    operation, operand = operation_in(key), operand_in(key)
    for stage in (subject, *subject.stages):
        if operation is not None and operation in stage.graph.operations:
            return operation_sheet(stage, operation, trace, depth)
        if operand is not None and operand in stage.graph.operands:
            return operand_sheet(stage, operand)
    if not key:
        return None
    detail = detail or Detail()
    drawn = groups_of(subject, detail)
    for group in (*drawn, *subject.partitions):
        if group.key == key:
            toggle = Cell("Expand" if is_collapsed(group, detail) else "Collapse", action=Toggle(group))
            return _group_sheet(subject, group, [toggle] if group in drawn else [])
    return None


def _group_sheet(subject: Subject, group: Group, buttons: list[Cell]) -> Sheet:
    blocks, plan, partition = [SheetPart(buttons=buttons)], subject.plan, group.partition
    if plan and partition:
        subject = Subject.of(plan)
        us = sum(plan.timeline[index].us for index in group.members)
        entries: Entries = {
            "time": f"{steps_time(plan, group.members)} predicted, {percent(us, plan.predicted_us)} of the latency",
            "input ports": links([port.index for port in partition.fed_ports]),
            "output ports": links([port.index for port in partition.output_ports]),
            "unsupported": partition.reason,
        }
        blocks += [facts("", entries), SheetPart("What if", buttons=list(what_if.partition_offers(plan, partition)))]
    by_label = Counter(map(subject.label, group.members)).most_common()
    blocks.append(SheetPart("Contains", rows=[Row([label, f"{count:,}"]) for label, count in by_label]))
    blocks.append(facts("", {"operations": links(group.members, 40)}))
    lit = [group.key, *map(str, group.members)]
    return Sheet(group.title, blocks, counted(len(group.members), "operation"), group.color, lit)
