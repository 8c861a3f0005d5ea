import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import engine
from engine.backends.opencl.kernels import PLAIN
from engine.backends.opencl.kernels.registry import Form
from engine.ops import Kind, traits_of
from engine.ops.table import OTHER, declare
from engine.timing import work
from engine.views.graph.dot import to_dot
from tests.plans import assert_same_outputs


def conv_then(type, **attributes):
    net = engine.GraphBuilder()
    return net.finish(net.op(type, net.conv(net.input("image", (1, 4, 6, 6)), 8), **attributes))


@pytest.mark.parametrize("type", ["Mish", "Selu", "Softplus", "Affine", "ScaledTanh"])
def test_an_elementwise_operator_fuses_and_is_estimated_and_drawn(type, opencl):
    graph = conv_then(type)
    plan, inputs = engine.compile(graph, ["numpy", opencl], scheduler="opencl"), engine.random_inputs(graph)
    (unit,) = plan.lowered.units.values()
    assert (unit.label, plan.lowered.backends[unit.index]) == (f"Conv+{type}", opencl)
    assert work(unit).flops == 8 * 36 * (2 * 4 * 9 + traits_of(type).flops)
    assert f"Conv+{type}" in to_dot(plan)
    assert_same_outputs(plan.run(inputs), engine.compile(graph, ["numpy"], policy="debug").run(inputs))


@pytest.mark.parametrize("type", ["Affine", "ScaledTanh"])
def test_an_operator_without_a_schema_gives_what_onnxruntime_gives(type):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in (("x", [2, 3]), ("y", None)))
    graph = helper.make_graph([helper.make_node(type, ["x"], ["y"], alpha=1.5, beta=-0.25)], "one", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)], ir_version=8).SerializeToString()
    inputs = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    plan = engine.compile(engine.load(model), ["numpy"])
    assert plan.model.operands[plan.model.outputs[0]].shape == (2, 3)
    assert_same_outputs(plan.run(inputs), {"y": onnxruntime.InferenceSession(model).run(None, inputs)[0]})


def test_every_elementwise_opencl_kernel_has_the_traits_that_let_it_fuse():
    written = {type for type, operator in PLAIN.items() if operator.form is Form.ELEMENTWISE}
    assert {type for type in written if traits_of(type).kind is not Kind.ELEMENTWISE} == {"Identity"}


def test_traits_are_declared_once():
    with pytest.raises(ValueError, match="traits of Conv are declared twice"):
        declare("Conv", OTHER)
