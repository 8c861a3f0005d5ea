"""A clock that only kernels advance, so that every figure is exact, and backends that run on it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from engine.backends import Refusal, base, resolve
from engine.backends.described.emulated import EmulatedBackend
from engine.frontend.builder import GraphBuilder
from engine.measure import measuring

HOST_US = {"Softmax": 1000, "CumSum": 5000, "Pad": 700}
DEVICE_US = {"Softmax": 2000, "CumSum": 1000, "Pad": 100}


class Clock:
    def __init__(self):
        self.us = 0
        self.switch_us = 0  # what a kernel loses when the one before ran elsewhere
        self.hiccups = itertools.repeat(0)
        self.slowdown = lambda: 1
        self.lost_share = lambda: 0.0  # to other programs
        self._last = None

    def timed(self, backend, compile, costs):
        def spend(type):
            self.us += costs[type] * self.slowdown() + next(self.hiccups)
            self.us += self.switch_us if self._last is not backend else 0
            self._last = backend

        def slowed(call, kernel):
            return replace(kernel, launch=lambda: (spend(call.unit.label), kernel.launch()))

        return lambda calls, progress: list(map(slowed, calls, compile(calls, progress)))


class Device(EmulatedBackend):
    name = memory = "device"
    identity = "a device on the made-up clock"
    rates = resolve("numpy").rates
    emulated = False

    def refusal(self, node):
        if node.attributes.get("mode") == "reflect":
            return Refusal("no reflection")
        return None if node.type in DEVICE_US else Refusal("no kernel", whole_type=True)


@pytest.fixture
def clock(monkeypatch):
    clock, host = Clock(), resolve("numpy")
    monkeypatch.setattr(base, "perf_counter_ns", lambda: clock.us * 1000)
    monkeypatch.setattr(measuring, "lost_share", lambda before, after, on_host: clock.lost_share())
    monkeypatch.setattr(measuring, "sleep", lambda seconds: None)
    monkeypatch.setattr(host, "compile", clock.timed(host, host.compile, {**HOST_US, "Hardmax": 300}), raising=False)
    return clock


@pytest.fixture
def backends(clock):
    device = Device()
    device.compile = clock.timed(device, device.compile, DEVICE_US)
    return ["numpy", device]


def chain(*types):
    """Each operation has an output of another shape than the model's input and output."""
    net = GraphBuilder()
    value = net.op("Pad", net.input("x", (1, 4)), [0, 0, 0, 1])
    for type in types:
        value = net.op(type, value, *[np.array(1)] * (type == "CumSum"))
    return net.finish(net.op("Pad", value, [0, 0, 0, 1]))


def unit_us(times, backend):
    return {record.operation: record.us for record in times if record.backend == backend and not record.destination}
