"""The inspector's sheet for an operation or a Permute."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import numpy as np

from engine.common.quantities import duration, percent, size
from engine.compiler.blueprint import Blueprint
from engine.ir import Graph, OperationIndex
from engine.modules import Group, Tree
from engine.reasons import Alternative, OperationReason, PermuteReason, explain
from engine.runtime.trace import Trace
from engine.views.parts import text, what_if
from engine.views.parts.charts import event_source
from engine.views.parts.memory_charts import buffer_key
from engine.views.parts.sheets import (
    Cell,
    Content,
    Enter,
    Entries,
    Replan,
    Row,
    Sheet,
    SheetPart,
    ShowSource,
    backend_cell,
    facts,
    links,
    muted,
)
from engine.views.parts.spread import steps_time, with_spread
from engine.views.parts.subject import Subject, bodies_of

MOST_ALIVE = 8
MOST_UNITS_REPLANNED = 3000  # beyond this, planning again for each click takes too long


class Depth(Enum):
    """How much work a sheet may take."""

    LIVE = auto()  # it has buttons, and plans each move
    PRICED = auto()  # it plans each move
    PLAIN = auto()


def operation_sheet(subject: Subject, index: OperationIndex, trace: Trace | None, depth: Depth) -> Sheet:
    graph, plan = subject.graph, subject.plan
    operation, step = graph.operations[index], subject.unit_of.get(index)
    bodies = zip(graph.bodies(index), bodies_of(graph, index).items(), strict=True)
    entries = [Cell(f"Open {name}", action=Enter((body,))) for name, body in bodies]
    blocks, lit = [SheetPart(buttons=entries), _module(subject, index)], [str(index), *map(str, operation.writes)]
    if plan and step is not None:
        if step != index:
            blocks.append(facts("", {"runs as part of": Cell(f"{step} {plan.lowered.label(step)}", str(step))}))
        blocks += [*_decisions(plan, step, depth), _step(plan, step, trace)]
        lit += map(str, [step, *plan.graph.operations[step].writes])
    elif plan:
        blocks.append(SheetPart(paragraphs=["It does not run: a pass folded it, replaced it or found it unused."]))
    attributes: Entries = {name: _attribute_text(value) for name, value in operation.attributes.items()}
    origins = [Row([f"@{origin.index}", origin.type, muted(origin.name)]) for origin in operation.origins]
    blocks += [_operands(graph, index), facts("Attributes", attributes), SheetPart("In the file", rows=origins)]
    if plan and step is not None:
        blocks.append(_alive(plan, step))
    return Sheet(f"{index} {subject.label(index)}", blocks, operation.name, subject.color(index), lit)


def _module(subject: Subject, index: OperationIndex) -> SheetPart:
    """Where it comes from in its author's code."""
    tree = subject.tree
    trail = [group for group in tree.trail(tree.group_of[index])[1:] if group.is_module]
    unit = subject.placed.candidates.units.by_index.get(index) if subject.placed else None
    origins = (unit.lead.operation if unit else subject.graph.operations[index]).origins
    source = text.shortened(origins[0].source, 200) if origins else ""
    path = module_links(tree, tree.group_of[index])
    return facts("", {"module": path, "class": trail[-1].class_name if trail else "", "source": source})


def module_links(tree: Tree, group: Group) -> list[Cell]:
    """The path of the innermost module around a group's operations, with a link for each name."""
    modules = [outer for outer in tree.trail(group)[1:] if outer.is_module]
    return [cell for module in modules for cell in (muted("/"), Cell(text.shortened(module.title, 40), module.key))][1:]


def if_moved(change_us: float | None) -> Cell:
    if change_us is None:
        return Cell("not planned", tone="muted", tip="Pin it in the app to see what that does")
    tone = "good" if change_us < 0 else "bad"
    return Cell(text.signed(change_us, duration), tone=tone, tip="What Pin does to the latency")


def _decisions(plan: Blueprint, index: OperationIndex, depth: Depth) -> Iterator[SheetPart]:
    reason = explain(plan, index, replan=depth is not Depth.PLAIN and replans_quickly(plan))
    if isinstance(reason, PermuteReason):
        yield from _permute(plan, reason)
        return
    yield SheetPart(f"Why on {reason.backend}", [reason.sentence])
    rows = [_option_row(reason, option) for option in reason.options]
    yield SheetPart(columns=["backend", ">time", ">if moved", ""], rows=rows)
    if depth is Depth.LIVE:
        yield SheetPart("What if", buttons=list(what_if.operation_offers(plan, index)))


