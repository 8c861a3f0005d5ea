"""A TFLite file's arena in TFLite Micro, before and after our plan is written into it."""

from dataclasses import replace

from engine.common.quantities import percent
from engine.export.micro import MicroExport
from engine.memory import Arena, Buffer, BufferKind
from engine.views.parts.charts import Chart
from engine.views.parts.colors import NEUTRAL, backend_color
from engine.views.parts.memory_charts import arena_chart
from engine.views.parts.sheets import Cell, Row, Sheet, SheetPart, muted

PARTS = {"head": "head: the tensors", "tail": "tail: bookkeeping", "total": "total, on this computer"}


def micro_charts(export: MicroExport) -> list[Chart]:
    """The original alone, if the copy is identical to it."""
    head = export.original.head
    charts = [_chart(f"The original with {head.source}, computed", head, head.nbytes)]
    if export.data != export.original.data:
        charts.append(_chart("The copy, computed", export.copy.head, head.nbytes))
    return charts


def _chart(title: str, head: Arena, ceiling: int) -> Chart:
    def color(buffer: Buffer) -> str:
        return NEUTRAL if buffer.kind is BufferKind.SCRATCH else backend_color("numpy")

    chart = arena_chart(head, title, color, ceiling)
    if head.nbytes < head.allocation.lower_bound:
        return replace(chart, caption=f"{head.nbytes:,} bytes: the file's own plan lets live tensors share bytes")
    return chart


def micro_sheet(export: MicroExport) -> Sheet:
    rows = [_row(PARTS["head"], export.head_before, export.head_after, export.source)]
    if export.measured:
        before, after = export.measured
        rows = [_row(name, getattr(before, part), getattr(after, part), export.source) for part, name in PARTS.items()]
    table = SheetPart(columns=["bytes", ">before", ">after", ">saved", "source"], rows=rows)
    notes = SheetPart(paragraphs=list(export.notes))
    return Sheet("TFLite Micro", [table, notes], "the file's own tensors, unfused, as it runs them")


def _row(name: str, before: int, after: int, source: str) -> Row:
    saved = Cell(f"{before - after:,} ({percent(before - after, before)})", tone="good") if after < before else "0"
    return Row([name, f"{before:,}", f"{after:,}", saved if after <= before else f"−{after - before:,}", muted(source)])
