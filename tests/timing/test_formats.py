import csv
import io
import json
import random

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import engine
from engine.errors import FileFormatError
from engine.timing import NOT_IMPLEMENTED, ExecTime, Record, Source, imported_backends
from engine.timing.keys import timing_key
from tests.timing.graphs import as_unit, convolution

ONERT = {
    "cpu": {
        "Conv2D": {"0": [[4096, 35], [65536, 410]], "1": [[1024, 12]]},
        "ReduceSUM": {"0": [[64, 0]]},
        "acl_cl": {"0": [[8192, 90]]},
    },
    "acl_cl": {"Tanh": {"0": [[2048, 2147483647]]}},
}
CSV_VERSION_1 = """backend,operation,quantized,size,us,source,spread_us,samples,switch_us,signature,version
npu,Conv,True,4096,12.5,measured,0.5,9,0.0,"Conv(a, b)",1
npu,Tanh,False,0,not implemented,imported,0.0,1,0.0,,1
"""
BY_HAND = "backend,operation,size,us\nnpu,Conv,4096,12.5\nnpu,Conv,1048576,1200\n"


def load(text, **options):
    return ExecTime.load(text.encode(), **options)


def file_types(graph):
    return [node.operation.origins[0].type for node in graph.nodes()]


def planned_us(graph, times, backend):
    """What a plan that has only this backend predicts for each of the file's operations."""
    plan = engine.compile(graph, [backend], times, scheduler=backend, policy="debug")
    assert {span.source for span in plan.timeline.values()} == {Source.IMPORTED}
    return [plan.timeline[index].us for index in sorted(plan.timeline)]


@pytest.fixture(scope="module")
def mobilenet():
    return engine.example("mobilenet_int8")


def test_onerts_table_is_read_and_written_without_loss():
    times = load(json.dumps(ONERT) + " ")
    assert times.lookup("cpu", "Conv2D", 1024, quantized=True).us == 12
    assert times.lookup_permute("cpu", "acl_cl", 4096).us == 90
    assert times.lookup("acl_cl", "Tanh", 5) is NOT_IMPLEMENTED
    assert json.loads(times.to_text("onert")) == ONERT
    assert json.loads(load(times.to_text("csv")).to_text("onert")) == ONERT


def test_our_measurements_go_out_under_onerts_names_and_sizes():
    units = [as_unit(convolution(relu=True)), as_unit(convolution(group=8))]
    times = ExecTime(timing_key(unit).record("numpy", [12.6], Source.MEASURED) for unit in units)
    times.record_permute("numpy", "opencl", 100, 3)
    times.record_not_implemented("opencl", "Sigmoid")
    images = 2 * 8 * 16 * 16
    assert json.loads(times.to_text("onert")) == {
        "cpu": {
            "Conv2D": {"0": [[4 * (images + 8 * 8 * 9 + 8), 13]]},
            "DepthwiseConv2D": {"0": [[4 * (images + 8 * 9 + 8), 13]]},
            "acl_cl": {"0": [[200, 3]]},
        },
        "acl_cl": {"Logistic": {"0": [[0, 2147483647]]}},
    }


def test_a_real_table_of_onerts_has_the_sizes_that_we_work_out(shared_data):
    folder = shared_data / "onert"
    graph, times = engine.load(folder / "model.tflite"), ExecTime.load(folder / "exec_time.json")
    assert planned_us(graph, times, "cpu") == [115, 46, 3, 0, 4, 1, 1]
    assert sorted(
        timing_key(unit).size for unit in engine.compile(graph, ["numpy"], policy="debug").lowered.units.values()
    ) == (sorted(record.size for record in times))
    assert json.loads(times.to_text("onert")) == json.loads((folder / "exec_time.json").read_text())


def test_a_real_trace_of_onerts(shared_data):
    graph = engine.load(shared_data / "onert" / "model.tflite")
    times = ExecTime.load(shared_data / "onert" / "trace.chrome.json", graph=graph)
    assert times.lookup("ruy", "Conv", 12160).us == 409
    assert times.lookup("ruy", "Conv", 18720).us == 9181
    assert times.lookup("cpu", "Softmax", 80).us == 16
    assert len(times) == 7


