"""Panels about what Vela decided: its memory, its figures and the rules behind its refusals."""

from collections import defaultdict

from engine.backends.ethos_u.memory import FixedBuffer, FixedMemory
from engine.backends.ethos_u.report import Report
from engine.common.quantities import duration, size
from engine.compiler.blueprint import Blueprint
from engine.ir import OperandIndex, OperationIndex
from engine.reasons.board import board_notes
from engine.views.parts import text
from engine.views.parts.charts import Bar, Chart, Rule, arena_chart
from engine.views.parts.colors import NEUTRAL, backend_color
from engine.views.parts.sheets import Row, Sheet, SheetPart, facts, links, muted

TENSORS_ONLY = "TFLite Micro's arena must hold these tensors, and also its own data and its CPU kernels' scratch."


def arena_charts(plan: Blueprint) -> list[Chart]:
    """Vela's arenas if it lays the memory out, and otherwise the plan's own, the largest first."""
    if memory := plan.fixed_memory:
        return [fixed_chart(plan, memory, name) for name in memory.buffers]
    return [arena_chart(plan, arena) for arena in sorted(plan.memory.arenas, key=lambda arena: -arena.nbytes)]


def fixed_chart(plan: Blueprint, memory: FixedMemory, name: str) -> Chart:
    """Vela has steps of its own, so the chart does not follow the plan's."""
    buffers = sorted(memory.buffers[name], key=lambda buffer: -buffer.size)  # scratch lies behind what it holds
    nbytes = memory.arenas[name]
    caption = f"{text.exact_size(nbytes)}, by {memory.source}" + ", over its own steps" * bool(plan.vela)
    bars = [_bar(plan, buffer) for buffer in buffers]
    return Chart(name, caption, "number", "bytes", bars, levels=[Rule(nbytes, size(nbytes))])


def _bar(plan: Blueprint, buffer: FixedBuffer) -> Bar:
    """A tensor has the colour of the backend that writes it. What Vela added is grey."""
    index = OperandIndex(-1 if buffer.tensor is None else buffer.tensor)
    key, writer = str(index) if index in plan.graph.operands else "", plan.graph.defs.get(index)
    color = backend_color((plan.lowered.default if writer is None else plan.lowered.backends[writer]).name)
    tip = f"{key} {text.shortened(buffer.name, 48)}\n{size(buffer.size)}" + f", {buffer.usage}" * bool(buffer.usage)
    extent = (buffer.lower, buffer.upper, buffer.offset, buffer.offset + buffer.size)
    is_added = not key or (buffer.usage and writer is None)
    return Bar(key, *extent, NEUTRAL if is_added else color, key, tip.strip())


def vela_sheet(plan: Blueprint) -> Sheet:
    memory, report = plan.fixed_memory, plan.vela
    assert memory, "only a plan whose memory Vela lays out has this sheet"
    rows = [Row([name, f"{nbytes:,}", f"{memory.arenas.get(name, 0):,}"]) for name, nbytes in memory.used.items()]
    blocks = [
        SheetPart(paragraphs=list(board_notes(plan))),
        SheetPart("Memory", [TENSORS_ONLY], ["", ">bytes used", ">by tensors"], rows),
    ]
    if report:
        cycles = f"{report.total_cycles:,} cycles, {duration(report.npu_us)}"
        blocks.append(facts("Figures", {"NPU": cycles, "compiled file": text.exact_size(len(report.compiled))}))
        blocks += [_rules(report)] * bool(report.refused)
    return Sheet("Vela", blocks, memory.source)


def _rules(report: Report) -> SheetPart:
    groups = defaultdict(list)
    for number, refused in report.refused.items():
        groups[refused].append(OperationIndex(number))
    rows = [
        Row([muted(refused.reason), links(indices, 4)], str(indices[0]), refused.rule or None)
        for refused, indices in groups.items()
    ]
    return SheetPart("Left on the CPU, with the rule that each breaks", rows=rows)
