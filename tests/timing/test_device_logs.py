"""Logs of LiteRT and TFLite Micro, as consoles and serial monitors show them."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import engine
from engine.backends import resolve
from engine.errors import FileFormatError
from engine.formats.tflite.records import Operator, Subgraph
from engine.plan.imports import import_summary
from engine.plan.saving import plan_text
from engine.timing import ExecTime, Source
from tests.tflite_models import constant, file_of, running_sum, tensor
from tests.timing.test_formats import planned_us

TYPES = ["TANH", "TANH", "ABS", "TANH", "NEG", "ABS"]
US = [110, 220, 330, 440, 550, 660]
RUN = list(zip(TYPES, US, strict=True))
PREFIXES = ["", "09:26:53.101 -> ", "[   12.345678] ", "I (1234) tflm: ", "\x1b[0;32m", "[app]", "\0"]
LOGCAT = ["", "03-14 09:26:53.101  4242  4242 I tflite  : ", "I/tflite  ( 4242): ", "INFO: "]
HEADER = '"Event","Tag","Ticks"'


def chain(*types):
    operators = [Operator(type, (n,), (n + 1,)) for n, type in enumerate(types)]
    tensors = [tensor((1, 8))] * (len(types) + 1)
    return engine.load(file_of(Subgraph(tensors=tensors, operators=operators, inputs=(0,), outputs=(len(types),))))


MODEL = chain(*TYPES)


def log_csv(events):
    return [HEADER, *(f"{number},{tag},{ticks}" for number, (tag, ticks) in enumerate(events))]


def log(events):
    return [f"{tag} took {ticks} ticks ({ticks // 1000} ms)." for tag, ticks in events]


def litert_table(rows, gap="\t", title="Run Order"):
    header = ["[node type]", "[first]", "[avg ms]", "[%]", "[cdf%]", "[mem KB]", "[times called]", "[Name]"]
    cells = [
        header,
        *([type, "9.000", f"{us / 1000:.3f}", "1.5%", "1.5%", "0.000", "1", name] for type, us, name in rows),
    ]
    return [f"=== {title} ===", *(gap + gap.join(row) for row in cells), ""]


def numbered(events, name="[out]"):
    return [(type, us, f"{name}:{index}") for index, (type, us) in enumerate(events)]


def load(lines, graph=MODEL, ticks_per_second=1e6, **options):
    data = "\r\n".join(lines).encode("latin-1")
    return ExecTime.load(data, graph=graph, ticks_per_second=ticks_per_second, **options)


def timed(lines, graph=MODEL):
    times = load(lines, graph)
    return planned_us(graph, times, times.backends[0])


@pytest.mark.parametrize("seed", range(40))
def test_a_serial_log_gives_each_operation_its_median_whatever_surrounds_it(seed):
    chance = random.Random(seed)
    printed, prefix = chance.choice([log, log_csv]), chance.choice(PREFIXES)
    lines = printed(RUN)[-chance.randrange(1, 6) :] * chance.randrange(2)  # the monitor was opened during a run
    for slowdown in chance.sample([7, 1, 1], 3):
        lines += printed([("invoke", 99999)] * chance.randrange(2) + [(tag, us * slowdown) for tag, us in RUN])
    lines += printed(RUN)[: chance.randrange(6)]  # and closed during another
    lines = [prefix + line for line in lines]
    for _ in range(3):
        lines.insert(chance.randrange(len(lines)), chance.choice(["", "wifi: connected", "label: 3, score: 0.91"]))
    assert timed([chance.randbytes(60).decode("latin-1"), *lines]) == US


@pytest.mark.parametrize("printed", [log, log_csv])
@pytest.mark.parametrize("position", range(len(RUN)))
@pytest.mark.parametrize("offset", [2, -1])
def test_a_damaged_line_costs_only_its_own_time(printed, position, offset):
    lines = printed(RUN)
    row = position - len(RUN)
    at = lines[row].index(TYPES[position] if offset > 0 else str(US[position])) + abs(offset)
    lines[row] = lines[row][:at] + "\xfe" + lines[row][at + 1 :]
    times = load(lines)
    assert sorted(record.us for record in times) == US[:position] + US[position + 1 :]
    assert "Damaged or missing lines" in times.notes[0]


def test_a_lost_line_never_shifts_the_times_after_it():
    assert sorted(record.us for record in load(log_csv(RUN)[:1] + log_csv(RUN)[2:])) == US[1:]
    assert timed(log([(tag, 9) for tag in TYPES[:2] + TYPES[3:]] + RUN)) == US


def test_a_profiler_that_is_not_cleared_counts_each_run_once():
    cold = [(tag, 9 * us) for tag, us in RUN]
    assert timed(log_csv(cold) + log_csv(cold + RUN) + log_csv(cold + RUN + RUN)) == US


@pytest.mark.parametrize("printed", [log, log_csv])
def test_the_initialiser_of_a_streaming_model_is_left_out(printed):
    graph = engine.load(running_sum())
    main = [("VAR_HANDLE", 2), ("READ_VARIABLE", 30), ("ADD", 40), ("ASSIGN_VARIABLE", 50), ("READ_VARIABLE", 60)]
    first = [("CALL_ONCE", 900), ("VAR_HANDLE", 7), ("ASSIGN_VARIABLE", 800), *main]
    for events in (first, [("CALL_ONCE", 1), *main], [*first, ("CALL_ONCE", 1), *main]):
        assert timed(printed(events), graph) == [30, 40, 50, 60]


@pytest.fixture(scope="module")
def branching():
    """ABS, then an IF whose branches are ABS too, then ABS."""
    x, options = tensor((1, 8)), {"then_subgraph_index": 1, "else_subgraph_index": 1}
    operators = [Operator("ABS", (0,), (2,)), Operator("IF", (1, 2), (3,), options), Operator("ABS", (3,), (4,))]
    main = Subgraph(tensors=[x, tensor((1,), np.bool_), x, x, x], operators=operators, inputs=(0, 1), outputs=(4,))
    inner = [Operator("ABS", (n,), (n + 1,)) for n in range(3)]
    return engine.load(file_of(main, Subgraph(tensors=[x] * 4, operators=inner, inputs=(0,), outputs=(3,))))


def test_the_operators_of_a_subgraph_count_only_in_their_caller(branching):
    before, inner, after = [("ABS", 10), ("IF", 500)], [("ABS", 77)] * 3, [("ABS", 30)]
    assert timed(log((before + inner + after) * 2), branching) == [10, 500, 30]
    main, nested = numbered(before + after, "[Builtin]"), numbered(inner, "[Builtin]")
    assert timed(litert_table(main[:2] + nested + main[2:]), branching) == [10, 500, 30]
    classic = [*litert_table(main), "Subgraph (index: 1, name: then) profile:", *litert_table(nested)]
    assert timed(classic, branching) == [10, 500, 30]


@pytest.mark.parametrize("printed", [log, log_csv, lambda run: litert_table(numbered(run))])
@pytest.mark.parametrize("types", [TYPES[::-1], ["EXP", *TYPES], [*TYPES[:3], "SIN", *TYPES[4:]], ["NEG", *TYPES]])
def test_another_models_log_is_refused(printed, types):
    with pytest.raises(FileFormatError, match=r"not a profile of .* another model's"):
        load(printed([(type, 5) for type in types]))


def test_the_log_of_a_longer_or_shorter_model_of_one_type_is_refused():
    three, ten = ["TANH"] * 3, ["TANH"] * 10
    for logged, opened in ((three, ten), (ten, three)):
        events = [(type, 5) for type in logged]
        table = [*litert_table(numbered(events)), f"Number of nodes executed: {len(logged)}"]
        for lines in (log(events), log_csv(events), table):
            with pytest.raises(FileFormatError, match="not a profile of"):
                load(lines, chain(*opened))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (log_csv([(tag, 0) for tag in TYPES]), "the board has no timer"),
        (['"Unique Tag","Total ticks across all events with that tag."', "TANH, 770"], "Call LogCsv"),
        (log_csv([("invoke", 5)]), "Pass the MicroProfiler to the MicroInterpreter"),
        (litert_table([("TfLiteGpuDelegateV2", 8700, "[out]:6")]), "TfLiteGpuDelegateV2 ran the model in 8.7 ms"),
        (litert_table([("ABS", 5, "[out]")]), "too old to number the operators"),
    ],
)
def test_a_log_with_no_times_says_what_to_change(lines, message):
    with pytest.raises(FileFormatError, match=message):
        load(lines)


def test_a_rate_that_contradicts_the_logs_milliseconds_is_pointed_out():
    lines = log([(tag, 100 * us) for tag, us in RUN])
    assert load(lines).notes == ()
    assert "66,000 ticks are 66 ms" in load(lines, ticks_per_second=64e6).notes[0]


@pytest.mark.parametrize("prefix", LOGCAT)
@pytest.mark.parametrize(("gap", "name"), [("\t", "[a;b, c 1]:{}"), ("   ", "[Builtin]:{}"), ("\t ", "[layer{}]")])
def test_benchmark_models_table_is_read_from_any_console(prefix, gap, name):
    rows = [(type, us, name.format(index)) for index, (type, us) in enumerate(RUN)]
    lines = [
        *litert_table([("AllocateTensors", 300, "AllocateTensors/0")], gap),
        *litert_table(rows, gap),
        *litert_table(rows[::-1][:3], gap, "Top by Computation Time"),
    ]
    assert timed([prefix + line for line in lines]) == US
    assert timed([line for line in lines if "===" not in line][:-5]) == US


def test_a_delegates_time_is_reported_and_its_kernels_are_not_counted_twice():
    rows = [("TfLiteXNNPackDelegate", 2000, "[a]:6"), ("NEG", 550, "[b]:4"), ("TfLiteXNNPackDelegate", 100, "[c]:7")]
    inner = litert_table([("DelegateOpInvoke", 1900, "Delegate/Tanh (NC):0")])
    times = load([*litert_table(rows), "Delegate internal: ", *inner])
    assert [record.us for record in times] == [550]
    assert "TfLiteXNNPackDelegate ran the other 5 operations in 2.1 ms, as 2 partitions" in times.notes[0]


def real_litert_log(graph, kernels, folder):
    """The log, and the microseconds in each row of its first table that is not of a delegate."""
    pytest.importorskip("ai_edge_litert")
    (folder / "model.tflite").write_bytes(graph.file)
    command = [sys.executable, Path(__file__).with_name("litert_profiler.py"), folder / "model.tflite", kernels]
    lines = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).splitlines()
    run_order = lines[: next(number for number, line in enumerate(lines) if "Top by" in line)]
    return lines, [float(line.split()[3]) * 1000 for line in run_order if "[Builtin]" in line]


def test_litert_itself_prints_a_table_that_is_read(branching, tmp_path):
    graph = engine.example("keypoints_int8")
    lines, us = real_litert_log(graph, "builtin", tmp_path)
    assert timed(lines, graph) == pytest.approx(us)

    lines, us = real_litert_log(graph, "delegate", tmp_path)
    times = load(lines, graph)
    assert sorted(record.us for record in times) == pytest.approx(sorted(us))
    assert times.notes[0].startswith(f"A delegate ran the other {len(graph.operations) - len(us)} operations in ")

    lines, (before, condition, *inner, after) = real_litert_log(branching, "builtin", tmp_path)
    assert len(inner) == 3
    assert timed(lines, branching) == pytest.approx([before, condition, after])


def test_the_log_of_a_board_with_an_npu_times_what_stayed_on_its_cpu():
    times = load(log_csv([("ethos-u", 4000), ("ABS", 30), ("ethos-u", 2000), ("NEG", 70), ("ABS", 50)]))
    assert sorted((record.operation, record.us) for record in times) == [("Abs", 40), ("Abs", 40), ("Neg", 70)]
    assert "an ethos-u operator took 3 ms on average" in times.notes[0]


def test_a_descriptions_rules_say_what_runs_and_the_log_says_how_long():
    chip = resolve("gpu").replace(name="board", memory="host", operations=["Tanh", "Neg"])
    plan = engine.compile(MODEL, [chip], load(log(RUN), backend="board"), policy="debug")
    for each in (plan, engine.open_plan(plan_text(plan).encode(), MODEL)):
        on_chip = [each.timeline[index] for index, backend in each.lowered.backends.items() if backend.name == "board"]
        assert [(span.us, span.source) for span in on_chip] == [(us, Source.IMPORTED) for us in (110, 220, 440, 550)]
    assert "are used for board, and cover 4 of 6 operations" in import_summary(plan)[0]
    assert "with board as the name of the device" in import_summary(engine.compile(MODEL, [chip], load(log(RUN))))[1]


def test_a_table_that_says_gemm_times_every_fully_connected_layer():
    tensors = [tensor((1, 2, 4)), constant(np.ones((3, 8)), np.float32), tensor((1, 3))]
    layer = Subgraph(tensors=tensors, operators=[Operator("FULLY_CONNECTED", (0, 1), (2,))], inputs=(0,), outputs=(2,))
    assert timed(["backend,operation,size,us", "cpu,Gemm,140,12"], engine.load(file_of(layer))) == [12]


def test_a_spreadsheet_may_have_moved_the_columns_and_reformatted_the_numbers():
    micro = ["Ticks;Note;Tag;Event", *(f"{us},00;ok;{tag};{n}" for n, (tag, us) in enumerate(RUN))]
    litert = ['"name","avg_ms","node type"', *(f'"{name}","{us / 1000}","{type}"' for type, us, name in numbered(RUN))]
    assert timed(micro) == timed(litert) == US


@pytest.mark.parametrize("line", ["{0} took {1} us", "I (12) app: {0} took {1}µs.", "{0} took {2} ms"])
def test_a_log_in_units_of_time_needs_no_rate(tmp_path, line):
    lines = ["board ready", *(line.format(tag, us, us / 1000) for tag, us in RUN), "run ms: 2.3"]
    (tmp_path / "serial.log").write_text("\n".join(lines), encoding="utf-8")
    times = ExecTime.load(tmp_path / "serial.log", graph=MODEL)
    assert planned_us(MODEL, times, times.backends[0]) == timed(log(RUN))
