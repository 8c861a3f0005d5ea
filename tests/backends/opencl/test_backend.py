"""What the backend promises besides right numbers."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import engine
from engine.backends.base import now_us
from engine.backends.opencl import disk, tuning
from engine.backends.opencl.backend import OpenCLBackend
from engine.backends.opencl.codegen.launch import Launch, kernel_names
from engine.common.progress import silent
from engine.errors import BackendError, RunError
from engine.frontend.builder import GraphBuilder
from engine.ir import Layout, Node, Operand, OperandIndex, Operation, OperationIndex, Role, Unit
from engine.measure.peaks import measure_peak, stored_peak
from tests.backends.opencl.cases import assert_close

IMAGE = Operand(OperandIndex(0), "image", (2, 3, 4, 5), np.dtype(np.float32), layout=Layout.NCHW)


def small_cnn(seed=0, name="image"):
    builder = GraphBuilder(seed=seed)
    features = builder.op("Relu", builder.conv(builder.input(name, (1, 8, 12, 12)), 16, name=name + "1"))
    return builder.finish(builder.op("GlobalAveragePool", features))


def on(backend, graph):
    return engine.compile(graph, backends=["numpy", backend], scheduler="opencl")


def assert_runs_like_numpy(plan, seed=0):
    inputs = engine.random_inputs(plan.model, seed)
    expected = engine.compile(plan.model, backends=["numpy"]).run(inputs)
    for name, value in plan.run(inputs).items():
        assert_close(value, expected[name])


def only_node(type, *inputs, **attributes):
    builder = GraphBuilder()
    operands = [builder.input(f"x{n}", *x) if isinstance(x, tuple) else x for n, x in enumerate(inputs)]
    return next(builder.finish(builder.op(type, *operands, **attributes)).nodes())


@pytest.fixture(params=["as probed", "separate memory"])
def backend(opencl, request):
    return opencl if request.param == "as probed" else OpenCLBackend(replace(opencl.device, shares_host_memory=False))


def test_an_image_is_stored_channels_last_and_read_back_in_the_model_s_order(backend):
    block, value = backend.allocate(1024), np.arange(120, dtype=np.float32).reshape(IMAGE.shape)
    block.fill(0, 1024, 0)
    block.tensor(IMAGE, 64).write(value)
    raw = block.tensor(replace(IMAGE, shape=(256,), layout=Layout.PLAIN), 0).read()
    np.testing.assert_array_equal(raw, [0] * 16 + list(value.transpose(0, 2, 3, 1).flat) + [0] * 120)
    np.testing.assert_array_equal(block.tensor(IMAGE, 64).read(), value)
    with pytest.raises(RunError, match=r"planned as float32\[2,3,4,5\]"):
        block.tensor(IMAGE, 64).write(value[0])


def test_a_model_runs_in_either_kind_of_memory(backend):
    assert_runs_like_numpy(on(backend, small_cnn()))


def test_a_buffer_beyond_the_device_s_limit_is_refused(opencl):
    with pytest.raises(BackendError, match=f"allows buffers of {opencl.capacity:,} bytes"):
        opencl.allocate(opencl.capacity + 1)


def test_a_failed_build_is_a_backend_error(opencl):
    with pytest.raises(BackendError, match=r"(?s)while building kernels.*undeclared"):
        opencl.driver.build([Launch("bad", "", (), "nonsense;", (), (), 1, 1)], silent)


def test_device_events_fall_in_order_inside_the_run(opencl):
    plan = on(opencl, small_cnn())
    inputs = engine.random_inputs(plan.model)
    plan.run(inputs)
    start = now_us()
    trace = plan.trace(inputs)
    events = [event for event in trace.events if event.backend == "opencl"]
    assert len(events) == 2
    assert all(0 < event.start_us < event.end_us < now_us() - start for event in events)
    assert all(earlier.start_us < later.start_us for earlier, later in pairwise(events))


def test_plans_share_packed_weights_and_those_die_with_the_model(opencl):
    backend, graph = OpenCLBackend(opencl.device), small_cnn()

    def tables():
        return [block for blocks in backend._tables._by_operand.values() for block in blocks.values()]

    on(backend, graph).prepare()
    first = tables()
    on(backend, graph).prepare()
    assert len(first) == 2
    assert tables() == first
    del graph
    gc.collect()
    assert tables() == []


def test_threads_run_plans_of_their_own_at_once(opencl):
    def work(seed):
        plan = on(opencl, small_cnn(seed))
        for round in range(10):
            assert_runs_like_numpy(plan, round)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_another_process_takes_kernels_from_the_program_that_they_were_first_in(opencl, empty_home):
    def messages(graph):
        seen = []
        on(OpenCLBackend(opencl.device), graph).prepare(lambda fraction, doing: seen.append((fraction, doing)))
        assert [fraction for fraction, _ in seen] == sorted(fraction for fraction, _ in seen)
        return {doing for _, doing in seen}

    assert "Building 2 OpenCL kernels" in messages(small_cnn())
    assert not any("Building" in doing for doing in messages(small_cnn(seed=1)))
    (program,) = (path for path in disk.PROGRAMS.folder().glob("shared/*") if b"__kernel" in path.read_bytes())
    program.write_bytes(program.read_bytes()[:-20])
    assert "Building 2 OpenCL kernels" in messages(small_cnn())


def test_source_holds_no_text_from_the_model_and_needs_no_weights(opencl):
    (unit, _) = on(opencl, small_cnn(name="*/ hostile \\")).lowered.units.values()
    source = opencl.source(unit)
    assert "// Conv(float32[1,8,12,12], float32[16,8,3,3], float32[16])" in source
    assert len(kernel_names(source)) == 1
    assert "hostile" not in source
    bare = replace(unit.lead, inputs=tuple(replace(operand, data=None) for operand in unit.lead.inputs))
    assert "__kernel" in opencl.source(Unit.single(bare))


def test_an_index_out_of_range_stops_the_run_and_the_next_run_is_clean(opencl):
    builder = GraphBuilder()
    tokens = builder.input("tokens", (3,), np.int64)
    plan = on(opencl, builder.finish(builder.op("Gather", np.eye(4, dtype=np.float32), tokens, name="rows")))
    with pytest.raises(RunError, match="Gather 'rows' failed: an index is outside an axis of 4 elements"):
        plan.run({"tokens": np.array([0, 4, 1])})
    assert plan.run({"tokens": np.array([0, -1, 1])})["rows"].argmax(1).tolist() == [0, 3, 1]


@pytest.mark.parametrize(
    ("node", "reason", "whole_type"),
    [
        (lambda: only_node("Det", ((3, 3),)), "no kernel for Det", True),
        (lambda: only_node("Relu", ((3,), np.float64)), "dtype float64", False),
        (lambda: only_node("Div", ((3,), np.int32), ((3,), np.int32)), "dtype int32", False),
        (lambda: only_node("Conv", ((1, 1, 3, 3, 3),), np.ones((1, 1, 2, 2, 2), np.float32)), "rank 5", False),
        (lambda: only_node("Conv", ((1, 1, 3, 3),), ((1, 1, 2, 2),)), "weights that are not constant", False),
        (lambda: only_node("Resize", ((1, 1, 3, 3),), None, [1.0, 1, 2, 2], mode="cubic"), "mode=cubic", False),
        (lambda: only_node("Relu", ((0, 3),)), "the empty tensor float32[0,3]", False),
    ],
)
def test_a_refusal_names_its_cause(opencl, node, reason, whole_type):
    refusal = opencl.refusal(node())
    assert (refusal.reason, refusal.whole_type) == (reason, whole_type)
    assert opencl.source(Unit.single(node())) is None


@pytest.mark.parametrize(
    ("type", "shapes", "reason"),
    [
        ("Conv", [(1, 4, 5, 5), (2, 9, 3, 3), (1, 2, 3, 3)], "weights of float32[2,9,3,3], which do not fit"),
        ("Conv", [(1, 4, 5, 5), (3, 4, 3, 3), (2,), (1, 3, 3, 3)], "a bias of float32[2] for 3 channels"),
        ("Gemm", [(2, 3), (9, 4), (2, 4)], "which cannot be multiplied"),
        ("Gemm", [(2, 3), (3, 4), (3,), (2, 4)], "float32[3], which does not fit"),
        ("PRelu", [(2, 9), (3,), (2, 9)], "float32[3], which does not fit"),
        ("LayerNormalization", [(2, 9), (3,), (2, 9)], "float32[3], which does not fit"),
        ("InstanceNormalization", [(1, 9, 4), (9,), (2,), (1, 9, 4)], "float32[2] as the values for the channels"),
        ("Flatten", [(2, 3), (2, 4)], "a change in the number of elements"),
    ],
)
def test_shapes_that_would_read_out_of_bounds_are_refused(opencl, type, shapes, reason):
    source, *weights, result = (replace(IMAGE, shape=shape, layout=Layout.PLAIN) for shape in shapes)
    constants = [replace(operand, role=Role.CONSTANT) for operand in weights]
    node = Node(Operation(OperationIndex(0), type, (), ()), (source, *constants), (result,))
    assert reason in opencl.refusal(node).reason


def test_only_elementwise_work_overwrites_an_input_and_only_one_of_its_own_shape(opencl):
    add = only_node("Add", ((3,),), ((2, 3),))
    assert opencl.overwritable(Unit.single(add)) == (add.input(1).index,)
    assert opencl.overwritable(Unit.single(only_node("Transpose", ((3, 3),)))) == ()


def test_the_tuner_s_choice_is_stored_and_used(opencl, empty_home, monkeypatch):
    graph = small_cnn()
    unit, _ = on(opencl, graph).lowered.units.values()
    default, timed = opencl.source(unit), tuning._times
    # The variants really run, but the last is declared the winner.
    monkeypatch.setattr(tuning, "_times", lambda compiled: [*timed(compiled)[:-1], 1e-3])
    assert tuning.tune(opencl, [unit], seconds=-1, progress=silent) == []
    (tuned,) = tuning.tune(opencl, [unit, unit], seconds=60, progress=silent)
    assert tuned.best_us < tuned.default_us
    assert OpenCLBackend(opencl.device).source(unit) != default
    assert_runs_like_numpy(on(opencl, graph))


@pytest.mark.parametrize("name", ["numpy", "opencl"])
def test_a_peak_is_measured_and_stored(opencl, empty_home, monkeypatch, name):
    monkeypatch.setattr("engine.measure.peaks.MEASURING_US", 0)
    monkeypatch.setattr("engine.measure.peaks.MEMORY_BYTES", 4 << 20)
    backend = engine.backends.resolve(name)
    assert stored_peak(backend) is None
    peak = measure_peak(backend)
    assert 0 < peak.gflops < 1e6
    assert stored_peak(backend) == peak
