import mmap
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import engine
from engine.common import paging
from engine.common.paging import Pager, page_out
from engine.errors import ModelError
from engine.formats.onnx.wire import without_weights
from tests.backends.opencl.cases import Net, assert_close, oracle


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(paging, "UNPAGED_BYTES", 0)
    monkeypatch.setattr(paging, "FILE_BYTES", 1 << 20)


def resident_bytes(array):
    """Of the whole mapping that holds the array."""
    lines = Path("/proc/self/smaps").read_text().splitlines()
    for number, line in enumerate(lines):
        start, _, end = line.split()[0].partition("-")
        if end and int(start, 16) <= array.ctypes.data < int(end, 16):
            return 1024 * int(next(each for each in lines[number:] if each.startswith("Rss:")).split()[1])
    raise AssertionError("The array is in no mapping.")


def model_with_folded_weights():
    net = Net()
    x = net.Conv(net.input(1, 128, 4, 4), net.weights(160, 128, 1, 1))
    x = net.Conv(net.Relu(net.Mul(x, net.weights(160, 1, 1))), net.weights(128, 160, 1, 1))
    net.outputs["y"] = [x]
    return net.model(), net.inputs


def test_arrays_keep_their_values_across_files_and_after_paging_out():
    random, pager = np.random.default_rng(0), Pager()
    arrays = [random.standard_normal(size).astype(dtype) for size in (50_001, 300_000, 70_003) for dtype in "ef"]
    paged = list(map(pager.paged, arrays))
    del pager
    for original, copy in zip(arrays, paged, strict=True):
        page_out(copy[1:])
        assert isinstance(copy.base, mmap.mmap)
        assert copy.flags.aligned
        assert not copy.flags.writeable
        np.testing.assert_array_equal(copy, original, strict=True)


def test_weights_stay_in_memory_without_a_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    model, inputs = model_with_folded_weights()
    (result,) = engine.compile(engine.load(model), backends=["numpy"]).run(inputs).values()
    assert_close(result, *oracle(model, inputs).values())


def test_large_weights_are_read_past_the_parser_wherever_they_are():
    random = np.random.default_rng(0)
    plain, inner = (random.standard_normal(20_000, np.float32) for _ in range(2))
    packed = random.integers(-8, 8, 140_001).astype(ml_dtypes.int4)
    constant = helper.make_node("Constant", [], ["inner"], value=numpy_helper.from_array(inner))
    branch = helper.make_graph([constant], "branch", [], [helper.make_empty_tensor_value_info("inner")])
    net = Net()
    choice = net.If(net.input(value=True), then_branch=branch, else_branch=branch)
    net.outputs["y"] = [choice, net.Identity(plain), net.Cast(packed, to=onnx.TensorProto.INT8)]
    data = net.model().SerializeToString()
    structure, weights = without_weights(data)
    assert len(structure) < 1000
    assert len(weights) == 4
    outputs = engine.compile(engine.load(data), backends=["numpy"]).run(net.inputs).values()
    for actual, expected in zip(outputs, (inner, plain, packed.astype(np.int8)), strict=True):
        np.testing.assert_array_equal(actual, expected)
    with pytest.raises(ModelError, match="truncated or damaged"):
        engine.load(data[:-70_000])


@pytest.mark.parametrize("external", [False, True])
def test_an_open_model_keeps_its_weights_when_its_files_are_overwritten(tmp_path, external):
    model, inputs = model_with_folded_weights()
    (expected,) = oracle(model, inputs).values()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=external, location="weights")
    graph = engine.load(tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert_close(*engine.compile(graph, backends=["numpy"]).run(inputs).values(), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_only_the_packed_weights_stay_in_memory_and_another_plan_still_gets_them(opencl):
    model, inputs = model_with_folded_weights()
    plan = engine.compile(engine.load(model), backends=["numpy", opencl], scheduler="opencl")
    plan.run(inputs)
    graphs = plan.model, plan.lowered.graph
    weights = [x.data for graph in graphs for x in graph.operands.values() if x.constant and x.size > 20_000]
    assert list(map(resident_bytes, weights)) == [0, 0, 0, 0]
    assert_close(*plan.replan(scheduler="numpy").run(inputs).values(), *oracle(model, inputs).values())
