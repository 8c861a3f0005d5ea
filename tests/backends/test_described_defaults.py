"""A rule judges what an operation does, however its attributes are written."""

import numpy as np
import pytest

from engine.backends import resolve
from tests.backends.test_described import node_of

IMAGE, FILTERS = (1, 4, 6, 6), np.ones((4, 4, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("node", "name", "right", "wrong"),
    [
        (node_of("Softmax", shape=(2, 3, 4)), "axis", [-1], [1]),
        (node_of("Softmax", shape=(2, 3, 4)), "axis", [2], [0]),
        (node_of("Softmax", shape=(2, 3)), "axis", [1], [2]),
        (node_of("Softmax", shape=(2, 3, 4), axis=1), "axis", [-2], [-1]),
        (node_of("LeakyRelu"), "alpha", [0.01], [0.2]),
        (node_of("Gelu"), "approximate", ["none"], ["tanh"]),
        (node_of("Transpose", shape=(2, 3)), "perm", [0, 1], [0]),
        (node_of("MaxPool", shape=IMAGE, kernel_shape=(2, 2)), "ceil_mode", [0], [1]),
        (node_of("Conv", FILTERS, shape=IMAGE), "kernel_shape", [3], [1]),
        (node_of("Conv", FILTERS, shape=IMAGE), "auto_pad", ["VALID"], ["SAME_UPPER"]),
        (node_of("Conv", FILTERS, shape=IMAGE, auto_pad="SAME_UPPER"), "pads", [1], [0]),
    ],
)
def test_an_attribute_is_judged_by_its_meaning(node, name, right, wrong):
    def refusal(allowed):
        return resolve("gpu").replace(operations={node.type: {"attributes": {name: allowed}}}).refusal(node)

    assert refusal(right) is None
    assert f"with {name} {wrong[0]}, not" in refusal(wrong).reason
