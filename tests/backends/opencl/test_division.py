"""Quantisation is exact even on a device whose division is not."""

from string import Template

import numpy as np
import pytest

import engine
from engine.backends.opencl import driver
from engine.backends.opencl.backend import OpenCLBackend
from engine.backends.opencl.kernels import functions

SCALES = np.float32([0.03, 1 / 255, 7.7])


def wrong_steps(opencl):
    """How many values near half way between two steps the device quantises differently from IEEE division."""
    halves = (np.arange(-128, 128, dtype=np.float32) + np.float32(0.5)) * SCALES[:, None]
    near = (halves.view(np.int32)[..., None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32).reshape(3, -1)
    values = np.hstack([near, np.float32([[0, np.inf, -np.inf, 3e38, -3e38]] * 3)])
    net = engine.GraphBuilder()
    inputs = [net.input(f"x{n}", row.shape) for n, row in enumerate(values)]
    graph = net.finish(*(net.op("QuantizeLinear", x, s, np.int8(0)) for x, s in zip(inputs, SCALES, strict=True)))
    plan = engine.compile(graph, ["numpy", OpenCLBackend(opencl.device)], scheduler="opencl")
    steps = np.array(list(plan.run({x.name: row for x, row in zip(inputs, values, strict=True)}).values()))
    with np.errstate(over="ignore"):
        return np.count_nonzero(steps != np.rint(values / SCALES[:, None]).clip(-128, 127))


def test_quantisation_is_exact_on_this_device(opencl):
    assert wrong_steps(opencl) == 0


@pytest.mark.parametrize("factor", ["1.0000002f", "0.9999998f"])
def test_an_inexact_division_is_corrected(opencl, monkeypatch, factor):
    inexact = Template(functions._DIVIDE.template.replace("/ y", f"/ y * {factor}"))
    monkeypatch.setitem(functions._DEFINITIONS, "divide", (inexact,))
    monkeypatch.setattr(driver, "_division_option", lambda device: "")
    assert wrong_steps(opencl) > 0
    monkeypatch.setattr(driver, "_division_option", lambda device: "-DINEXACT_DIVISION")
    assert wrong_steps(opencl) == 0
