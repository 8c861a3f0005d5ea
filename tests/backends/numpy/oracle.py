"""One operation, run in a plan on the numpy backend and by onnxruntime."""

import tracemalloc

import numpy as np
from onnx import helper, numpy_helper

import engine
from tests.onnx_models import oracle


class Constant:
    """Marks an input as an initializer."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.uint8, low=None, high=None, seed=0):
    """Integers from the type's whole range, or from [low, high)."""
    limits = np.iinfo(dtype)
    bounds = (limits.min if low is None else low, limits.max + 1 if high is None else high)
    return np.random.default_rng([seed, *shape]).integers(*bounds, shape).astype(dtype)


def model_of(nodes, feeds, outputs, constants, opset_version, ml_version=3):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    initializers = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "case", inputs, map(helper.make_empty_tensor_value_info, outputs), initializers)
    versions = {"": opset_version, "com.microsoft": 1, "ai.onnx.ml": ml_version}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def single(type, inputs, outputs=1, opset_version=21, ml_version=3, **attributes):
    """A model of one operation, and its feeds. `outputs` is their number, or their names."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    constants = {name: x.value for name, x in given.items() if isinstance(x, Constant)}
    feeds = {name: np.asarray(x) for name, x in given.items() if name not in constants}
    results = [f"y{position}" for position in range(outputs)] if isinstance(outputs, int) else outputs
    domain, _, name = type.rpartition(".")
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    return model_of([node], feeds, filter(None, results), constants, opset_version, ml_version), feeds


def plan_of(model, **options):
    return engine.compile(engine.load(model), backends=["numpy"], **options)


def backends_of(plan):
    return {operation["backend"] for operation in plan.to_dict()["operations"]}


def assert_close(ours, theirs, steps=0):
    """Floats within the project's tolerance of the largest magnitude, and integers within `steps`."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind == "f":
        share = 1e-2 if theirs.dtype == np.float16 else 1e-4
        largest = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6 + share * largest)
    elif steps:
        assert np.abs(ours.astype(np.int64) - theirs).max(initial=0) <= steps
    else:
        np.testing.assert_array_equal(ours, theirs)


def assert_model_agrees(model, feeds, steps=0):
    plan = plan_of(model)
    assert backends_of(plan) <= {"numpy"}
    outputs = plan.run(feeds, poison=True)
    for ours, theirs in zip(outputs.values(), oracle(model)(feeds).values(), strict=True):
        assert_close(ours, theirs, steps)
    return plan


def assert_agrees(type, *inputs, steps=0, **options):
    assert_model_agrees(*single(type, inputs, **options), steps)


def peak_bytes(function):
    """The most that a second call allocates: the first packs the weights."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
