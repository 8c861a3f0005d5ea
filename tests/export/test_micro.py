"""The export for TFLite Micro, judged by that runtime itself."""

import io
import zipfile

import numpy as np
import pytest

import engine
from engine.errors import OptionError, RunError
from engine.examples.tflite_mobilenet import model_bytes
from engine.export.micro import export_micro, measure_micro
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Operator, Subgraph
from engine.inputs import random_inputs
from tests.tflite_models import constant, edited, file_of, invoke, litert, running_sum, single, tensor

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

RUNNABLE = [
    "onert/model",
    "tflite/coral_tf2_mobilenet_v2_1.0_224_ptq",
    *(f"tflite/mlperf_{name}" for name in ("ad01_int8", "resnet8_f32", "resnet8_int8", "vww_f32", "vww_int8")),
    *(f"tflite/tflm_{name}" for name in ("dtln_noise_suppression", "hello_world_float", "micro_speech_quantized")),
    *(f"tflite/tflm_{name}" for name in ("person_detect", "trained_lstm", "trained_lstm_int8")),
]


@pytest.fixture
def compare(capfd):
    """Run a file and its export; check that the outputs are the same, and give both heads."""

    def run(data, graph, runs):
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=8 << 20)
        for _ in range(runs):
            for position, array in enumerate(random_inputs(graph).values()):
                interpreter.set_input(array, position)
            interpreter.invoke()
        interpreter.print_allocations()
        head = int("".join(capfd.readouterr()).split("allocation head ")[1].split()[0])
        return head, [interpreter.get_output(position).tolist() for position in range(len(graph.outputs))]

    def heads(data, export, runs=1):
        graph = engine.load(data)
        (before, expected), (after, outputs) = run(data, graph, runs), run(export.data, graph, runs)
        assert outputs == expected
        return before, after

    return heads


def results_in_order(data):
    return [each.outputs[0] for each in parse(data).subgraphs[0].operators]


def metadata(data):
    model = schema.ModelT.InitFromPackedBuf(bytearray(data), 0)
    return [(entry.name.decode(), bytes(model.buffers[entry.buffer].data)) for entry in model.metadata]


@pytest.mark.parametrize("name", RUNNABLE)
def test_real_models_give_the_same_outputs_in_no_more_memory(shared_data, compare, name):
    data = (shared_data / f"{name}.tflite").read_bytes()
    export = export_micro(data, reorder=True, check=False)
    before, after = compare(data, export)
    assert (before, after) == (export.head_before, export.head_after)
    assert after == 55_296 if "vww_int8" in name else after <= before


def test_the_example_shrinks_and_its_file_is_left_alone(tmp_path, compare):
    path = tmp_path / "model.tflite"
    path.write_bytes(model_bytes())
    export = export_micro(path)
    assert compare(model_bytes(), export) == (export.head_before, export.head_after)
    assert export.head_after == export.copy.head.allocation.lower_bound < export.head_before
    assert path.read_bytes() == model_bytes()


def test_reordering_finishes_one_branch_before_it_starts_the_other(compare):
    wide, narrow = tensor((1, 256)), tensor((1, 4))
    random = np.random.default_rng(0)
    tensors = [narrow, wide, wide, narrow, narrow, narrow]
    tensors += [constant(random.normal(size=shape), np.float32) for shape in ((256, 4), (256, 4), (4, 256))]
    layers = [((0, 6), 1), ((0, 7), 2), ((1, 8), 3), ((2, 8), 4)]
    operators = [Operator("FULLY_CONNECTED", (*inputs, -1), (output,)) for inputs, output in layers]
    data = file_of(Subgraph("branches", tensors, [*operators, Operator("ADD", (3, 4), (5,))], (0,), (5,)))
    assert results_in_order(export_micro(data, check=False).data) == [1, 2, 3, 4, 5]
    export = export_micro(data, reorder=True)
    assert compare(data, export) == (2064, 1056)
    assert results_in_order(export.data) in ([1, 3, 2, 4, 5], [2, 4, 1, 3, 5])


def test_a_streaming_model_keeps_its_state(compare):
    export = export_micro(running_sum(), reorder=True)
    before, after = compare(running_sum(), export, runs=3)
    assert after <= before


def test_a_model_with_branches_is_left_to_the_runtime(compare):
    x = tensor((30,))
    main = single("IF", [constant([True], bool), x, x], [x], then_subgraph_index=1, else_subgraph_index=2)
    data = file_of(main, single("ADD", [x, x], [x]), single("MUL", [x, x], [x]))
    export = export_micro(data)
    before, after = compare(data, export)
    assert after == before
    assert "loops or branches" in export.notes[-1]


def test_an_earlier_plan_is_replaced_if_it_is_damaged():
    once = export_micro(model_bytes()).data
    assert export_micro(once).data == once

    def shorten_plan(model):
        model.buffers[model.metadata[0].buffer].data = [0] * 12

    assert metadata(export_micro(edited(once, shorten_plan)).data) == metadata(once)


def test_all_else_in_the_file_is_kept():
    weights = np.arange(4, dtype=np.float32)

    def decorate(model):
        model.buffers.append(schema.BufferT(list(b"2.1.0")))
        model.metadata = [schema.MetadataT("min_runtime_version", 2)]
        model.signatureDefs = [schema.SignatureDefT([schema.TensorMapT("x", 0)], [schema.TensorMapT("y", 2)], "main")]
        model.externalBufferGroups = [schema.ExternalBufferGroupT("newer than the schema that we read with")]

    plain = file_of(single("ADD", [tensor((4,)), constant(weights, np.float32)], [tensor((4,))]))
    file = io.BytesIO(edited(plain, decorate))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    export = export_micro(file.getvalue(), check=False)
    copy = export.data

    assert metadata(copy)[1][0] == "OfflineMemoryAllocation"
    assert metadata(copy)[0] == ("min_runtime_version", b"2.1.0")
    assert zipfile.ZipFile(io.BytesIO(copy)).read("labels.txt") == b"cat\ndog\n"
    assert schema.Model.GetRootAs(copy).ExternalBufferGroups(0).Name().startswith(b"newer")
    assert litert(copy).get_signature_list() == {"main": {"inputs": ["x"], "outputs": ["y"]}}
    assert invoke(litert(copy), [np.ones(4, np.float32)])[0].tolist() == [1, 2, 3, 4]


def test_the_runtime_is_measured_in_a_child_process():
    export = export_micro(model_bytes())
    arena = measure_micro(export.data)
    assert (arena.head, arena.total) == (export.head_after, arena.head + arena.tail)
    with pytest.raises(RunError, match="TFLite Micro cannot run this model: Failed to get registration"):
        measure_micro(file_of(single("Wobble", [tensor((1,))], [tensor((1,))], b"")))


def test_only_tflite_files_take_a_plan():
    with pytest.raises(OptionError, match="Only a TFLite file"):
        export_micro(file_of(single("ABS", [tensor((1,))], [tensor((1,))]), format="circle"))
