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
    index, location = operand.index, plan.lowered.def_location(operand.index)
    entries: Entries = {
        "kept on": Cell(f"{location.backend}, {location.layout}", color=backend_color(location.backend)),
        "used on": "; ".join(f"{use.backend}, {use.layout}" for use in sorted(plan.lowered.use_locations(index))),
    }
    if (fixed := plan.fixed_memory) and not operand.constant:
        name, buffer = fixed.place_of(index) or ("", None)
        where = f"{buffer.offset:,} to {buffer.offset + buffer.size:,}" if buffer else "none of its own"
        return entries | {"kept on": name or None, "offset": f"{where}, by {fixed.source}"}
    if index not in plan.memory.offsets:
        why = {Role.CONSTANT: "it is a constant", Role.STATE: "it is kept between runs"}.get(
            operand.role, "it is dynamic"
        )
        return entries | {"offset": f"outside the arenas: {why}"}
    lower, upper = plan.memory.lifespans[index]
    arena = next(arena for arena in plan.memory.arenas if arena.memory is plan.lowered.homes[index])
    view = arena.views.get(index)
    start = plan.memory.offsets[index]
    end = "onwards, interleaved with the other parts" if view and view.slice else f"to {start + operand.nbytes:,}"
    return entries | {
        "offset": f"{start:,} {end}",
        "alive": f"steps {lower} to {upper - 1}",
        "view of": [*links([view.of]), muted(view.kind)] if view else None,
        "its views": links([other for other, alias in arena.views.items() if alias.of == index]),
    }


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
