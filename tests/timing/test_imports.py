"""What an imported table does to a plan, through Python, the command line and the app's workspace."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import engine
from engine.backends import resolve
from engine.backends.choose import with_host_backends
from engine.cli import main
from engine.common.text import parse_size
from engine.errors import FileFormatError, OptionError
from engine.examples import EXAMPLES
from engine.frontend.text import to_text
from engine.plan.imports import import_summary, times_any_operation
from engine.plan.saving import plan_text
from engine.timing import NEVER_MEASURED, NOT_IMPLEMENTED, ExecTime, Source, stored_times
from engine.timing.keys import timing_key
from engine.timing.store import store_times
from engine.workbench.controls import first_setup, import_times
from engine.workbench.history import History
from engine.workbench.sources import ModelSource
from engine.workbench.workspace import Workspace
from tests.backends.numpy.oracle import single
from tests.timing.graphs import convolution, elementwise
from tests.timing.test_formats import benchmark_model_output, file_types, planned_us

pytestmark = pytest.mark.usefixtures("empty_home")


def table(*rows, header="backend,operation,size,us", **options):
    return ExecTime.load("\n".join([header, *rows]).encode(), **options)


def measured(graph, us):
    """What the profiler would give, if every unit took `us`."""
    lowered = engine.compile(graph, ["numpy"]).lowered
    keys = {lowered.backends[index].name: timing_key(unit) for index, unit in lowered.units.items()}
    return ExecTime(replace(key.record(name, [us], Source.MEASURED), device="Pi 5") for name, key in keys.items())


def spans(plan):
    return [(plan.timeline[index].us, plan.timeline[index].source) for index in plan.lowered.units]


@pytest.fixture
def glassrun(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))

    def call(line):
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
        return capsys.readouterr()

    return call


@pytest.mark.parametrize("format", ["csv", "json"])
def test_our_own_export_comes_back_imported_and_gives_way_to_measurements(format):
    graph = convolution(relu=True)
    theirs = ExecTime.load(measured(graph, 900).to_text(format).encode())
    assert [(record.source, record.device) for record in theirs] == [(Source.IMPORTED, "Pi 5")]
    plan = engine.compile(graph, ["numpy"], theirs)
    assert spans(plan) == [(900, Source.IMPORTED)]
    assert import_summary(plan) == ["The imported times of numpy (Pi 5) cover 2 of 2 operations."]

    for both in (measured(graph, 5).merged(theirs), theirs.merged(measured(graph, 5))):
        plan = engine.compile(graph, ["numpy"], both)
        assert spans(plan) == spans(engine.open_plan(plan_text(plan).encode(), graph)) == [(5, Source.MEASURED)]
        assert "cover 0 of 2 operations. Not covered: 1 Conv, 1 Relu (this machine's" in import_summary(plan, theirs)[0]
    assert "own measurements of numpy were kept" in measured(graph, 5).merged(theirs).notes[0]


def test_an_imported_not_implemented_does_not_erase_measurements():
    graph = elementwise("Tanh")
    both = measured(graph, 5).merged(table("numpy,Tanh,,not implemented"))
    assert spans(engine.compile(graph, ["numpy"], both)) == [(5, Source.MEASURED)]


def test_a_named_device_gets_backends_of_its_own():
    graph = convolution(relu=True)
    theirs = ExecTime.load(measured(graph, 900).to_text().encode(), backend="my pi")
    plan = engine.compile(graph, times=measured(graph, 5).merged(theirs))
    assert [backend.name for backend in plan.lowered.backends.values()] == ["numpy@my_pi"]
    assert spans(plan) == [(900, Source.IMPORTED)]


def test_a_named_device_keeps_its_permutes():
    times = table("npu,Tanh,2048,1", "cpu,Permute to npu,2048,20", "npu,Permute to cpu,2048,300", backend="phone")
    assert engine.compile(elementwise("Tanh"), times=times).predicted_us == 321


def test_a_corrected_table_replaces_not_implemented():
    times = table("npu,Tanh,,not implemented", "npu,Elu,,not implemented").merged(table("npu,Tanh,8,3"))
    assert times.lookup("npu", "Tanh", 8).us == 3
    assert times.lookup("npu", "Elu", 8) is NOT_IMPLEMENTED


@pytest.mark.parametrize("order", [1, -1])
def test_one_table_may_not_give_both_a_time_and_not_implemented(order):
    with pytest.raises(FileFormatError, match="Line 3: it and line 2 give both a time and"):
        table(*["npu,Tanh,,not implemented", "npu,Tanh,8,3"][::order])


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_table_without_the_quantized_column_times_an_int8_model(format):
    graph, times = engine.example("mobilenet_int8"), table("npu,Conv,4096000,12", "npu,Softmax,,not implemented")
    for each in (times, ExecTime.load(times.to_text(format).encode())):
        assert (12, Source.EXTRAPOLATED) in spans(engine.compile(graph, times=each, scheduler="npu"))
        assert each.lookup("npu", "Softmax", 8, quantized=True) is NOT_IMPLEMENTED
    floats = table("npu,Conv,4096,12,false", header="backend,operation,size,us,quantized")
    assert floats.lookup("npu", "Conv", 4096, quantized=True) is NEVER_MEASURED


def test_a_described_chip_takes_imported_times_and_describes_the_rest():
    graph, chip = elementwise("Softmax", "Transpose"), resolve("gpu").replace(name="chip")
    plan = engine.compile(graph, [chip], table("chip,Softmax,2048,77"))
    assert spans(plan)[0] == (77, Source.IMPORTED)
    assert spans(plan)[1][1] is Source.DESCRIBED
    assert spans(engine.open_plan(plan_text(plan).encode(), graph)) == spans(plan)


def test_in_the_app_a_real_npu_replaces_the_fictional_one_and_follows_corrections():
    space = Workspace(History(first_setup(ModelSource(example="diamond"))))

    def on_npu():
        space.settle(wait=60)
        return {time.us for times in space.plan.candidates.times.values() if (time := times.get("npu"))}

    space.choose_backends(["numpy", "npu"])
    assert on_npu() == set()  # the fictional one has no floats
    import_times(space, table("npu,Tanh,,not implemented", "npu,Mul,80000,3"))
    assert 3 in on_npu()
    import_times(space, table("npu,Tanh,80000,70"))
    assert 70 in on_npu()
    space.choose_backends(["npu"])
    assert 70 in on_npu()


def test_every_layer_keeps_its_own_time_from_a_profile():
    graph = engine.example("mobilenet_int8")
    expected = [125 * (1 + index) for index in range(len(graph.operations))]
    rows = [(type, expected[index] / 1000, f"[t]:{index}") for index, type in enumerate(file_types(graph))]
    assert planned_us(graph, ExecTime.load(benchmark_model_output(rows).encode(), graph=graph), "litert") == expected


def test_unnamed_layers_of_one_size_keep_their_own_times_from_onnxruntime(tmp_path):
    weights = [numpy_helper.from_array(np.ones((4, 4, 3, 3), np.float32), "w")]
    nodes = [
        helper.make_node("Conv", [x, "w"], [y], pads=[n] * 4, dilations=[n, n])
        for x, y, n in (("x", "a", 1), ("a", "y", 2))
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, 4, 8, 8)) for name in "xy")
    model = helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], weights), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session.run(None, {"x": np.zeros((1, 4, 8, 8), np.float32)})
    with open(session.end_profiling()) as file:
        kernels = [event for event in json.load(file) if event["name"].endswith("_kernel_time")]
    data = json.dumps([event | {"dur": us} for event, us in zip(kernels, (10, 90), strict=True)]).encode()
    graph = engine.load(model)
    assert planned_us(graph, ExecTime.load(data, graph=graph), "onnxruntime") == [10, 90]


def test_each_import_says_what_it_times_and_why_not_the_rest(glassrun, tmp_path):
    (tmp_path / "model.txt").write_text(to_text(elementwise("Tanh", "Softmax", "Elu")))
    (tmp_path / "a.csv").write_text("backend,operation,size,us\nnpu,Tanh,8,1\nnpu,Elu,,not implemented\n")
    notes = glassrun("plan ~/model.txt --times ~/a.csv --backends numpy --budget numpy=64K").err
    assert "a.csv: The imported times of npu cover 1 of 3 operations." in notes
    assert "Not covered: 1 Softmax (never measured); 1 Elu (not implemented)." in notes
    assert "npu is not among the plan's backends" in notes


def test_imported_times_leave_those_of_reference_in_place(glassrun, tmp_path):
    model, _ = single("StringConcat", [np.array(["a"], object)] * 2)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    graph = engine.load("model.onnx")
    store_times(measured(graph, 41), with_host_backends([]))
    assert stored_times([resolve("reference")]).backends == ["reference"]
    table("npu,Add,8,1").save(tmp_path / "a.csv")
    glassrun("export model.onnx --times a.csv --backends numpy --format plan --output ~/plan.json")
    assert spans(engine.open_plan("~/plan.json", graph)) == [(41, Source.MEASURED)]


def test_a_profile_names_its_device_and_says_what_it_could_not_store(empty_home):
    empty_home.write_text("a file where the folder should be")
    times = engine.profile(elementwise("Relu"), ["numpy"])
    assert {record.device for record in times} == {resolve("numpy").identity}
    assert ["numpy were measured but not stored" in failure for failure in times.store_failures] == [True]
    empty_home.unlink()
    assert engine.profile(elementwise("Relu"), ["numpy"]).store_failures == ()


@pytest.mark.parametrize("text", ["65536", "64K", "64k", "64KiB", "64 KiB", "0.0625M", "65536B"])
def test_sizes(text):
    assert parse_size(text, "--budget") == 65536


@pytest.mark.parametrize("text", ["", "64KB", "1.5", "-1", "64T", "K"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(OptionError, match="--budget takes a whole number of bytes"):
        parse_size(text, "--budget")


def test_a_row_may_name_an_operation_as_tflite_does_and_one_that_matches_nothing_is_named():
    times = table("board,CONV_2D,1000,7", "board,Deptwise,1000,9", "other,Nothing,1000,9")
    plan = engine.compile(engine.load(EXAMPLES["keypoints_int8"].file()), ["board"], times)
    on_board = [index for index, backend in plan.lowered.backends.items() if backend.name == "board"]
    assert {plan.lowered.units[index].lead.operation.origins[0].type for index in on_board} == {"CONV_2D"}
    assert "Of the rows of board, Deptwise matched no operation of this model." in " ".join(import_summary(plan))
    assert [times_any_operation(plan, name) for name in ("board", "other")] == [True, False]
