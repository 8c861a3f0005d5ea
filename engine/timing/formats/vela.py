"""The per-layer CSV that Vela writes with `--verbose-performance`. It gives estimated cycles, by output tensor."""

from collections import Counter, defaultdict
from pathlib import Path

from engine.common.files import read_file
from engine.common.tables import Table, TableLine, find_table
from engine.common.text import decode_text
from engine.errors import FileFormatError
from engine.ir import Graph, Operation
from engine.ops import traits_of
from engine.timing.formats.samples import Sample, another_model, checked_us, require_model, table_of
from engine.timing.names import ETHOS_U_BACKEND
from engine.timing.table import ExecTime

COLUMNS = ("nngoperator", "opcycles", "name")
FILE_TYPES = {"sigmoid": "logistic", "avgpool": "averagepool"}  # elsewhere, one name begins with the other
MOST_FUSED = 3  # a layer has the name of the last operator that was fused into it
ESTIMATES = f"The times of {ETHOS_U_BACKEND} are Vela's estimates for the NPU. Its table has none for the CPU."


def read_layers(table: Table, graph: Graph | None, clock_hz: float | None, path: Path | None) -> ExecTime:
    """Without `clock_hz`, the clock comes from the summary that Vela wrote beside the file at `path`."""
    model = require_model(graph, "Vela's per-layer table")
    table.require(*COLUMNS)
    rows = [row for row in table.rows(wholes=["opcycles"]) if row["nngoperator"] or row["name"]]  # without totals
    cycles, on_cpu = _cycles(rows, model)
    clock_hz = clock_hz or (_summary_clock(path, sum(cycles.values())) if path else None)
    if clock_hz is None or not clock_hz > 0:
        raise FileFormatError(
            "Vela counts cycles of the NPU. Give its clock as the ticks per second, such as 500000000, "
            "or keep Vela's summary CSV beside this file."
        )
    samples = [
        Sample(ETHOS_U_BACKEND, index, operation.type, checked_us(cycles[index] * 1e6 / clock_hz, "Op Cycles"))
        for index, operation in model.operations.items()
        if index not in on_cpu
    ]
    if not cycles:
        raise FileFormatError("Vela left every operation on the CPU, so it times none. Quantise the model to int8.")
    times = table_of(model, samples)
    times.notes = (ESTIMATES,)
    return times


def _cycles(rows: list[TableLine], model: Graph) -> tuple[Counter[int], set[int]]:
    """The cycles of each operation on the NPU, and the operations on the CPU.

    Where Vela makes several layers of one operator, only the last is sure to have the name of its output.
    """
    writers: dict[str, list[Operation]] = defaultdict(list)
    for tensor, index in model.defs.items():
        writers[model.operands[tensor].name].append(model.operations[index])
    cycles: Counter[int] = Counter()
    on_cpu: set[int] = set()
    waiting = owner = 0
    for row in rows:
        if (count := row.whole("opcycles")) < 0:
            raise row.mistake("opcycles", "zero or more")
        waiting += count
        if named := writers.get(",".join([row["name"], *row.surplus])):  # Vela does not quote names
            writer = next((each for each in named if each.index not in cycles and each.index not in on_cpu), named[-1])
            if row["nngoperator"] == "Passthrough" or row["target"] == "CPU":
                on_cpu.add(writer.index)
                continue
            owner = _of_type(model, writer, row["originaloperator"] or row["tfliteoperator"])
            cycles[owner] += waiting
            waiting = 0
    if waiting:
        cycles[owner] += waiting
    working = {index for index, operation in model.operations.items() if not traits_of(operation.type).moves_data}
    if 2 * len(working & {*cycles, *on_cpu}) < len(working):
        raise another_model(model, "it names the outputs of fewer than half of the model's operations")
    return cycles, on_cpu


def _of_type(model: Graph, writer: Operation, type: str) -> int:
    """The writer, or the operation of that type just before it."""
    wanted, operation = FILE_TYPES.get(plain := type.replace("_", "").lower(), plain), writer
    for _ in range(MOST_FUSED):
        own = operation.origins[0].type.replace("_", "").lower() if operation.origins else operation.type
        if own.startswith(wanted) or wanted.startswith(own):
            return operation.index
        if not (earlier := model.predecessors[operation.index]):
            break
        operation = model.operations[earlier[0]]
    return writer.index


def _summary_clock(path: Path, cycles: int) -> float | None:
    """A folder may hold a summary for each system configuration. The one with the same total belongs to this table."""
    prefix = path.name.removesuffix("per-layer.csv") + "summary_"
    for summary in sorted(each for each in path.parent.iterdir() if each.name.startswith(prefix)):
        if table := find_table(decode_text(read_file(summary)), "coreclock", "cyclestotal"):
            for row in table.rows(decimals=["coreclock", "cyclestotal"]):
                if row.number("cyclestotal") == cycles:
                    return row.number("coreclock")
    return None