def onert_trace(*runs):
    events, now = [], 1000
    for name, us in runs:
        for phase, at in (("B", now), ("E", now + us)):
            events.append({"name": name, "pid": "0", "tid": "$0 sess, $0 subg, acl_cl", "ph": phase, "ts": str(at)})
        now += us + 5
    return json.dumps({"traceEvents": [*events, {}]})


def test_a_trace_of_several_runs_gives_medians():
    trace = onert_trace(("@0 Conv2D", 900), ("@7 Permute", 5), ("@0 Conv2D", 30), ("@0 Conv2D", 32))
    (record,) = load(trace, graph=convolution())
    assert (record.backend, record.operation, record.us, record.samples) == ("acl_cl", "Conv", 32, 3)


@pytest.mark.parametrize(
    ("graph", "message"), [(None, "together with the model"), (convolution(), "has no MaxPool2D at @0")]
)
def test_a_trace_needs_its_own_model(graph, message):
    with pytest.raises(FileFormatError, match=message):
        load(onert_trace(("@0 MaxPool2D", 9)), graph=graph)


@pytest.fixture(scope="module")
def onnxruntime_profile(tmp_path_factory):
    shapes = {"dense": (8, 3, 3, 3), "depthwise": (8, 1, 3, 3), "matrix": (128, 10)}
    weights = [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "dense"], ["a"], "first"),
        helper.make_node("Conv", ["a", "depthwise"], ["b"], "second", group=8),
        helper.make_node("Flatten", ["b"], ["c"], "flatten"),
        helper.make_node("MatMul", ["c", "matrix"], ["y"], "classify"),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in (("x", (1, 3, 8, 8)), ("y", (1, 10))))
    model = helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], weights), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path_factory.mktemp("profile") / "onnxruntime")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for _ in range(5):
        session.run(None, {"x": np.zeros((1, 3, 8, 8), np.float32)})
    return engine.load(model), session.end_profiling()


@pytest.mark.parametrize("with_model", [True, False])
def test_a_real_profile_of_onnxruntimes(onnxruntime_profile, with_model):
    graph, path = onnxruntime_profile
    with open(path) as file:
        events = json.load(file)
    names = [node.operation.name for node in graph.nodes()]
    medians = [np.median([e["dur"] for e in events if e["name"] == f"{name}_kernel_time"]) for name in names]
    times = ExecTime.load(path, graph=graph if with_model else None)
    assert planned_us(graph, times, "onnxruntime") == medians
    assert times.series("onnxruntime", "MatMul").sizes == (4 * (128 + 128 * 10 + 10),)
    assert times.series("onnxruntime", "DepthwiseConv").sizes == (4 * (8 * 36 + 8 * 9 + 8 * 16),)


def benchmark_model_output(rows, console=False):
    """As LiteRT prints it: start-up first, then each operation in run order, and the slowest again."""

    def section(title, rows):
        if console:
            header = "\t   [node type]\t  [first]\t [avg ms]\t     [%]\t  [cdf%]\t  [mem KB]\t[times called]\t[Name]"
            lines = [f"\t{t:>24}\t    9.000\t{ms:9.3f}\t 1.0%\t 1.0%\t  0.000\t  1\t{name}" for t, ms, name in rows]
        else:
            header = "node type, first, avg_ms, %, cdf%, mem KB, times called, name"
            lines = [f"{type}, 9, {ms}, 1.5%, 1.5%, 0, 1, {name}" for type, ms, name in rows]
        return [f"{'=' * 30} {title} {'=' * 30}", header, *lines, ""]

    return "\n".join(
        [
            "Profiling Info for Benchmark Initialization:",
            *section("Run Order", [("AllocateTensors", 0.3, "AllocateTensors/0")]),
            "Operator-wise Profiling Info for Regular Benchmark Runs:",
            *section("Run Order", rows),
            *section("Top by Computation Time", rows[::-1][:3]),
            "node type, count, avg_ms, avg %, cdf %, mem KB, times called",
            "CONV_2D, 9, 55.5, 90%, 90%, 0, 9",
            "Timings (microseconds): count=50 first=1 curr=1 min=1 max=1 avg=1 std=0",
        ]
    )


