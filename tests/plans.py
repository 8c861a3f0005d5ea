"""Random graphs, a device that needs no driver, and the rules that every plan must obey."""

import random
import time
from itertools import combinations

import numpy as np

from engine import GraphBuilder
from engine.backends.base import Kernel, Rates, Refusal
from engine.backends.described.emulated import EmulatedBackend
from engine.ir import Layout


class Chip(EmulatedBackend):
    """Memory and cores of its own, channels-last. `before(unit)` is called ahead of each of its kernels."""

    rates = Rates(gflops=500, memory_gbps=50, launch_us=1, link_gbps=10, link_us=1)
    layout = Layout.NHWC
    identity = "a test's chip"

    def __init__(self, name="chip", lacks=(), before=None):
        self.name = self.memory = self.resource = name
        self.lacks = lacks
        self.before = before or (lambda unit: None)

    def refusal(self, node):
        return Refusal(f"it lacks {node.type}") if node.type in self.lacks else None

    def compile(self, calls, progress):
        kernels = super().compile(calls, progress)
        return [
            Kernel(lambda unit=call.unit, kernel=kernel: (self.before(unit), kernel.launch()))
            for call, kernel in zip(calls, kernels, strict=True)
        ]


def dawdling(seed):
    delays = random.Random(seed)
    return lambda unit: time.sleep(delays.choice([0, 0, 0.0005, 0.002]))


def random_graph(seed, operations=12):
    """Few distinct shapes, so that kernels are shared, but every kind of edge: fan-out, repeats, views, odd outputs."""
    choose = random.Random(seed)
    net = GraphBuilder(f"random_{seed}", seed)
    tensors = [net.input("a", (1, 8, 4, 6)), net.input("b", (1, 8, 4, 6))]

    def pick():
        return choose.choice(tensors[-4:] if choose.random() < 0.7 else tensors)

    makers = [
        lambda: net.conv(pick(), 8),
        lambda: net.op(choose.choice(["Relu", "Tanh"]), pick()),
        lambda: net.op(choose.choice(["Add", "Sub"]), pick(), pick()),
        lambda: net.op("Mul", pick(), net.weights(8, 1, 1)),
        lambda: net.op("MaxPool", pick(), kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
        lambda: net.conv(net.op("Concat", pick(), pick(), axis=1), 8, kernel=1),
        lambda: net.op("Reshape", net.op("Softmax", net.op("Reshape", pick(), [8, 24])), [1, 8, 4, 6]),
    ]
    for _ in range(operations):
        tensors.append(choose.choice(makers)())
    return net.finish(tensors[-1], *choose.sample(tensors, 2))


def randomly_placed(plan, seed):
    choose = random.Random(seed)
    return plan.replan(pins={index: choose.choice(sorted(times)) for index, times in plan.candidates.times.items()})


def assert_same_outputs(found, expected):
    assert list(found) == list(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-6 + 1e-4 * np.abs(value).max(), err_msg=name)


def assert_sound(plan):
    """Judged from `to_dict` alone, as an outside program would."""
    plan = plan.to_dict()
    operands = {operand["id"]: operand for operand in plan["operands"]}
    born = dict.fromkeys(plan["inputs"].values(), 0)
    last_used, permuted = {}, set()
    for position, operation in enumerate(plan["operations"]):
        inputs = [operands[index] for index in operation["inputs"] if index is not None]
        outputs = [operands[index] for index in operation["outputs"] if index is not None]
        assert all(operand["constant"] or operand["id"] in born for operand in inputs), "used before its def"
        if operation["type"] == "Permute":
            (source,), (copy,) = inputs, outputs
            assert not source["constant"]
            assert source["backend"] != copy["backend"]
            assert (source["id"], copy["backend"]) not in permuted, "one Permute an operand and destination"
            permuted.add((source["id"], copy["backend"]))
        else:
            assert {operand["backend"] for operand in inputs + outputs} == {operation["backend"]}, "a bare crossing"
        last_used.update({operand["id"]: position for operand in inputs})
        born.update({operand["id"]: position for operand in outputs})
    last_used.update(dict.fromkeys(plan["outputs"].values(), len(plan["operations"]) - 1))
    assert {operands[index]["backend"] for index in [*plan["inputs"].values(), *plan["outputs"].values()]} == {"numpy"}

    housed = []
    for arena in plan["arenas"]:
        assert arena["lower_bound"] <= arena["bytes"]
        for buffer in arena["buffers"]:
            assert 0 <= buffer["offset"] <= arena["bytes"] - buffer["size"]
            for index in buffer["operands"]:
                housed.append(index)
                assert operands[index]["backend"] == arena["backend"]
                assert operands[index]["bytes"] <= buffer["size"]
                assert buffer["lower"] <= born[index] <= last_used.get(index, born[index]) < buffer["upper"]
        for a, b in combinations(arena["buffers"], 2):
            together = a["lower"] < b["upper"] and b["lower"] < a["upper"]
            assert not together or a["offset"] + a["size"] <= b["offset"] or b["offset"] + b["size"] <= a["offset"]
    assert sorted(housed) == sorted(born)
