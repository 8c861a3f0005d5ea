import re
from collections import Counter

import numpy as np
import onnx
import pytest

from benchmarks.conformance import KNOWN_DIFFERENCES, Verdict, judge, operator_cases
from engine import onnx_backend
from engine.errors import InputError, OptionError
from tests.backends.numpy.oracle import normal, single

A, B = normal(2, 3), normal(3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_operator_cases_of_onnx():
    outcomes = [judge(case) for case in operator_cases()]
    assert [outcome for outcome in outcomes if outcome.verdict in (Verdict.WRONG, Verdict.CRASHED)] == []
    counts = Counter(outcome.verdict for outcome in outcomes)
    assert counts[Verdict.OWN] >= 2100
    assert counts[Verdict.OWN] + counts[Verdict.REFERENCE] >= 2180
    for pattern in KNOWN_DIFFERENCES:
        assert any(re.fullmatch(pattern, outcome.case) for outcome in outcomes), f"{pattern} names no case"


def test_inputs_go_by_position_or_name_and_outputs_too():
    model, feeds = single("Sub", [A, B])
    prepared = onnx_backend.prepare(model, "CPU", backends=["numpy"], planner="bump")
    assert prepared.plan.options.planner == "bump"
    for inputs in (feeds, [A, B], [onnx.numpy_helper.from_array(A), B]):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], A - B)
        assert outputs["y0"] is outputs[0]
    with pytest.raises(InputError, match=r"takes 2 inputs \(x0, x1\) but was given 1"):
        prepared.run([A])


def test_run_node_means_what_its_opset_meant():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"], axis=1), normal(2, 3, 4)
    (old,) = onnx_backend.run_node(node, [x], opset_version=11, backends=["numpy"])
    (new,) = onnx_backend.run_node(node, [x], backends=["numpy"])
    np.testing.assert_allclose(old.sum(axis=(1, 2)), 1, rtol=1e-6)
    np.testing.assert_allclose(new.sum(axis=1), 1, rtol=1e-6)


def test_what_it_cannot_do():
    known, unknown = single("Relu", [A])[0], single("com.microsoft.Mystery", [A])[0]
    assert onnx_backend.is_compatible(known, backends=["numpy"])
    assert not onnx_backend.is_compatible(unknown, backends=["numpy"])
    assert not onnx_backend.supports_device("CUDA")
    with pytest.raises(OptionError, match="no device 'CUDA'"):
        onnx_backend.prepare(known, "CUDA")
