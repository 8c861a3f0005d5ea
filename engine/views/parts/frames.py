"""Graphs, plans and times as pandas DataFrames."""

from collections.abc import Iterable

import pandas as pd

from engine.common.text import as_cell
from engine.compiler.blueprint import Blueprint
from engine.ir import Graph
from engine.runtime.trace import Trace
from engine.timing import ExecTime
from engine.views.parts.charts import event_source
from engine.views.parts.spread import steps_spread
from engine.views.parts.subject import Subject


def operations_frame(shown: Graph | Blueprint, trace: Trace | None = None) -> pd.DataFrame:
    """One row for each operation, in execution order. A plan adds its decisions, and a trace adds the run's times."""
    subject = Subject.of(shown)
    operations = subject.graph.operations
    columns: dict[str, list[object]] = {
        "operation": [int(index) for index in operations],
        "type": [subject.label(index) for index in operations],
        "name": [operation.name for operation in operations.values()],
        "module": [subject.tree.paths[index] for index in operations],
        "inputs": [_keys(operation.reads) for operation in operations.values()],
        "outputs": [_keys(operation.writes) for operation in operations.values()],
    }
    if plan := subject.plan:
        spans = [plan.timeline[index] for index in operations]
        columns["backend"] = [plan.lowered.backends[index].name for index in operations]
        columns["start_us"] = [span.start_us for span in spans]
        columns["predicted_us"] = [span.us for span in spans]
        columns["time_source"] = [str(span.source) for span in spans]
        columns["spread_us"] = [steps_spread(plan, [index]) for index in operations]
    if trace:
        columns["run_us"] = [event.us for event in trace.events]
        columns["run_source"] = list(map(event_source, trace.events))
    return pd.DataFrame(columns)


def operands_frame(shown: Graph | Blueprint) -> pd.DataFrame:
    """One row for each operand. A plan adds its location, its offset and its lifespan [lower, upper)."""
    subject = Subject.of(shown)
    operands = subject.graph.operands
    columns: dict[str, object] = {
        "operand": [int(index) for index in operands],
        "name": [operand.name for operand in operands.values()],
        "role": [str(operand.role) for operand in operands.values()],
        "dtype": [operand.dtype.name for operand in operands.values()],
        "shape": [operand.type_text.partition("[")[2].rstrip("]") for operand in operands.values()],
        "bytes": [operand.nbytes for operand in operands.values()],
    }
    if plan := subject.plan:
        locations = [plan.lowered.def_location(index) for index in operands]
        spans = [plan.memory.lifespans.get(index, (None, None)) for index in operands]
        columns["backend"] = [location.backend for location in locations]
        columns["layout"] = [str(location.layout) for location in locations]
        columns["offset"] = pd.array([plan.memory.offsets.get(index) for index in operands], dtype="Int64")
        columns["lower"] = pd.array([lower for lower, _ in spans], dtype="Int64")
        columns["upper"] = pd.array([upper for _, upper in spans], dtype="Int64")
    return pd.DataFrame(columns)


def times_frame(times: ExecTime) -> pd.DataFrame:
    """One row for each record. A row whose `status` is "not implemented" has no time."""
    columns = [
        "backend",
        "operation",
        "quantized",
        "size",
        "us",
        "status",
        "device",
        "spread_us",
        "samples",
        "signature",
    ]
    rows = [
        {**vars(record), "status": "not implemented" if record.us is None else str(record.source)} for record in times
    ]
    return pd.DataFrame(rows, columns=columns).astype({"us": float})


def to_csv(frame: pd.DataFrame) -> str:
    """Escapes the cells that a spreadsheet would run as formulas."""
    harmless = frame.astype(object).map(lambda cell: as_cell(cell) if isinstance(cell, str) else cell)
    return harmless.to_csv(index=False, lineterminator="\n")


def _keys(indices: Iterable[object]) -> str:
    return " ".join(map(str, indices))
