"""The inspector's sheet for the selected operation, tensor or group."""

from engine.runtime.trace import Trace
from engine.views.graph.diagram import Detail, levels_of
from engine.views.panels.group_sheet import group_sheet
from engine.views.panels.operand_sheet import operand_sheet
from engine.views.panels.operation_sheet import Depth, operation_sheet
from engine.views.parts.sheets import Sheet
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
    if key and operation is None and operand is None:
        return _group(subject, key, detail or Detail(), depth)
    for stage in (subject, *subject.stages):
        if operation is not None and operation in stage.graph.operations:
            return operation_sheet(stage, operation, trace, depth)
        if operand is not None and operand in stage.graph.operands:
            return operand_sheet(stage, operand)
    return None


def _group(subject: Subject, key: str, detail: Detail, depth: Depth) -> Sheet | None:
    if (levels := levels_of(subject, detail)) and (group := levels.tree.groups.get(key)):
        opens = levels.way(levels.entry(group))[-1] if levels.sizes[group] > 1 else None
        return group_sheet(subject, levels.tree, group, depth, opens.key if opens else None)
    for stage in (subject, *subject.stages[:1]):
        for tree in (stage.tree, *([stage.partition_levels.tree] if stage.placed else [])):
            if group := tree.find(key):
                return group_sheet(stage, tree, group, depth, None)
    return None
