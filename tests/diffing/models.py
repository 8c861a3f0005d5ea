"""Small float models with the troubles that quantising real ones brings, and inputs for them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class OnnxModel:
    def __init__(self, seed=0, **inputs):
        self.random, self.inputs, self.nodes, self.constants = np.random.default_rng(seed), inputs, [], []

    def weights(self, *shape, fan_in=1):
        return self.random.standard_normal(shape) / np.sqrt(fan_in)

    def node(self, type, name, *inputs, **attributes):
        """An input is a tensor's name, or a constant. The result is called after the node."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.float32(value), f"c{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(type, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def conv(self, name, x, channels_in, channels, *bias):
        return self.node("Conv", name, x, self.weights(channels, channels_in, 1, 1, fan_in=channels_in), *bias)

    def dense(self, name, x, width=16):
        return self.node("MatMul", name, x, self.weights(width, width, fan_in=width))

    def file(self, *outputs):
        ports = (
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
            for shapes in (self.inputs, dict.fromkeys(outputs))
        )
        graph = helper.make_graph(self.nodes, "model", *ports, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model).SerializeToString()

    def samples(self, count=4):
        return [{name: np.float32(self.weights(*shape)) for name, shape in self.inputs.items()} for _ in range(count)]


def detector():
    """Four boxes in pixels and four scores, joined and then rearranged. The scores are `[..., 4:]`."""
    net = OnnxModel(x=(1, 3, 8, 8))
    x = net.node("Relu", "relu", net.conv("stem", "x", 3, 8))
    boxes = net.node("Mul", "boxes", net.node("Sigmoid", "box_gate", net.conv("box", x, 8, 4)), 640)
    scores = net.node("Sigmoid", "scores", net.conv("classes", x, 8, 4))
    joined = net.node("Concat", "join", boxes, scores, axis=1)
    return net.file(net.node("Transpose", "last", joined, perm=[0, 2, 3, 1])), net.samples()


def attention(layers=2):
    """A mask of −10,000 is added to each layer's scores."""
    net, x = OnnxModel(x=(1, 8, 16), mask=(1, 1, 8)), "x"
    for n in range(layers):
        query, key, value = (net.dense(f"{name}{n}", x) for name in ("query", "key", "value"))
        scores = net.node("MatMul", f"scores{n}", query, net.node("Transpose", f"turn{n}", key, perm=[0, 2, 1]))
        masked = net.node("Add", f"masked{n}", net.node("Mul", f"scaled{n}", scores, 0.25), "mask")
        mixed = net.node("MatMul", f"mixed{n}", net.node("Softmax", f"softmax{n}", masked), value)
        x = net.node("LayerNormalization", f"norm{n}", net.node("Add", f"sum{n}", x, mixed), np.ones(16))
    mask = np.float32([[[0] * 6 + [-1e4] * 2]])
    return net.file(net.dense("head", x)), [sample | {"mask": mask} for sample in net.samples()]


def dead_gate():
    """`dead` gives about 1e-20 to a Sigmoid, so nothing that happens to it matters."""
    net = OnnxModel(x=(1, 3, 8, 8))
    x = net.conv("stem", "x", 3, 8)
    dead = net.node("Conv", "dead", x, net.weights(8, 8, 1, 1) * 1e-20)
    x = net.node("Mul", "gated", x, net.node("Sigmoid", "gate", dead))
    return net.file(net.conv("head", net.conv("culprit", x, 8, 8), 8, 4)), net.samples()


def changed(data, change):
    model = onnx.load_from_string(data)
    change(model.graph)
    return model.SerializeToString()


def scale_constant(graph, name, factor):
    constant = next(each for each in graph.initializer if each.name == name)
    constant.CopyFrom(numpy_helper.from_array(np.float32(numpy_helper.to_array(constant) * factor), name))
