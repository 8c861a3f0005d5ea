import json

import numpy as np

import engine
from engine.backends.base import Kernel
from engine.export.chrome_trace import chrome_trace
from tests.plans import Chip


class FaultyChip(Chip):
    def compile(self, calls, progress):
        def with_fault(call, kernel):
            kernel.launch()
            if call.unit.lead.type == "MaxPool":
                call.tensors[call.unit.outputs[0].index].array[0, 0, 0, 0] += 1

        kernels = super().compile(calls, progress)
        return [Kernel(lambda pair=pair: with_fault(*pair)) for pair in zip(calls, kernels, strict=True)]


def test_sound_backends_agree_on_every_tensor(opencl):
    result = engine.verify(engine.example("residual_block"), backends=["opencl"])
    assert result.first_problem is None
    assert [c.ran_on for c in result.comparisons] == ["numpy", "numpy", "opencl", "opencl"]


def test_the_first_operation_that_diverges_is_named():
    result = engine.verify(engine.example("branching_cnn"), backends=[FaultyChip()])
    assert str(result).startswith("@2 MaxPool on chip is the first that goes wrong: it differs by 1,")


def test_the_first_operation_that_makes_a_nan_is_named():
    net = engine.GraphBuilder()
    graph = net.finish(net.op("Softmax", net.op("Sqrt", net.op("Flatten", net.input("x", (1, 2))))))
    first = engine.verify(graph, {"x": np.float32([[4, -1]])}, ["numpy"]).first_problem
    assert ("Sqrt" in first.label, first.problem) == (True, "makes a NaN")


def test_a_chrome_trace_keeps_predicted_measured_and_emulated_apart():
    plan = engine.compile(engine.example("diamond"), [Chip()])
    events = json.loads(json.dumps(chrome_trace(plan, plan.trace(engine.random_inputs(plan.model)))))["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    lanes = [(names[e["pid"], 0], names[e["pid"], e["tid"]]) for e in events if e["ph"] == "X" and "Mul" in e["name"]]
    assert lanes == [("predicted", "chip"), ("measured", "chip (emulated on the host)")]


def test_what_follows_from_random_numbers_is_not_compared():
    net = engine.GraphBuilder()
    x = net.op("Softmax", net.input("x", (8,)))
    graph = net.finish(net.op("Add", x, net.op("RandomNormalLike", x)))
    result = engine.verify(graph, backends=[Chip(lacks=["RandomNormalLike"])])
    assert result.first_problem is None
    assert [c.label for c in result.comparisons if c.backend == "chip"] == ["Softmax"]
