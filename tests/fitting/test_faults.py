"""What `fit`, `rewrite` and the export must say, and must not write, when something is wrong."""

import resource
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.backends.micro import trials
from engine.errors import ModelError, RunError
from engine.export.micro import export_micro
from engine.fitting import search
from engine.formats.tflite.offline_plan import planned_offsets, with_offline_plan
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Operator, Subgraph
from engine.ir import Quantization
from engine.rewrites import strip
from tests.fitting.test_rewrite import add_metadata, schema
from tests.micro_oracle import micro_outputs
from tests.rewrites.networks import Network, bottlenecks
from tests.tflite_models import constant, edited, file_of, invoke, litert, single, tensor

UNIT = Quantization((1.0,), (0,))


@pytest.mark.parametrize("inputs", [(2,), (1, 2)], ids=["scratch undefined", "scratch as an input"])
def test_fit_and_plan_read_one_arena_from_a_file_that_vela_compiled(tmp_path, inputs):
    tensors = [constant([0] * 64, np.uint8), tensor((40_000,), np.uint8), *[tensor((1, 10), np.int8, UNIT)] * 2]
    npu = Operator("ethos-u", (0, 0, 1, 1, 2), (3,), {}, b"\1\4\1")
    data = with_offline_plan(file_of(Subgraph("vela", tensors, [npu], inputs, (3,))), {1: 0, 2: 1024, 3: 0}, [0])
    result = engine.fit(data, 20_000, output=tmp_path / "copy.tflite")
    assert (result.fits, result.data) == (False, data)
    planned = engine.compile(engine.load(data), ["numpy"]).arena_bytes
    assert planned == result.head_bytes == 40_000


def fork_is_killed(monkeypatch, folder):
    script = folder / "killed.py"
    script.write_text(trials.CHILD.read_text().replace("signal.alarm(seconds)", "signal.raise_signal(signal.SIGKILL)"))
    monkeypatch.setattr(trials, "CHILD", script)


@pytest.mark.parametrize(
    ("hinder", "cause"),
    [
        (lambda monkeypatch, _: monkeypatch.setattr(trials, "TIME_LIMIT_S", 0), "did not finish"),
        (lambda monkeypatch, folder: monkeypatch.setattr(sys, "executable", str(folder / "none")), "not be started"),
        (fork_is_killed, "stopped by signal 9"),
    ],
    ids=["too slow", "does not start", "killed"],
)
def test_a_runtime_that_cannot_be_asked_says_nothing_about_the_model(micro, monkeypatch, tmp_path, hinder, cause):
    hinder(monkeypatch, tmp_path)
    result = engine.fit(bottlenecks(16), search=True)
    assert (result.fits, result.missing_kernels, result.arena_source) == (True, (), "computed")
    assert any(cause in note for note in result.notes)


