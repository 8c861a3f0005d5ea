"""The table of operators that LiteRT's `benchmark_model` prints: as CSV, on a console, or through logcat."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from engine.common.quantities import counted, duration
from engine.errors import FileFormatError
from engine.ir import Graph
from engine.timing.formats.runs import LoggedEvent, OperatorList, align, first_difference
from engine.timing.formats.samples import Sample, another_model, checked_us, require_model, table_of
from engine.timing.table import ExecTime

BACKEND = "litert"
ADVICE = "Run benchmark_model with --enable_op_profiling=true --use_xnnpack=false, and with no other delegate."
HEADER = re.compile(r"node type.{1,80}avg.ms")
NODE_COUNT = re.compile(r"Number of nodes executed: (\d{1,9})")
# A title begins a table. Only some hold the operators of the main graph, in the order in which they ran.
TITLE = re.compile(r"Profiling Info|Primary graph|Subgraph \(index|Delegate internal|Run Order|Top by")


def _row_pattern(gap: str) -> re.Pattern[str]:
    """`type [start] first avg % cdf% memory calls name`. Versions differ only in the columns on the left."""
    number = r"-?\d{1,20}(?:\.\d{0,20})?(?:[eE][+-]?\d{1,3})?"
    share = rf"(?:{number}|-?nan) ?%"
    cells = (f"(?:{number}{gap}){{1,2}}(?P<ms>{number})", share, share, number, r"\d{1,20}", r"(?P<name>\S.*)")
    return re.compile(rf"(?<=[^\s,;|]){gap}{gap.join(cells)}")


ROWS = (_row_pattern(r"[\s|]++"), _row_pattern(r", *+"))


@dataclass(frozen=True)
class _Row:
    type: str
    index: int | None  # TensorFlow 1 does not print it
    us: float
    line: int
    inside_delegate: bool


def is_profile(text: str) -> bool:
    return bool(HEADER.search(text)) or any(_row(line, 0) for line in text.split("\n"))


def read_profile(text: str, graph: Graph | None) -> ExecTime:
    program = OperatorList(require_model(graph, "benchmark_model's profile"))
    tables = [table for table in _tables(text.split("\n")) if table]
    samples = [sample for table in tables for sample in _samples(table, program)]
    delegated = [rows for table in tables if (rows := _delegate_rows(table, program))]
    missing = {operator.index for operator in program.operators} - {sample.index for sample in samples}
    if not samples:
        problem = _delegate_note(delegated, "the model") if delegated else "It times none of the model's operations."
        raise FileFormatError(f"{problem} {ADVICE}")
    executed = max(map(int, NODE_COUNT.findall(text)), default=len(program.operators))
    if missing and not delegated and len(program.operators) - len(missing) <= executed < len(program.operators):
        raise another_model(program.graph, f"it ran {executed} operators, and the model has {len(program.operators)}")
    times = table_of(program.graph, samples)
    if delegated:
        times.notes = (f"{_delegate_note(delegated, 'the other ' + counted(len(missing), 'operation'))} {ADVICE}",)
    elif missing:
        times.notes = (f"The log lacks {counted(len(missing), 'operation')}, such as @{min(missing)}. Is it whole?",)
    return times


def _tables(lines: Sequence[str]) -> Iterator[list[_Row]]:
    """The main graph's rows, for each benchmark in the log."""
    table: list[_Row] = []
    in_main_graph, is_repeat = True, False
    for number, line in enumerate(lines, 1):
        if row := _row(line, number):
            table += [row] if in_main_graph and not is_repeat else []
        elif title := TITLE.search(line):
            is_repeat = title[0] == "Top by" and bool(table)
            if title[0] == "Run Order":
                yield table
                table = []
            elif title[0] != "Top by":
                in_main_graph = title[0] in ("Profiling Info", "Primary graph")
        elif HEADER.search(line) and table:  # some loggers drop the titles
            is_repeat = is_repeat or any(row.index is not None for row in table)
    yield table


def _row(line: str, number: int) -> _Row | None:
    cells = next(filter(None, (pattern.search(line) for pattern in ROWS)), None) if "%" in line else None
    if cells is None:
        return None
    left, name = line[: cells.start()], cells["name"].strip(' \t",;|')
    index = re.search(r":(\d{1,9})$", name)
    # The type is the last word on the left, after the logger's prefix. A kernel may add `/` and its variant.
    type = re.split(r"[\s:]", left)[-1].strip('"').partition("/")[0]
    us = checked_us(float(cells["ms"]) * 1000, f"Line {number}: the average time")
    return _Row(type, int(index[1]) if index else None, us, number, name.startswith(("Delegate/", "[Delegate]")))


def _samples(table: list[_Row], program: OperatorList) -> list[Sample]:
    rows = [row for row in table if not row.inside_delegate and program.is_operator(row.type)]
    if rows and all(row.index is None for row in rows):
        return _samples_by_order(rows, program)
    types = {operator.index: operator.type for operator in program.operators}
    # Today's profiler lists a subgraph's operators, with their own indices, right after the operator that calls it.
    callers = [operator.index for operator in program.operators if operator.nested]
    has_subgraphs = bool(callers) or "CALL_ONCE" in program.types
    samples: dict[int, Sample] = {}
    for row in rows:
        if row.index is not None and types.get(row.index) == row.type:
            if row.index not in samples or row.index > min(callers, default=-1):
                samples[row.index] = Sample(BACKEND, row.index, row.type, row.us)
        elif row.index is not None and row.type != "DELEGATE" and not (has_subgraphs and row.type in program.types):
            raise another_model(program.graph, f"the model has no {row.type} at @{row.index}")
    return list(samples.values())


def _samples_by_order(rows: list[_Row], program: OperatorList) -> list[Sample]:
    events = [LoggedEvent(row.type, row.us, row.line) for row in rows]
    alignment = align(events, program)
    if alignment.strays or len(alignment.runs) != 1:
        raise FileFormatError(
            f"It is from a benchmark_model too old to number the operators, and their order is not that of "
            f"{program.graph.name}: {first_difference(events, program)}. Check the model, or use a newer tool."
        )
    return alignment.samples(program, BACKEND, 1)


def _delegate_rows(table: list[_Row], program: OperatorList) -> list[_Row]:
    """A partition is a node with an index after the model's own. Some delegates list their kernels instead."""
    last = max((operator.index for operator in program.operators), default=-1)
    added = [row for row in table if not row.inside_delegate and row.index is not None and row.index > last]
    partitions = [row for row in added if row.type == "DELEGATE" or not program.is_operator(row.type)]
    return partitions or [row for row in table if row.inside_delegate]


def _delegate_note(tables: list[list[_Row]], what: str) -> str:
    rows, us = tables[0], median(sum(row.us for row in table) for table in tables)
    inside = rows[0].inside_delegate
    name = "A delegate" if inside else " and ".join(dict.fromkeys(row.type for row in rows))
    return (
        f"{name} ran {what} in {duration(us)}, as {counted(len(rows), 'kernel' if inside else 'partition')}. "
        "The operations inside a delegate cannot be told apart, so they have no times of their own."
    )
