"""The scheduling problem and the lowered plan are two accounts of one thing, so they must agree."""

import random

import numpy as np
import pytest

import engine
from engine.backends import resolve
from engine.schedule import SCHEDULERS, violations

EXECUTORS = ("linear", "dataflow", "parallel")
GPU = resolve("gpu").replace(link_us=2, launch_us=1)
OTHER = GPU.replace(name="other", layout="NCHW", link_gbps=30, gflops=150).without("Add")


def tangle(seed):
    """Operations that read any earlier tensors, with outputs that are also read, repeated, or never computed."""
    chance = random.Random(seed)
    net = engine.GraphBuilder("tangle")
    tensors = [net.input("x", (1, 8, 32, 32))]
    for _ in range(14):
        first, second = chance.choice(tensors[-4:]), chance.choice(tensors)
        kind = chance.choice(["Conv", "Conv", "Add", "Mul", "Relu", "Softsign"])
        inputs = (first, second) if kind in ("Add", "Mul") else (first,)
        tensors.append(net.conv(first, 8) if kind == "Conv" else net.op(kind, *inputs))
    return net.finish(*tensors[-3:], chance.choice(tensors[:5]))


def assert_agree(plan):
    problem, result = plan.placement.problem, plan.placement.schedule
    assert violations(problem, result) == []
    assert plan.predicted_us == pytest.approx(result.makespan, rel=1e-9)
    assert len(plan.lowered.permutes) == len(result.transfers)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("scheduler", [*SCHEDULERS, "gpu"])
def test_the_makespan_is_the_lowered_plans_prediction(scheduler, executor):
    for seed in range(2):
        graph = tangle(seed)
        assert_agree(engine.compile(graph, ["numpy", GPU, OTHER], None, scheduler, executor, time_limit=0.3))


@pytest.mark.parametrize("executor", EXECUTORS)
def test_also_for_any_placement(executor):
    for seed in range(10):
        chance = random.Random(seed)
        plan = engine.compile(tangle(seed), ["numpy", GPU, OTHER], executor=executor, policy="debug")
        pins = {index: chance.choice(list(times)) for index, times in plan.candidates.times.items()}
        pinned = plan.replan(pins=pins)
        assert_agree(pinned)
        assert {index: pinned.lowered.backends[index].name for index in pins} == pins


def test_a_plan_whose_backends_overlap_is_faster_and_gives_the_same_outputs():
    graph = tangle(1)
    linear = engine.compile(graph, ["numpy", GPU, OTHER])
    parallel = linear.replan(executor="parallel")
    assert parallel.predicted_us < linear.predicted_us
    inputs = engine.random_inputs(graph)
    expected = engine.compile(graph, ["numpy"]).run(inputs)
    for name, output in parallel.run(inputs).items():
        np.testing.assert_allclose(output, expected[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("name", ["coral_movenet_single_pose_lightning_ptq", "tflm_dtln_noise_suppression"])
def test_also_for_real_models_with_fallbacks_and_states(shared_data, name, executor):
    plan = engine.compile(engine.load(shared_data / "tflite" / f"{name}.tflite"), ["numpy", "npu", "dsp"])
    for scheduler in ("best", "delegate"):
        assert_agree(plan.replan(scheduler=scheduler, executor=executor))
