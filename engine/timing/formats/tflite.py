"""The per-operation output of LiteRT's `benchmark_model` and of TFLite Micro's profiler."""

import re

from engine.common.tables import Table
from engine.errors import FileFormatError
from engine.ir import Graph, Node
from engine.timing.formats.samples import Sample, checked_us, matched_table, require_model
from engine.timing.table import ExecTime

LITERT_COLUMNS = ("nodetype", "avgms", "name")
MICRO_COLUMNS = ("event", "tag", "ticks")
DELEGATED = re.compile(r"^\W*TfLite\w*Delegate|\bDelegate/")  # a delegate as a whole, or a step inside one


def read_litert(table: Table, graph: Graph | None, backend: str) -> ExecTime:
    """Its CSV or its console log. An operation is named `[output tensors]:index`, and listed more than once."""
    model = require_model(graph, "benchmark_model's profile")
    samples: dict[int, Sample] = {}
    delegated = False
    for row in table.rows(decimals=["avgms"]):
        if samples and "Subgraph (index" in row.text:
            break
        # Commas between several outputs' names are written as tabs, which end the name early in a console log.
        name = re.fullmatch(r"\[.*\]:(\d{1,9})", "".join([row["name"], *row.surplus]), re.DOTALL)
        if DELEGATED.search(row.text):
            delegated = True
        elif name:
            us = checked_us(row.number("avgms") * 1000, f"Line {row.line}: avg_ms")
            samples.setdefault(int(name[1]), Sample(backend, int(name[1]), row["nodetype"].partition("/")[0], us))
    advice = "Run benchmark_model with --enable_op_profiling=true --use_xnnpack=false."
    if not samples:
        raise FileFormatError(f"It times none of the model's own operations. {advice}")
    times = matched_table(model, list(samples.values()), _file_type)
    if delegated:
        times.notes += (f"What ran inside a delegate cannot be told apart, and was left out. {advice}",)
    return times


def read_micro(table: Table, graph: Graph | None, backend: str, ticks_per_second: float | None) -> ExecTime:
    """`MicroProfiler::LogCsv`, for any number of runs, amid the rest of a serial log."""
    model = require_model(graph, "TFLite Micro's profile")
    if ticks_per_second is None or not ticks_per_second > 0:
        raise FileFormatError(
            "TFLite Micro counts ticks of the board's own timer. Give its ticks per second: 1000000 if a tick is 1 µs."
        )
    timed = [row for row in table.rows(wholes=["event", "ticks"]) if row["tag"] and row["ticks"]]
    rows = [row for row in timed if row.is_number("event")]
    if not rows:
        raise FileFormatError("It has no events under its header. Call LogCsv after Invoke.")
    operations = len({origin.index for operation in model.operations.values() for origin in operation.origins})
    samples = []
    for row in rows:
        us = checked_us(row.whole("ticks") * 1e6 / ticks_per_second, f"Line {row.line}: ticks")
        # A profiler that is not cleared between runs goes on counting.
        samples.append(Sample(backend, row.whole("event") % max(operations, 1), row["tag"], us))
    times = matched_table(model, samples, _file_type)
    if damaged := [row for row in timed if row.is_number("ticks") and not row.is_number("event")]:
        times.notes += (f"Lines with no event number were left out. The first is line {damaged[0].line}.",)
    return times


def _file_type(node: Node) -> str:
    return node.operation.origins[0].type if node.operation.origins else node.type
