"""An export keeps the outputs and never enlarges the arena. The runtime itself is the judge."""

from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

from engine.backends.micro import trials
from engine.backends.micro.head import best_head
from engine.errors import ModelError
from engine.examples.tflite_mobilenet import model_bytes
from engine.export.micro import export_micro
from engine.fitting import arranging
from engine.formats.tflite.offline_plan import planned_offsets, with_offline_plan
from engine.formats.tflite.records import Operator, Subgraph
from engine.ir import Quantization
from tests.tflite_models import constant, edited, file_of, single, tensor

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

F = np.float32
UNIT = Quantization((1.0,), (0,))
TABLE = constant(np.arange(128).reshape(16, 8), F)


def load(data, **options):
    return runtime.Interpreter.from_bytes(data, arena_size=1 << 20, **options)


@pytest.fixture
def head(capfd):
    def measure(data):
        load(data).print_allocations()
        return int("".join(capfd.readouterr()).split("allocation head ")[1].split()[0])

    return measure


def output(data, *inputs):
    interpreter = load(data)
    for position, array in enumerate(inputs):
        interpreter.set_input(array, position)
    interpreter.invoke()
    return interpreter.get_output(0).tolist()


def summed_lookup(type, indices_shape, signature=(-1, 8)):
    """Eight rows of a table, declared as one, are summed and added to a second input."""
    row = tensor((8,))
    tensors = [tensor(indices_shape, np.int32), TABLE, tensor((1, 8), signature=signature), constant([0]), *[row] * 3]
    operators = [
        Operator(type, (1, 0), (2,), {"axis": 0} if type == "GATHER" else {}),
        Operator("SUM", (2, 3), (4,), {"keep_dims": False}),
        Operator("ADD", (4, 5), (6,), {"fused_activation_function": 0}),
    ]
    return file_of(Subgraph("lookup", tensors, operators, (0, 5), (6,)))


def chain(offsets, last="RELU"):
    operators = [Operator("RELU", (0,), (1,)), Operator("RELU", (1,), (2,))]
    operators.append(Operator(last, (2,), (3,), custom_options=None if last == "RELU" else b""))
    data = file_of(Subgraph("chain", [tensor((1, 4096), np.int8, UNIT)] * 4, operators, (0,), (3,)))
    return with_offline_plan(data, dict(enumerate(offsets)), range(3))


@pytest.mark.parametrize("signature", [(-1, 8), None])
@pytest.mark.parametrize(("type", "shape"), [("GATHER", (8,)), ("GATHER_ND", (8, 1))])
def test_an_output_that_its_kernel_resizes_gets_its_real_size(head, type, shape, signature):
    data = summed_lookup(type, shape, signature)
    export = export_micro(data, check=False)
    assert max(planned_offsets(export.data).values()) > 0
    assert (export.head_before, export.head_after) == (head(data), head(export.data))
    indices, added = np.arange(8, dtype=np.int32).reshape(shape), np.ones(8, F)
    assert output(export.data, indices, added) == (TABLE.data[:8].sum(0) + 1).tolist()


def test_a_model_whose_kernels_would_overrun_their_outputs_is_left_as_it_is():
    data = file_of(single("RELU", [tensor((8, 8))], [tensor((1, 8))]))
    export = export_micro(data, check=False)
    assert export.data == data
    assert "is a placeholder for [8, 8]" in export.notes[-1]


def detection(boxes, most):
    scales = dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 10.0)
    options = {"max_detections": most, "max_classes_per_detection": 1, "num_classes": 2, **scales}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    inputs = [tensor((1, boxes, 4)), tensor((1, boxes, 3)), constant(np.ones((boxes, 4)), F)]
    outputs = [tensor((1, most, 4)), tensor((1, most)), tensor((1, most)), tensor((1,))]
    return file_of(single("TFLite_Detection_PostProcess", inputs, outputs, bytes(flexbuffers.Dumps(options))))


def with_int4_weights(type, x, weights, y, **options):
    def pack(model):
        model.subgraphs[0].tensors[1].type = schema.TensorType.INT4
        model.buffers[1].data = model.buffers[1].data[::2].copy()

    inputs = [
        tensor(x, np.int8, UNIT),
        constant(np.ones(weights), np.int8, UNIT),
        constant([0] * y[-1], np.int32, UNIT),
    ]
    return edited(file_of(single(type, inputs, [tensor(y, np.int8, UNIT)], **options)), pack)


def rfft(dtype, code):
    options = bytes(flexbuffers.Dumps({"T": code, "fft_length": 512}))
    return file_of(single("SignalRfft", [tensor((1, 512), dtype)], [tensor((1, 514), dtype)], options))


def int16_transposed_convolution():
    weights, x = constant(np.ones((8, 1, 1, 2)), np.int8, UNIT), tensor((1, 2, 2, 2), np.int16, UNIT)
    inputs = [constant([1, 2, 2, 8]), weights, x, constant([0] * 8, np.int16, UNIT)]
    return file_of(single("TRANSPOSE_CONV", inputs, [tensor((1, 2, 2, 8), np.int16, UNIT)], **STRIDES))


