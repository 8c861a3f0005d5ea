"""The inspector's sheet for a tensor."""

from collections.abc import Sequence

from engine.common.quantities import size
from engine.compiler.blueprint import Blueprint
from engine.ir import Operand, OperandIndex, OperationIndex, Quantization, Role
from engine.views.parts import text
from engine.views.parts.colors import NEUTRAL, backend_color
from engine.views.parts.sheets import Cell, Entries, Row, Sheet, SheetPart, ShowValues, facts, links, muted
from engine.views.parts.subject import Subject

MOST_VALUES = 8


def operand_sheet(subject: Subject, index: OperandIndex) -> Sheet:
    graph, plan, operand = subject.graph, subject.plan, subject.graph.operands[index]
    entries: Entries = {
        "shape": text.extents(operand),
        "dtype": operand.dtype.name,
        "bytes": "known only at run time" if operand.dynamic else f"{operand.nbytes:,} ({size(operand.nbytes)})",
        "layout": str(operand.layout),
        "quantisation": _quantization(operand.quantization) if operand.quantization else None,
        "values": _values(operand) if operand.constant else None,
    }
    blocks, color = [facts("", entries), _use_def(subject, index)], NEUTRAL
    if plan and index in plan.graph.operands:
        color = backend_color(plan.lowered.homes[index].name)
        blocks.append(facts("In memory", _memory(plan, operand)))
        blocks.append(SheetPart(buttons=[Cell("Show its values", action=ShowValues())]))
    elif plan:
        blocks.append(SheetPart("In memory", ["It takes no memory: it is inside a fused unit, or a pass removed it."]))
    lit = [str(index), *([str(graph.defs[index])] if index in graph.defs else [])]
    if index in subject.constant_chains[1]:  # it is drawn inside the operations that read it
        lit += map(str, subject.readers(index))
    return Sheet(f"{index} {_role(subject, operand)}", blocks, subject.operand_name(index), color, lit)


def _role(subject: Subject, operand: Operand) -> str:
    ports = {"input": subject.graph.inputs, "output": subject.graph.outputs}
    return " and ".join(name for name, indices in ports.items() if operand.index in indices) or str(operand.role)


def _use_def(subject: Subject, index: OperandIndex) -> SheetPart:
    def row(verb: str, operation: OperationIndex) -> Row:
        link = Cell(f"{operation} {subject.label(operation)}", str(operation), color=subject.color(operation))
        return Row([muted(verb), link, muted(subject.owner(operation) if subject.placed else "")])

    graph = subject.graph
    rows = [row("def", graph.defs[index]) if index in graph.defs else Row([muted("def"), muted("no operation"), ""])]
    return SheetPart("Def and uses", rows=rows + [row("use", user) for user in sorted(graph.uses[index])])


def _memory(plan: Blueprint, operand: Operand) -> Entries:
    index, location, memory = operand.index, plan.lowered.def_location(operand.index), plan.memory
    home = memory.holders[index][0].memory.name if index in memory.holders else location.backend
    entries: Entries = {
        "kept on": Cell(f"{home}, {location.layout}", color=backend_color(home)),
        "used on": "; ".join(f"{use.backend}, {use.layout}" for use in sorted(plan.lowered.use_locations(index))),
    }
    if index not in memory.holders:
        return entries | {"offset": _why_no_offset(plan, operand)}
    (arena, buffer), start, view = memory.holders[index], memory.offsets[index], memory.views.get(index)
    nbytes = operand.nbytes if view else buffer.size
    end = "onwards, interleaved with the other parts" if view and view.slice else f"to {start + nbytes:,}"
    span = memory.lifespans.get(index)
    return entries | {
        "offset": f"{start:,} {end}, by {arena.source}",
        "alive": f"steps {span[0]} to {span[1] - 1}" if span else None,
        "view of": [*links([view.of]), muted(view.kind)] if view else None,
        "its views": links([other for other, alias in memory.views.items() if alias.of == index]),
    }


def _why_no_offset(plan: Blueprint, operand: Operand) -> str:
    if operand.constant:
        return "outside the arenas: it is a constant"
    if operand.role is Role.CACHE:
        return f"that of {plan.lowered.caches[operand.index]}, which extends it in place and is kept between runs"
    if operand.role is Role.SIZE:
        return "outside the arenas: it follows from the bounded dimensions"
    if plan.memory.fixed:
        return f"none of its own, by {plan.memory.source}"
    return f"outside the arenas: {'it is kept between runs' if operand.role is Role.STATE else 'it is dynamic'}"


def _quantization(quantization: Quantization) -> str:
    scales, zero_point = quantization.scale, _span(quantization.zero_point)
    if len(scales) == 1:
        return f"scale {scales[0]:.6g}, zero point {zero_point}"
    return f"{len(scales)} scales on axis {quantization.axis}, {_span(scales)}; zero point {zero_point}"


def _span(values: Sequence[float]) -> str:
    low, high = min(values, default=0), max(values, default=0)
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def _values(operand: Operand) -> str:
    if operand.data is None:
        return "missing from the file"
    first = (text.shortened(str(value), 24) for value in operand.data.flat[:MOST_VALUES])
    return ", ".join([*first, "…"] if operand.data.size > MOST_VALUES else first)