def test_fit_gives_the_computed_answer_where_no_file_can_be_written(micro, tmp_path):
    (tmp_path / "net.tflite").write_bytes(bottlenecks(16))
    printed = subprocess.run(
        [sys.executable, "-m", "engine", "fit", tmp_path / "net.tflite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        capture_output=True,
        text=True,
        check=True,
    )
    assert "and is computed." in printed.stdout
    assert "No usable temporary directory" in " ".join((printed.stdout + printed.stderr).split())


def reshape_with_a_computed_shape():
    shape = tensor((2,), np.int32)
    tensors = [tensor((1, 4, 2), signature=(-1, 4, 2)), tensor((2, 4)), shape, tensor((1, 1), signature=(-1, -1))]
    operators = [Operator("SHAPE", (1,), (2,), {"out_type": 2}), Operator("RESHAPE", (0, 2), (3,))]
    return file_of(Subgraph("main", tensors, operators, (0, 1), (3,)))


@pytest.mark.parametrize("runtime", ["micro", "without_micro"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (reshape_with_a_computed_shape(), "[1, 1] of operation 1, RESHAPE, is a placeholder for [2, 4]"),
        (file_of(single("RELU", [tensor((1, 8))], [tensor((1, 4))])), "RELU, is a placeholder for [1, 8]"),
    ],
    ids=["refused", "runs wrongly"],
)
def test_a_placeholder_shape_is_named_and_is_no_missing_kernel(request, runtime, data, cause):
    request.getfixturevalue(runtime)
    result = engine.fit(data)
    assert (result.fits, result.missing_kernels) == (False, ())
    assert cause in result.failure


def test_a_kernel_that_refuses_a_shape_is_not_called_missing(micro):
    result = engine.fit(file_of(single("CONCATENATION", [tensor((1, 2))] * 11, [tensor((11, 2))], axis=0)))
    assert (result.fits, result.missing_kernels) == (False, ())
    assert "num_inputs" in result.failure


@pytest.mark.parametrize("runtime", ["micro", "without_micro"])
@pytest.mark.parametrize("hidden", [True, False], ids=["the output hides it", "the output is tiny"])
def test_a_fault_in_the_strips_is_found(request, monkeypatch, tmp_path, runtime, hidden):
    def with_parts_swapped(choice, model, target):
        model = applied(choice, model, target).copy()
        for n, operator in enumerate(model.operators):
            if operator.type == "CONCATENATION":
                model.operators[n] = replace(operator, inputs=operator.inputs[::-1])
        return model

    request.getfixturevalue(runtime)
    applied = search.SplitChoice.applied
    monkeypatch.setattr(search.SplitChoice, "applied", with_parts_swapped)
    net = Network((1, 24, 24, 2), np.float32)
    x = net.input if hidden else net.op("MUL", (net.input, net.constant([1e-9], np.float32)))
    x = net.conv(net.conv(x, 32), 2)
    for each in net.graph.operators[-2:]:
        net.graph.tensors[each.inputs[2]].data[:] = 0
    data = net.file(net.op("REDUCE_MAX", (x, net.constant([1, 2, 3])), (1,), keep_dims=False) if hidden else x)
    with pytest.raises(RunError, match=r"No copy was written. The outputs differ"):
        engine.fit(data, output=tmp_path / "copy.tflite")
    assert not (tmp_path / "copy.tflite").exists()


def test_a_copy_that_cannot_be_checked_is_not_written(without_micro, tmp_path):
    net = Network((1, 24, 24, 2))
    x = net.conv(net.conv(net.input, 32), 2)
    y = net.activation(net.shape(x))
    net.graph.operators.append(Operator("SignalDelay", (x,), (y,), {}, b""))
    with pytest.raises(RunError, match=r"No copy was written, because it could not be checked.*SignalDelay"):
        engine.fit(net.file(y), output=tmp_path / "copy.tflite")
    assert not (tmp_path / "copy.tflite").exists()


def quantized_inside(middle, outputs=(3,)):
    floats, integers = tensor((1, 64)), tensor((1, 64), np.int8, UNIT)
    operators = [Operator("QUANTIZE", (0,), (1,)), middle, Operator("DEQUANTIZE", (2,), (3,))]
    return file_of(Subgraph("main", [floats, integers, integers, floats], operators, (0,), outputs))


@pytest.mark.parametrize("change", [engine.rewrite, engine.fit])
def test_a_plan_that_a_custom_operator_may_need_is_never_dropped(without_micro, monkeypatch, tmp_path, change):
    monkeypatch.setattr("engine.fitting.verdict.known_missing", lambda *_: [])
    data = with_offline_plan(quantized_inside(Operator("VendorGraph", (1,), (2,), {}, b"")), {1: 512}, range(3))
    with pytest.raises(ModelError, match="its custom operations or its states may depend on"):
        change(data, output=tmp_path / "copy.tflite", integer_io=True)
    assert not (tmp_path / "copy.tflite").exists()


def test_any_other_plan_is_made_again_for_the_new_graph(micro):
    data = export_micro(quantized_inside(Operator("RELU", (1,), (2,))), check=False).data
    result = engine.rewrite(data, integer_io=True)
    assert [change.name for change in result.changes] == ["integer-io", "plan"]
    assert sorted(planned_offsets(result.data).values()) == [0, 64]
    assert micro_outputs(result.data) == micro_outputs(
        engine.rewrite(quantized_inside(Operator("RELU", (1,), (2,))), integer_io=True).data
    )


def test_an_exact_rewrite_whose_outputs_differ_is_not_written(monkeypatch, tmp_path):
    def with_another_operator(model):
        return replace(model, operators=[Operator("NEG", (0,), (1,))]).changed("strip", "")

    monkeypatch.setattr(strip, "strip", with_another_operator)
    with pytest.raises(RunError, match=r"No copy was written. The outputs differ"):
        engine.rewrite(file_of(single("ABS", [tensor((8,))], [tensor((8,))])), tmp_path / "copy.tflite", strip=True)
    assert not (tmp_path / "copy.tflite").exists()


def test_an_output_may_become_one_that_the_model_has_already():
    data = quantized_inside(Operator("RELU", (1,), (2,)), outputs=(3, 2))
    result, x = engine.rewrite(data, integer_io=True), np.arange(-32, 32, dtype=np.int8)[None]
    assert result.comparison.identical
    np.testing.assert_array_equal(invoke(litert(result.data), [x]), [np.maximum(x, 0)] * 2)


def test_weights_after_the_flatbuffer_are_refused_until_a_rewrite_moves_them_inside():
    weights, place = np.arange(4, dtype=np.float32), 4096

    def move_outside(model):
        model.buffers[1] = schema.BufferT(None, place, weights.nbytes)

    plain = file_of(single("ADD", [tensor((4,)), constant(weights, np.float32)], [tensor((4,))]))
    data = edited(plain, move_outside).ljust(place, b"\0") + weights.tobytes()
    with pytest.raises(ModelError, match=r"lie after the FlatBuffer.*rewrite --strip"):
        export_micro(data)
    copy = export_micro(engine.rewrite(data, strip=True).data, check=False).data
    assert invoke(litert(copy), [np.ones(4, np.float32)])[0].tolist() == [1, 2, 3, 4]


def two_branches():
    """Finishing one branch before the other halves the peak."""
    net = Network((1, 8, 8, 1))
    wide = [net.conv(net.input, 32, (1, 1)) for _ in range(2)]
    return net.file(net.add(*(net.conv(each, 1, (1, 1)) for each in wide)))


@pytest.mark.parametrize("runtime", ["micro", "without_micro"])
def test_a_file_of_a_newer_schema_gets_from_fit_what_the_export_gives_it(request, runtime):
    def with_a_new_field(model):
        model.externalBufferGroups = [schema.ExternalBufferGroupT("newer than the schema that we read with")]

    request.getfixturevalue(runtime)
    data = edited(two_branches(), with_a_new_field)
    result = engine.fit(data, search=True)
    assert [change.name for change in result.rewrites] == ["reorder", "plan"]
    assert result.data == export_micro(data, reorder=True, check=False).data
    assert result.comparison.identical
    assert result.head_bytes < 0.6 * result.original.head_bytes


def test_operators_that_the_metadata_names_by_position_keep_their_order():
    data = edited(two_branches(), lambda model: add_metadata(model, "model_control_dependencies", b"\1\1\0"))
    before, after = (parse(each).subgraphs[0] for each in (data, export_micro(data, True, check=False).data))
    assert [each.outputs for each in after.operators] == [each.outputs for each in before.operators]


def test_a_trial_s_indices_stay_inside_a_small_table(micro):
    inputs = [constant(np.ones((3, 4)), np.float32), tensor((8, 1), np.int32)]
    assert engine.fit(file_of(single("GATHER_ND", inputs, [tensor((8, 4))]))).fits


def test_a_limit_on_flash_alone_is_not_spent_on_splits(without_micro):
    data = bottlenecks(32)
    smallest = engine.fit(data, search=True)
    assert smallest.flash_bytes > len(data)
    result = engine.fit(data, flash=len(data), search=True)
    assert result.fits
    assert result.arena_bytes > smallest.arena_bytes


def test_a_search_that_changes_nothing_speaks_of_the_model(without_micro):
    data = engine.fit(bottlenecks(16), "1M", search=True).data
    result = engine.fit(data, "1M", search=True)
    assert result.data == data
    assert result.summary.startswith("The model fits")
