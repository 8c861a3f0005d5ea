import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest

import engine
from engine.compiler.options import EXECUTORS
from engine.errors import RunError
from tests.onnx_models import floats, model
from tests.plans import Chip, assert_same_outputs, assert_sound, dawdling, random_graph, randomly_placed


def two_branches():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 8, 64, 64))
    return net.finish(net.conv(x, 8, name="left"), net.conv(x, 8, name="right"))


@pytest.mark.parametrize("seed", range(25))
def test_all_executors_agree_over_random_placements_and_delays(seed):
    graph = random_graph(seed)
    inputs = engine.random_inputs(graph, seed)
    expected = engine.compile(graph, ["numpy"], policy="debug", views=False, planner="bump").run(inputs)
    chips = [Chip("one", before=dawdling(seed)), Chip("two", before=dawdling(-seed - 1))]
    for executor in EXECUTORS:
        plan = randomly_placed(engine.compile(graph, ["numpy", *chips], executor=executor), seed)
        assert_sound(plan)
        for _ in range(3):
            assert_same_outputs(plan.run(inputs), expected)


@pytest.mark.parametrize("seed", range(25))
def test_under_parallel_no_interleaving_has_two_buffers_alive_in_the_same_bytes(seed):
    plan = engine.compile(random_graph(seed), ["numpy", Chip("one"), Chip("two")], executor="parallel")
    plan = randomly_placed(plan, seed)
    graph, before, last_on = plan.graph, {}, {}
    for index in graph.operations:
        worker = plan.lowered.backends[index].name
        direct = {*graph.predecessors[index], *last_on.get(worker, ())}
        before[index] = direct.union(*(before[earlier] for earlier in direct))
        last_on[worker] = [index]

    def touching(buffer):
        return {
            step
            for x in plan.memory.operands_in(buffer)
            for step in (*graph.uses[x], graph.defs.get(x))
            if step is not None
        }

    shared = 0
    for arena in plan.memory.arenas:
        for (a, a_at), (b, b_at) in combinations(sorted(arena.placed(), key=lambda pair: pair[0].lower), 2):
            if a_at < b_at + b.size and b_at < a_at + a.size:
                shared += 1
                assert all(touching(a) <= before[step] for step in touching(b))
    assert shared, "memory is reused under the parallel executor too"


def test_parallel_really_runs_two_backends_at_once():
    meeting = threading.Barrier(2, timeout=30)
    chips = [Chip(name, before=lambda unit: meeting.wait()) for name in ("one", "two")]
    plan = engine.compile(two_branches(), chips, executor="parallel", pins={0: "one", 1: "two"})
    assert list(plan.run(engine.random_inputs(plan.model))) == ["left", "right"]


def test_overlap_is_predicted_only_between_separate_cores_under_parallel():
    def overlap(executor, resource):
        one, two = Chip("one"), Chip("two")
        one.rates = two.rates = replace(Chip.rates, gflops=1)
        two.resource = resource
        timeline = engine.compile(two_branches(), [one, two], executor=executor, pins={0: "one", 1: "two"}).timeline
        return timeline[0].start_us < timeline[1].end_us and timeline[1].start_us < timeline[0].end_us

    assert [overlap("parallel", "two"), overlap("parallel", "one"), overlap("linear", "two")] == [True, False, False]


def test_dataflow_takes_the_longest_path_first():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 8, 64, 64))
    graph = net.finish(net.op("Neg", x), net.conv(net.conv(x, 8), 8))
    orders = [engine.compile(graph, ["numpy"], executor=executor).lowered.order for executor in ("linear", "dataflow")]
    assert orders == [(0, 1, 2), (1, 2, 0)]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_failing_kernel_stops_the_run_with_its_name_and_the_next_run_works(executor):
    faults = [OSError("the chip caught fire")]

    def fail_once(unit):
        if faults:
            raise faults.pop()

    backends = ["numpy", Chip(before=fail_once)]
    plan = engine.compile(two_branches(), backends, executor=executor, pins={0: "numpy", 1: "chip"})
    inputs = engine.random_inputs(plan.model)
    with pytest.raises(RunError, match="@1 Conv 'right' failed on chip: the chip caught fire"):
        plan.run(inputs)
    assert_same_outputs(plan.run(inputs), plan.replan(pins={}, scheduler="numpy").run(inputs))


@pytest.mark.parametrize("executor", ["linear", "dataflow"])
def test_what_is_drawn_is_what_runs(executor):
    ran = []
    plan = engine.compile(random_graph(3), [Chip(before=lambda unit: ran.append(unit.index))], executor=executor)
    trace = plan.trace(engine.random_inputs(plan.model))
    drawn = plan.to_dict()["operations"]
    assert ran == [step["id"] for step in drawn if step["backend"] == "chip" and not step["view"]]
    assert [(event.operation, event.backend) for event in trace.events] == [(s["id"], s["backend"]) for s in drawn]
    assert all(a.start_us <= a.end_us <= b.start_us <= trace.total_us for a, b in pairwise(trace.events))
    assert all(event.emulated for event in trace.events)


def test_threads_may_share_a_plan():
    plan = engine.compile(random_graph(1), [Chip(before=dawdling(0))])
    inputs = [engine.random_inputs(plan.model, seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(plan.run, inputs))
    for given, found in zip(inputs, together, strict=True):
        assert_same_outputs(found, plan.run(given))


def test_poison_exposes_a_plan_that_frees_a_tensor_too_early():
    plan = engine.compile(engine.example("diamond"), ["numpy"], policy="debug", planner="bump", views=False)
    (arena,) = plan.memory.arenas
    cut_short = [replace(b, upper=b.lower + 1) if b.tensor == 1 else b for b in arena.buffers]
    broken = engine.Plan(
        replace(plan.session.blueprint, memory=replace(plan.memory, arenas=(replace(arena, buffers=tuple(cut_short)),)))
    )
    inputs = engine.random_inputs(plan.model)
    assert np.isfinite(broken.run(inputs)["y"]).all()
    assert np.isnan(broken.run(inputs, poison=True)["y"]).all()


def test_other_sizes_of_a_free_dimension_are_planned_for_once():
    net = engine.GraphBuilder()
    plan = engine.compile(net.finish(net.op("Neg", net.input("x", ("n", 2)), name="y")), ["numpy"])
    for rows in (1, 5, 0, 5):
        inputs = {"x": np.ones((rows, 2), np.float32)}
        np.testing.assert_array_equal(plan.run(inputs)["y"], -inputs["x"])
    assert plan.fitting(inputs).session is plan.fitting(inputs).session is not plan.session


def test_a_model_that_no_default_shape_fits_is_planned_once_it_has_inputs():
    # The search for default sizes never changes a batch.
    graph = engine.load(model("(float[N,batch] x) => (y) { y = MatMul(x, w) }", w=floats(7, 3)))
    plan, inputs = engine.compile(graph, ["numpy", Chip()], scheduler="chip"), {"x": floats(2, 7)}
    assert [backend.name for backend in plan.lowered.backends.values()] == ["numpy"]
    assert plan.fitting(inputs).lowered.backends[0].name == "chip"
    np.testing.assert_allclose(plan.run(inputs)["y"], inputs["x"] @ floats(7, 3), rtol=1e-5)