def replans_quickly(plan: Blueprint) -> bool:
    one_cut = plan.placement.moves.serial and len(plan.candidates.memories) <= 2
    return len(plan.lowered.units) <= MOST_UNITS_REPLANNED and (plan.options.scheduler != "optimal" or one_cut)


def _option_row(reason: OperationReason, option: Alternative) -> Row:
    name = backend_cell(option.backend, strong=option.chosen)
    if option.time is None or option.changes is None:
        return Row([name, muted("passed over" if option.passed_over else "refuses"), "", ""], note=option.refusal)
    pin = Replan(f"pin {reason.index} to {option.backend}", option.changes)
    button = Cell("Pin", action=pin, tip=f"Pin to {option.backend}")
    time = with_spread(option.time.us, option.time.spread_us)
    cells: list[Content] = [name, time, muted("here") if option.chosen else if_moved(option.change_us)]
    transfers = f"; {duration(option.transfer_us)} of Permutes" if option.transfer_us else ""
    return Row(
        [*cells, muted("pinned") if option.chosen and reason.pinned else button],
        note=f"{option.time.source}{transfers}",
    )


def _permute(plan: Blueprint, reason: PermuteReason) -> Iterator[SheetPart]:
    yield SheetPart("Why it is there", [reason.sentence])
    ends = [backend_cell(reason.source), backend_cell(reason.destination)]
    causes = [*([] if reason.producer is None else [reason.producer]), *reason.users]
    yield facts("", {"from, to": ends, "kind": reason.kind, "bytes": f"{reason.nbytes:,}", "between": links(causes)})
    offers = [offer for end in plan.lowered.ends(reason.index)[1:] for offer in what_if.link_offers(plan, end)]
    yield SheetPart("What if", buttons=offers)


def _step(plan: Blueprint, index: OperationIndex, trace: Trace | None) -> SheetPart:
    span, position = plan.timeline[index], plan.lowered.positions[index]
    event = trace.events[position] if trace else None
    partition = plan.partition_of.get(index)
    share = percent(span.us, plan.predicted_us)
    entries: Entries = {
        "predicted": f"{steps_time(plan, [index])} ({span.source}), {share} of the latency",
        "last run": f"{duration(event.us)} ({event_source(event)})" if event else None,
        "step": f"{position}, from {duration(span.start_us)}",
        "partition": Cell(f"Partition {partition.id}", f"P{partition.id}") if partition else None,
        "layout": str(plan.lowered.operation_location(index).layout) if partition else None,
        "kernel": "none: its output is a view" if index in plan.memory.elided else None,
    }
    block = facts("In the plan", entries)
    on_real_device = partition and not partition.backend.on_host and not partition.backend.emulated
    if on_real_device and index not in plan.memory.elided:
        block.buttons = [Cell("Kernel source", action=ShowSource(index))]
    return block


def _operands(graph: Graph, index: OperationIndex) -> SheetPart:
    node = graph.node(index)
    rows = [
        Row([muted("const" if operand.constant else verb), links([operand.index]), operand.type_text])
        for verb, operands in (("uses", node.inputs), ("defines", node.outputs))
        for operand in operands
        if operand
    ]
    return SheetPart("Operands", rows=rows)


def _attribute_text(value: Any) -> str:
    if isinstance(value, Graph):
        return f"a graph of {len(value.operations)} operations"
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"{value.dtype.name}{list(value.shape)}"
    return text.shortened(", ".join(map(_attribute_text, value[:32])) if isinstance(value, tuple) else str(value), 160)


def _alive(plan: Blueprint, index: OperationIndex) -> SheetPart:
    position, rows = plan.lowered.positions[index], []
    for arena in plan.memory.arenas:
        if arena.own_steps:
            continue
        alive = [buffer for buffer in arena.buffers if buffer.lower <= position < buffer.upper]
        largest = [buffer_key(buffer) for buffer in sorted(alive, key=lambda buffer: -buffer.size)]
        used = f"{size(sum(buffer.size for buffer in alive))} of {size(arena.nbytes)}"
        rows.append(Row([backend_cell(arena.memory.name), used, links(largest, MOST_ALIVE)]))
    return SheetPart("Alive during this step", rows=rows)
