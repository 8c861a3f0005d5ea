"""The files that Vela writes: the compiled model and the per-layer table."""

import numpy as np
import pytest

import engine
from engine.errors import FileFormatError, ModelError, UnimplementedError
from engine.export.micro import export_micro
from engine.formats.tflite.offline_plan import planned_offsets
from engine.formats.tflite.records import Operator, Subgraph
from engine.reasons import assumptions
from engine.views.parts.memory_charts import plan_arena_charts
from tests.tflite_models import constant, file_of, tensor
from tests.vela.conftest import npu_us, on_cpu


@pytest.mark.parametrize("backend", ["numpy", "ethos-u55-128"])
def test_a_compiled_file_opens_with_its_own_memory_plan(vela_itself, backend):
    graph = engine.load(vela_itself.compiled)
    plan = engine.compile(graph, [backend])
    assert [graph.operands[index].name for index in graph.inputs] == ["image"]
    assert plan.arena_bytes == vela_itself.nbytes["sram"]
    offsets = {f"%{n}": offset for n, offset in planned_offsets(graph.file).items()}
    (chart,) = plan_arena_charts(plan)
    assert {bar.key: bar.low for bar in chart.bars} == offsets
    assert sum("the NPU's scratch" in bar.tip for bar in chart.bars) == 1
    assert any("holds no times for its 2 NPU operations" in note for note in assumptions(plan))
    with pytest.raises(UnimplementedError, match=r"(?i)ethos-u"):
        plan.run(engine.random_inputs(graph))


def test_two_npu_operators_may_fill_one_tensor():
    tensors = [constant([0] * 8, np.uint8), tensor((64,), np.uint8), *[tensor((1, 8), np.int8)] * 3]
    operators = [
        Operator("ethos-u", (0, 0, 1, 1, 2), (4,), custom_options=b""),
        Operator("NEG", (2,), (3,)),
        Operator("ethos-u", (0, 0, 1, 1, 3), (4,), custom_options=b""),
    ]
    graph = engine.load(file_of(Subgraph("main", tensors, operators, (2,), (4,))))
    assert graph.defs[4] == 2
    assert set(graph.operations[0].outputs) < set(graph.operations[2].inputs)


def test_a_compiled_file_is_never_altered(vela_itself):
    for alter in (export_micro, lambda path: engine.rewrite(path, backend="ethos-u55-128")):
        with pytest.raises(ModelError, match="compiled by Vela"):
            alter(vela_itself.compiled)


def test_the_per_layer_table_imports_as_times(vela_itself, keypoints, plan):
    imported = engine.compile(keypoints, times=engine.ExecTime.load(vela_itself.layers, graph=keypoints))
    assert on_cpu(imported) == vela_itself.on_cpu
    assert npu_us(imported) == pytest.approx(vela_itself.us)
    assert not imported.lowered.permutes
    assert [imported.times[index].us for index in range(2, 10)] == pytest.approx(
        [plan.times[index].us for index in range(2, 10)]
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_that_a_spreadsheet_saved_needs_the_clock(vela_itself, keypoints, encoding):
    data = vela_itself.layers.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode(encoding)
    with pytest.raises(FileFormatError, match="Give its clock"):
        engine.ExecTime.load(data, graph=keypoints)
    times = engine.ExecTime.load(data, graph=keypoints, ticks_per_second=250e6)
    assert npu_us(engine.compile(keypoints, times=times)) == pytest.approx(2 * vela_itself.us)


def test_a_row_of_totals_is_not_a_layer(vela_itself, keypoints):
    text = vela_itself.layers.read_text()
    columns = text.splitlines()[0].split(",")
    totals = ",".join({columns[0]: "Total", "Op Cycles": "1000000"}.get(column, "") for column in columns)
    times = engine.ExecTime.load(f"{text}{totals}\n".encode(), graph=keypoints, ticks_per_second=500e6)
    assert npu_us(engine.compile(keypoints, times=times)) == pytest.approx(vela_itself.us)


def test_another_models_table_is_refused(vela_itself):
    other = engine.example("branching_cnn")
    with pytest.raises(FileFormatError, match="not a profile of branching_cnn"):
        engine.ExecTime.load(vela_itself.layers, graph=other)