def by_type(graph):
    """Operations of one signature share a record, so give all of a type one time."""
    types = file_types(graph)
    return [125 * (1 + types.index(type)) for type in types]


@pytest.mark.parametrize("console", [False, True])
def test_benchmark_models_output(mobilenet, console):
    expected = by_type(mobilenet)
    rows = [(type, expected[i] / 1000, f"[a/b;c\t d]:{i}") for i, type in enumerate(file_types(mobilenet))]
    times = load(benchmark_model_output(rows, console), graph=mobilenet)
    assert planned_us(mobilenet, times, "litert") == expected
    assert times.notes == ()


def test_what_a_delegate_ran_is_reported(mobilenet):
    rows = [("Convolution (NHWC, QC8) IGEMM", 0.2, "Delegate/Convolution (NHWC\t QC8) IGEMM:0")]
    with pytest.raises(FileFormatError, match="--use_xnnpack=false"):
        load(benchmark_model_output(rows), graph=mobilenet)
    times = load(benchmark_model_output([*rows, (file_types(mobilenet)[1], 0.1, "[t]:1")]), graph=mobilenet)
    assert len(times) == 1
    assert "inside a delegate" in times.notes[0]


@pytest.mark.parametrize("cleared", [True, False])
def test_tflite_micros_log(mobilenet, cleared):
    types, expected = file_types(mobilenet), by_type(mobilenet)
    lines = ["[0.013] booting"]
    for run, slowdown in enumerate((5, 1, 1)):
        first = 0 if cleared else run * len(types)
        lines += [
            '"Event","Tag","Ticks"',
            *(f"{first + i},{t},{8 * slowdown * expected[i]}" for i, t in enumerate(types)),
        ]
        lines += ["\x1b[0;32mInference done, label: cat\x1b[0m"]
    log = "\r\n".join(lines)
    times = load(log, graph=mobilenet, backend="board", ticks_per_second=8e6)
    assert planned_us(mobilenet, times, "tflite-micro@board") == expected
    with pytest.raises(FileFormatError, match="ticks per second"):
        load(log, graph=mobilenet)


def test_csv_version_1_is_read_and_a_newer_one_refused():
    assert list(load(CSV_VERSION_1)) == [
        Record("npu", "Conv", 4096, 12.5, True, Source.IMPORTED, "Conv(a, b)", 0.5, 9),
        Record("npu", "Tanh", 0, None),
    ]
    with pytest.raises(FileFormatError, match=r"version 2.*Upgrade"):
        load(CSV_VERSION_1.replace(",1\n", ",2\n"))


@pytest.mark.parametrize(
    "data",
    [
        BY_HAND.encode("utf-16"),
        f"# from the data sheet\n{BY_HAND}#npu,Conv,8192,99\n".encode(),
        BY_HAND.replace("\n", "\r\n").encode("utf-8-sig"),
        b"Our NPU\n\nBackend;Operation;Size;Time (\xb5s)\nnpu;Conv;4.096;12,5\n;;;\nnpu;Conv;1.048.576;1.200\n",
        b'us\tsize\tbackend\toperation\tremark\n12.5\t4096.0\t npu \tConv\tquick\n"1,200.0"\t1 048 576\tnpu\tConv\n',
    ],
)
def test_a_csv_is_read_however_it_was_saved(data):
    assert [(record.size, record.us) for record in ExecTime.load(data)] == [(4096, 12.5), (1048576, 1200)]


