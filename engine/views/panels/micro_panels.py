"""A TFLite file's arena in TFLite Micro, before and after our plan is written into it."""

from dataclasses import dataclass

from engine.common.progress import Progress
from engine.common.quantities import percent
from engine.errors import RunError
from engine.export.micro import MicroArena, MicroExport, export_micro, measure_micro
from engine.views.panels.memory_panels import buffers_chart
from engine.views.parts.charts import Chart
from engine.views.parts.colors import NEUTRAL, backend_color
from engine.views.parts.sheets import Block, Cell, Row, Sheet, muted


@dataclass(frozen=True)
class MicroReport:
    export: MicroExport
    measured: tuple[MicroArena, MicroArena] | str  # before and after, or why the runtime was not asked


def micro_report(file: bytes, reorder: bool, progress: Progress) -> MicroReport:
    export = export_micro(file, reorder)
    progress(0.5, "Asking the runtime")
    try:
        before, after = measure_micro(file), measure_micro(export.data)
    except RunError as error:
        return MicroReport(export, str(error))
    absent = "Install the tflite-micro package to see the head, tail and total that the runtime itself measures."
    return MicroReport(export, (before, after) if before and after else absent)


def micro_charts(export: MicroExport) -> list[Chart]:
    sides = {
        "As the runtime plans it": (export.buffers, export.greedy),
        "With our plan": (export.planned_buffers, export.allocation),
    }
    return [
        buffers_chart(
            title, *side, lambda b: NEUTRAL if "scratch" in b.id else backend_color("numpy"), export.head_before
        )
        for title, side in sides.items()
    ]


def micro_sheet(report: MicroReport) -> Sheet:
    export, measured = report.export, report.measured
    rows = [_row("head: the tensors", export.head_before, export.head_after, "computed")]
    if not isinstance(measured, str):
        before, after = measured
        parts = {"head": "head", "tail": "tail: bookkeeping", "total": "total, on this computer"}
        rows += [_row(name, getattr(before, part), getattr(after, part), "measured") for part, name in parts.items()]
    notes = [*export.notes, *([measured] if isinstance(measured, str) else [])]
    table = Block(columns=["bytes", ">before", ">after", ">saved", "source"], rows=rows)
    return Sheet("TFLite Micro", [table, Block(paragraphs=notes)], "the file's own tensors, unfused, as it runs them")


def _row(name: str, before: int, after: int, source: str) -> Row:
    saved = Cell(f"{before - after:,} ({percent(before - after, before)})", tone="good") if after < before else "0"
    return Row([name, f"{before:,}", f"{after:,}", saved if after <= before else f"−{after - before:,}", muted(source)])
