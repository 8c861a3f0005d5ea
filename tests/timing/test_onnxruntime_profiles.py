"""Real profiles of ONNX Runtime, at each level of its optimiser."""

import json

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import engine
from engine.errors import FileFormatError
from engine.timing import ExecTime
from tests.timing.test_formats import planned_us

LEVELS = ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"]


def model_of(nodes, shape, weights=()):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, each) for name, each in (("x", shape), ("y", None)))
    graph = helper.make_graph(nodes, "net", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def classifier(named=True, channels=12, convolutions=2, batch=1):
    chance = np.random.default_rng(0)
    shapes = {f"w{n}": (channels, channels, 3, 3) for n in range(convolutions)} | {"m": (channels, 10), "b": (10,)}
    weights = [numpy_helper.from_array(chance.random(shape, np.float32), name) for name, shape in shapes.items()]
    steps = [step for n in range(convolutions) for step in (("Conv", [f"w{n}"], {"pads": [1] * 4}), ("Relu", [], {}))]
    steps += [("GlobalAveragePool", [], {}), ("Reshape", ["flat"], {}), ("MatMul", ["m"], {}), ("Add", ["b"], {})]
    tensors = ["x", *(f"t{n}" for n in range(1, len(steps))), "y"]
    nodes = [helper.make_node("Constant", [], ["flat"], value=numpy_helper.from_array(np.array([-1, channels])))]
    for n, (type, extra, attributes) in enumerate(steps):
        nodes.append(helper.make_node(type, [tensors[n], *extra], [tensors[n + 1]], f"layer{n}" * named, **attributes))
    return model_of(nodes, (batch, channels, 8, 8), weights)


@pytest.fixture
def profile(tmp_path):
    def events_of(model, level="ORT_ENABLE_ALL", shape=(1, 12, 8, 8)):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run(None, {"x": np.ones(shape, np.float32)})
        with open(session.end_profiling()) as file:
            return [event for event in json.load(file) if event["name"].endswith("_kernel_time")]

    return events_of


def load(events, graph):
    return ExecTime.load(json.dumps(events).encode(), graph=graph)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("named", [True, False])
def test_every_kernel_counts_once_and_towards_its_own_layer(profile, level, named):
    model = classifier(named)
    events, graph = profile(model, level), engine.load(model)
    products = [event for event in events if any(word in event["args"]["op_name"] for word in ("Conv", "Gemm", "Mat"))]
    for event in events:
        event["dur"] = 1000 * (1 + products.index(event)) if event in products else 1
    planned = planned_us(graph, load(events, graph), "onnxruntime")
    assert [us // 1000 for us in planned] == [1, 0, 2, 0, 0, 0, 3, 0]
    assert sum(planned) == sum(event["dur"] for event in events)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("other", [{"channels": 40}, {"convolutions": 1}, {"convolutions": 3}])
def test_another_models_profile_is_refused_even_if_its_names_are_the_same(profile, named, other):
    with pytest.raises(FileFormatError, match=r"not a profile of .* another model's"):
        load(profile(classifier(named)), engine.load(classifier(named, **other)))


def test_a_profile_at_other_input_shapes_gives_no_exact_times(profile):
    model = classifier(batch="batch")
    times = load(profile(model, "ORT_ENABLE_BASIC", (4, 12, 8, 8)), engine.load(model))
    assert {record.signature for record in times} == {""}
    assert "other input shapes" in times.notes[0]


def test_the_kernels_of_a_branch_count_only_in_their_if(profile):
    result = helper.make_tensor_value_info("r", TensorProto.FLOAT, (1, 12, 8, 8))
    branch = helper.make_graph([helper.make_node("Tanh", ["x"], ["r"])], "branch", [], [result])
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["top"], keepdims=0),
        helper.make_node("Cast", ["top"], ["condition"], to=TensorProto.BOOL),
        helper.make_node("If", ["condition"], ["y"], then_branch=branch, else_branch=branch),
    ]
    model = model_of(nodes, (1, 12, 8, 8))
    events, graph = profile(model), engine.load(model)
    outer = [event["dur"] for event in events if event["args"]["op_name"] != "Tanh"]
    assert len(outer) < len(events)
    assert planned_us(graph, load(events, graph), "onnxruntime") == outer