def test_no_exported_cell_is_a_formula():
    times = ExecTime([Record("=cmd()", "+SUM(A1)", 1, 1, signature="@x"), Record("-1", "'quoted", 1, 1)])
    cells = [cell for row in csv.reader(io.StringIO(times.to_text("csv"))) for cell in row]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    assert list(load(times.to_text("csv"))) == list(times)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither JSON nor a CSV"),
        (BY_HAND.replace("12.5", "fast"), "Line 2: us must be a number, not 'fast'"),
        (BY_HAND.replace("1200", '"1,200"'), "Line 3: us is 1,200, which may be a fraction or thousands"),
        (BY_HAND.replace("12.5", "12,5"), "Line 2: it has 5 values for 4 columns"),
        (BY_HAND.replace("12.5", "-1"), "Line 2: us must be a number from 0"),
        (BY_HAND.replace("1048576", "4096"), "Line 3: it gives another time for what line 2 has"),
        (BY_HAND.replace("npu", "NPU", 1), "Line 3: backend must be spelt 'NPU', as on line 2"),
        (BY_HAND.replace(",us", ",ms"), "Line 1: the column 'us' is missing"),
        ('{"cpu": {"Add": {"0": [[1, 2],]}}}', "Line 1, column 31 is not JSON"),
        ('{"cpu": {"Add": {"0": [[1, -2]]}}}', r"cpu.Add.0\[0\]: us must be a number"),
        ('{"cpu": {"Add": {"0": [1, 2]}}}', r"cpu.Add.0\[0\] must be a pair"),
        ('{"cpu": {"Add": [[1, 2]]}}', "cpu.Add must be a table of keys"),
        ('{"cpu": {"Add": {"int8": []}}}', 'cpu.Add.int8 must be "0"'),
        ('{"cpu": {}, "cpu": {}}', "'cpu' is given twice"),
        ("[{}]", "no kernel times"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_mistakes_name_their_line_or_key(text, message):
    with pytest.raises(FileFormatError, match=message):
        load(text)


def test_saving_goes_by_the_name_and_loading_by_the_content(tmp_path):
    times = load(BY_HAND.replace("12.5", "12"))
    for name, start in (("t.CSV", '"backend",'), ("exec_time.json", '{"npu"'), ("t.json", '{\n "format"')):
        times.save(tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)
        assert list(imported_backends(ExecTime.load((tmp_path / name).rename(tmp_path / "x.txt")))) == ["npu"]
    with pytest.raises(FileFormatError, match="cannot be written"):
        times.save(tmp_path / "absent" / "t.csv")


def test_damaged_files_raise_only_our_error():
    graph, chance = convolution(), random.Random(0)
    event = {"cat": "Node", "name": "c_kernel_time", "dur": 5, "args": {"op_name": "Conv", "provider": "CPU"}}
    event["args"] |= {"activation_size": "1", "parameter_size": "2", "output_size": "3"}
    event["args"] |= {"input_type_shape": [{"float": [1, 8]}, {"float": [8, 1]}], "output_type_shape": []}
    samples = [
        *(json.dumps(ONERT), json.dumps([event]), CSV_VERSION_1, load(CSV_VERSION_1).to_text()),
        *(
            onert_trace(("@0 Conv2D", 9)),
            "Event,Tag,Ticks\n0,Conv,55\n",
            benchmark_model_output([("Conv", 1, "[y]:0")]),
        ),
    ]
    pieces = [*'0-,"[]{}.\n\0', "", "null", "1e999", "NaN", "9" * 30, "[]", "{}"]
    refused = 0
    for text in samples * 150:
        at = chance.randrange(len(text))
        try:
            load(text[:at] + chance.choice(pieces) + text[at + chance.randrange(4) :], graph=graph, ticks_per_second=1)
        except FileFormatError:
            refused += 1
    assert 0 < refused < 150 * len(samples)


def test_a_micro_log_may_have_been_through_a_spreadsheet_and_a_damaged_line_is_reported():
    times = load("Event,Tag,Ticks\n0.0,Conv,55\n?,Conv,9\n", graph=convolution(), ticks_per_second=1e6)
    assert [record.us for record in times] == [55]
    assert "line 3" in times.notes[0]


def test_a_record_in_our_json_may_carry_a_remark():
    data = load(BY_HAND).to_dict()
    data["records"][0]["remark"] = "from the data sheet"
    assert list(load(json.dumps(data))) == list(load(BY_HAND))
