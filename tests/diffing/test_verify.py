import json

import numpy as np
import pytest

import engine
from engine.backends.base import Kernel
from engine.export.chrome_trace import chrome_trace
from engine.views.panels.verification import verification_sheet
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
    assert [c.label for c in result.comparisons if c.problem] == ["MaxPool"], "later operations are not blamed for it"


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


class Device(Chip):
    """Stands for real hardware. It adds `error` to the first element of each result of one type of operation."""

    emulated = False

    def __init__(self, type, error):
        super().__init__()
        self.type, self.error = type, error

    def compile(self, calls, progress):
        def launch(call, kernel):
            kernel.launch()
            if call.unit.lead.type == self.type:
                call.tensors[call.unit.outputs[0].index].array[0] += self.error

        return [
            Kernel(lambda pair=pair: launch(*pair))
            for pair in zip(calls, super().compile(calls, progress), strict=True)
        ]


def quantized_round_trip():
    net, scale = engine.GraphBuilder(), (np.float32(0.25), np.int8(0))
    stored = net.op("QuantizeLinear", net.op("CumSum", net.input("x", (2,)), np.int64(0)), *scale)
    return net.finish(net.op("DequantizeLinear", stored, *scale, name="y"))


@pytest.mark.parametrize("device", [Device("CumSum", 1e-6), Device("QuantizeLinear", 1)])
def test_a_value_that_rounds_to_the_next_step_is_drift_and_no_problem(device):
    result = engine.verify(quantized_round_trip(), {"x": [0.125, 1]}, [device])
    assert result.first_problem is None
    assert (result.comparisons[-1].error, result.comparisons[-1].drift) == (0, 0.25)
    assert "the output 'y' differs by 0.25" in str(result)


@pytest.mark.parametrize(
    ("type", "error", "problem"),
    [
        ("QuantizeLinear", 2, "differs by 2, where 1 is allowed"),
        ("DequantizeLinear", 0.25, "differs by 0.25, where 0.000101 is allowed"),
        ("DequantizeLinear", np.nan, "makes a NaN"),
        ("DequantizeLinear", np.inf, "differs by inf, where 0.000101 is allowed"),
    ],
)
def test_a_wrong_kernel_among_quantised_ones_is_named(type, error, problem):
    first = engine.verify(quantized_round_trip(), {"x": [0.125, 1]}, [Device(type, error)]).first_problem
    assert (first.label, first.ran_on, first.problem) == (type, "chip", problem)


@pytest.mark.parametrize("backend", ["gpu", Chip("gpu")])
def test_a_chip_that_is_not_here_is_not_said_to_agree(backend):
    result = engine.verify(engine.example("diamond"), backends=[backend])
    assert result.first_problem is None
    assert "agree" not in str(result)
    assert "Host kernels stand in for gpu" in str(result)
    plan = engine.compile(engine.example("diamond"), ["numpy"])
    assert not any(block.rows for block in verification_sheet(result, plan).blocks)


def test_only_what_a_backend_ran_counts_as_its_agreement():
    device = Device(None, 0)
    device.lacks = ["CumSum", "DequantizeLinear"]
    assert "(1 compared)" in str(engine.verify(quantized_round_trip(), backends=[device]))
