"""The comparison of a TFLite file with its copy, in each runtime."""

import numpy as np
import pytest

from engine.diffing.outputs import NUMPY, Agreement, Runtime, compare_outputs, micro_runtime, trial_inputs
from engine.errors import RunError
from engine.formats.tflite.editing import open_model
from engine.formats.tflite.writer import write
from engine.rewrites import boundary
from tests.conftest import missing
from tests.diffing.damage import damaged_tflite
from tests.rewrites.networks import Network, bottlenecks
from tests.tflite_models import invoke, litert


@pytest.fixture(params=["numpy", "micro"])
def runtime(request):
    return NUMPY if request.param == "numpy" else micro_runtime() or missing("tflite-micro is not installed")


def test_the_difference_is_litert_s(runtime):
    data = bottlenecks(16)
    copy, _ = damaged_tflite(data, np.random.default_rng(0))
    gaps = [invoke(litert(data), x)[0].astype(int) - invoke(litert(copy), x)[0] for x in trial_inputs(data)]
    agreement = compare_outputs(data, copy, runtime)
    assert (agreement.identical, agreement.within_rounding) == (False, False)
    assert agreement.steps == pytest.approx(np.abs(gaps).max(), abs=1)


def test_an_output_that_was_an_inner_tensor_is_held_to_that_tensor(runtime):
    data = bottlenecks(16)
    model = open_model(data)
    edited = boundary.cut(model, list(model.operators[1].outputs))
    assert compare_outputs(data, write(edited), runtime, edited).identical


def test_inner_tensors_show_a_fault_that_the_output_hides():
    net = Network((1, 4, 4, 2), np.float32)
    inner = net.conv(net.input, 2)
    model = open_model(net.file(net.conv(inner, 2)))
    first, last = (operator.inputs[1] for operator in model.operators)
    model.tensors[last] = model.tensors[model.constant(0 * model.tensors[last].data, np.float32)]
    data = write(model)
    edited = open_model(data)
    edited.tensors[first] = edited.tensors[edited.constant(2 * edited.tensors[first].data, np.float32)]
    assert compare_outputs(data, write(edited), NUMPY, edited).identical
    assert not compare_outputs(data, write(edited), NUMPY, edited, [inner]).within_rounding


def test_a_copy_that_does_not_run_differs_and_an_original_that_does_not_is_not_compared():
    data = bottlenecks(16)

    def run(file, runs):
        if file != data:
            raise RunError("It aborted.")
        return runs

    broken = compare_outputs(data, bottlenecks(24), Runtime("a board", run))
    unknown = compare_outputs(bottlenecks(24), data, Runtime("a board", run))
    assert (broken.identical, broken.within_rounding) == (False, False)
    assert (unknown.identical, unknown.within_rounding) == (None, False)
    assert "the copy does not. It aborted." in str(broken)


@pytest.mark.parametrize(
    ("after", "close"), [([1e-9, 2e-9], False), ([1e-9, np.nan], False), ([1e-9, 1.000001e-9], True)]
)
def test_the_tolerance_of_floats_is_relative(after, close):
    assert Agreement.of("", [(np.array([1e-9, 1e-9]), np.array(after))]).within_rounding == close