STRIDES, IMAGE = {"stride_h": 1, "stride_w": 1}, (1, 4, 4, 8)
WITH_SCRATCH = {
    "detection": (detection(500, 10), 134_784),
    "detection of fewer boxes than it may give": (detection(4, 10), 1264),
    "int4 fully-connected": (with_int4_weights("FULLY_CONNECTED", (1, 256), (64, 256), (1, 64)), 16_704),
    "int4 convolution": (with_int4_weights("CONV_2D", IMAGE, (8, 3, 3, 8), IMAGE, **STRIDES), 832),
    "int4 depthwise": (with_int4_weights("DEPTHWISE_CONV_2D", IMAGE, (1, 3, 3, 8), IMAGE, **STRIDES), 336),
    "int16 rfft": (rfft(np.int16, schema.TensorType.INT16), 3088),
    "float rfft": (rfft(F, schema.TensorType.FLOAT32), 6160),
    "int16 bias": (int16_transposed_convolution(), 400),
}


@pytest.mark.parametrize("name", WITH_SCRATCH)
def test_the_computed_head_holds_the_kernels_scratch(head, name):
    data, expected = WITH_SCRATCH[name]
    export = export_micro(data, check=False)
    assert export.head_before == head(data) == expected
    assert export.head_after == head(export.data) <= expected


def test_a_smaller_plan_in_the_file_is_kept(head):
    data = chain([0, 0, 0, 0])
    export = export_micro(data, check=False)
    assert export.data == data
    assert export.head_before == export.head_after == head(data) == 4096
    assert "plan of its own" in export.notes[-1]


def test_a_larger_plan_in_the_file_is_replaced(head):
    data = chain([0, 4096, -1, 16_384])
    export = export_micro(data, check=False)
    assert (export.head_before, export.head_after) == (head(data), head(export.data)) == (20_480, 8192)


def test_a_plan_that_unknown_code_may_depend_on_is_kept():
    data = chain([0, 4096, 8192, 16_384], last="VendorGraph")
    export = export_micro(data)
    assert export.data == data
    assert "cannot load the original (Failed to get registration" in export.notes[0]
    assert "may depend on" in export.notes[-1]


@pytest.mark.parametrize("inputs", [(2,), (1, 2)], ids=["scratch undefined", "scratch as an input"])
def test_the_plan_of_an_npu_is_never_replaced(inputs):
    tensors = [constant([0] * 64, np.uint8), tensor((4096,), np.uint8), *[tensor((1, 10), np.int8, UNIT)] * 2]
    data = file_of(Subgraph("vela", tensors, [Operator("ethos-u", (0, 1, 2), (3,), {}, b"\1\4\1")], inputs, (3,)))
    with pytest.raises(ModelError, match=r"compiled by Vela.*must not be replaced"):
        export_micro(with_offline_plan(data, {1: 0, 2: 1024, 3: 0}, [0]))


def test_a_checked_export_has_the_runtimes_figures_and_names_it(head):
    export = export_micro(model_bytes())
    assert [arena.head for arena in export.measured] == [head(model_bytes()), head(export.data)]
    assert export.source.startswith("measured by tflite-micro 0.")
    assert "bit for bit" in export.notes[-1]


@pytest.mark.parametrize(
    ("offsets", "harm"),
    [
        ((0, 32, 288, 32, 0), "changed the outputs"),
        ((0, 0, 0, 0, 0), "failed with it (Node GATHER"),
        ((0, 32, 288, 320, 4096), "needed a head of 4,128 bytes"),
    ],
)
def test_the_check_withholds_a_harmful_plan(monkeypatch, offsets, harm):
    def bad_plan(subgraph, target):
        plan = best_head(subgraph, target)
        return replace(plan, allocation=replace(plan.allocation, offsets=offsets + plan.allocation.offsets[5:]))

    monkeypatch.setattr(arranging, "best_head", bad_plan)
    data = summed_lookup("GATHER", (8,))
    export = export_micro(data)
    assert export.data == data
    assert export.head_after == export.head_before == 352
    assert harm in export.notes[-1]


def test_a_model_that_loads_but_does_not_run_is_measured_and_not_called_equal():
    export = export_micro(file_of(single("CAST", [tensor((4,), np.uint8)], [tensor((4,))])))
    assert export.measured
    assert "not compared" in export.notes[-1]
    assert "UINT8" in export.notes[-1]


@pytest.mark.parametrize(
    ("name", "value", "cause"), [("find_spec", lambda _: None, "not installed"), ("TIME_LIMIT_S", 0, "did not finish")]
)
def test_without_the_runtimes_answer_the_figures_are_called_computed(monkeypatch, name, value, cause):
    monkeypatch.setattr(trials, name, value)
    export = export_micro(model_bytes())
    assert (export.source, export.measured) == ("computed", None)
    assert export.head_after < export.head_before
    assert cause in export.notes[0]


def test_the_notes_say_that_a_planned_file_cannot_preserve_its_tensors():
    data, preserving = summed_lookup("GATHER", (8,)), runtime.InterpreterConfig.kPreserveAllTensors
    export = export_micro(data, check=False)
    assert any("kPreserveAllTensors" in note for note in export.notes)
    load(data, intrepreter_config=preserving)
    with pytest.raises(RuntimeError, match="failed to allocate"):
        load(export.data, intrepreter_config=preserving)
