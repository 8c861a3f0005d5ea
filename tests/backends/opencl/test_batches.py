"""Many kernels in one launch, and concatenations that their producers write in place."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import engine
from engine.backends.opencl import batches
from engine.backends.opencl.backend import OpenCLBackend
from engine.backends.opencl.hardware import target_of
from engine.frontend.builder import GraphBuilder
from tests.backends.opencl.cases import assert_close
from tests.backends.opencl.test_backend import assert_runs_like_numpy, on


@pytest.fixture
def batching(opencl):
    if not opencl.target.batched:
        pytest.skip("only PoCL on x86 runs batches")
    return OpenCLBackend(opencl.device)


@pytest.fixture
def launches(monkeypatch):
    """The number of steps in each launch."""
    sizes, submit = [], batches.BatchDriver._submit
    monkeypatch.setattr(
        batches.BatchDriver, "_submit", lambda *given: [sizes.append(len(given[1].steps)), submit(*given)]
    )
    return sizes


def chain(*channels):
    net = GraphBuilder()
    features = net.input("image", (1, 8, 6, 6))
    for count in channels:
        features = net.conv(features, count)
    return net.finish(features)


def launches_of_a_run(plan, launches):
    plan.prepare()
    launches.clear()
    assert_runs_like_numpy(plan)
    return list(launches)


def test_a_model_runs_in_one_launch(batching, launches):
    assert launches_of_a_run(on(batching, chain(9, 10, 11, 12)), launches) == [4]


def test_a_mostly_new_model_gets_its_own_program_and_a_mostly_known_one_does_not(batching, launches, empty_home):
    on(batching, chain(9, 10, 11)).prepare()
    assert launches_of_a_run(on(batching, chain(9, 12, 13)), launches) == [3]
    assert launches_of_a_run(on(batching, chain(9, 10, 11, 14)), launches) == [3, 1]


def test_layers_that_would_alternate_between_programs_get_one_of_their_own(batching, launches, empty_home):
    on(batching, chain(9, 8)).prepare()
    assert launches_of_a_run(on(batching, chain(*[9, 8, 8] * 4)), launches) == [12]


@pytest.mark.parametrize("workers", [1, 7])
def test_a_batch_finishes_however_many_workers_the_driver_really_runs(batching, workers):
    batching.driver._workers = workers
    assert_runs_like_numpy(on(batching, chain(9, 10, 11, 12)))


def inception_block(axis, reuse=False):
    net = GraphBuilder()
    image = net.input("image", (2, 8, 5, 7))
    left, right = net.conv(image, 19, name="left"), net.op("Relu", net.conv(image, 19), name="right")
    joined = net.op("Concat", left, right, axis=axis, name="joined")
    return net.finish(net.conv(joined, 4), *[net.conv(left, 3)] * reuse)


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_a_concatenation_along_any_axis_runs_no_kernel(opencl, axis):
    graph = inception_block(axis)
    plan, inputs = on(opencl, graph), engine.random_inputs(graph)
    assert [plan.graph.operations[index].type for index in plan.memory.elided] == ["Concat"]
    assert [(place.axis, place.start) for place in plan.memory.slices.values()][1:] == [(axis % 4, (2, 19, 5, 7)[axis])]
    ours, theirs = {}, {}
    plan.run(inputs, poison=True, observer=lambda operand, value: ours.update({operand.name: value}))
    engine.compile(graph, backends=["numpy"]).run(
        inputs, observer=lambda operand, value: theirs.update({operand.name: value})
    )
    for name in ("left", "right", "joined", *graph.output_names):
        assert_close(ours[name], theirs[name])


def test_a_part_with_another_reader_is_copied(opencl):
    plan = on(opencl, inception_block(1, reuse=True))
    assert not plan.memory.slices
    assert not plan.memory.elided
    assert_runs_like_numpy(plan)


def test_the_source_shown_for_a_slice_is_not_that_of_the_dense_kernel(opencl):
    plan = on(opencl, inception_block(1))
    index = plan.graph.defs[next(iter(plan.memory.slices))]
    unit, into = plan.lowered.units[index], plan.memory.slice_of(plan.graph.operations[index])
    assert opencl.call_source(unit, None) == opencl.source(unit) != opencl.call_source(unit, into)


@pytest.mark.parametrize(
    ("listed", "compiled", "machine", "lanes", "accumulators"),
    [(16, 16, "x86_64", 16, 24), (16, 8, "x86_64", 8, 12), (4, 0, "aarch64", 4, 24), (1, 0, "riscv64", 4, 12)],
)
def test_the_target_follows_the_device(opencl, monkeypatch, listed, compiled, machine, lanes, accumulators):
    monkeypatch.setattr("platform.machine", lambda: machine)
    handle = SimpleNamespace(max_compute_units=6, native_vector_width_float=listed, local_mem_size=1 << 20)
    target = target_of(replace(opencl.device, kind="cpu", handle=handle, x86_lanes=compiled))
    assert (target.lanes, target.accumulators, target.threads) == (lanes, accumulators, 6)
    assert 0 < target.cached_bytes < 1 << 20
    assert compiled or not target.batched


def test_joined_kernels_and_a_borrowed_input_give_each_run_its_own_answer(batching):
    graph = chain(9, 10, 11, 12)
    plan, host = on(batching, graph), engine.compile(graph, backends=["numpy"])
    runs = [engine.random_inputs(graph, seed=seed) for seed in (1, 2)]
    copies = [inputs["image"].copy() for inputs in runs]
    outputs = [plan.run(inputs) for inputs in runs]
    for inputs, copy, ours in zip(runs, copies, outputs, strict=True):
        assert (inputs["image"] == copy).all()
        assert_close(*ours.values(), *host.run(inputs).values())
