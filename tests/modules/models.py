"""Models with modules, and ways to take their names away."""

import random
from collections import Counter
from contextlib import ExitStack

import numpy as np
import onnx
from onnx import helper, numpy_helper

from engine import GraphBuilder


def random_modules(seed):
    """Operations in random nested modules, which need not be convex. Some are in none."""
    choose = random.Random(seed)
    net = GraphBuilder(f"modules_{seed}", seed)
    tensors = [net.input("x", (1, 8, 4, 6))]
    shared = net.weights(8, 4, 6)

    def pick():
        return choose.choice(tensors[-3:] if choose.random() < 0.8 else tensors)

    makers = [
        lambda: net.conv(pick(), 8),
        lambda: net.op(choose.choice(["Relu", "Tanh"]), pick()),
        lambda: net.op("Add", pick(), pick()),
        lambda: net.op("Mul", pick(), shared),
        lambda: net.op("MaxPool", pick(), kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
    ]
    for _ in range(choose.choice([4, 12, 90])):
        with ExitStack() as modules:
            for level in range(choose.choice([0, 0, 1, 2, 3])):
                modules.enter_context(net.module(f"{'abc'[level]}.{choose.randrange(3)}"))
            for _ in range(choose.randint(1, 3)):
                tensors.append(choose.choice(makers)())
    return net.finish(*tensors[-1:], *choose.sample(tensors[1:], 3))


def decoder(layers=4, activation=lambda layer: "Sigmoid"):
    """Pre-norm layers with a shared mask and a cache each, under TorchScript's names."""
    nodes, weights, random = [], [], np.random.default_rng(0)

    def weight(*shape):
        weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 4, f"w{len(weights)}"))
        return weights[-1].name

    def op(scope, type, *inputs, **attributes):
        name = f"{scope}/{type}_{len(nodes)}"
        nodes.append(helper.make_node(type, inputs, [f"{name}_output_0"], name, **attributes))
        return nodes[-1].output[0]

    def port(name, *shape):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    inputs, outputs = [port("x", 2, 16), port("mask", 2, 5)], []
    mask, hidden = op("/model", "Neg", op("/model", "Exp", "mask")), op("/model/embed", "MatMul", "x", weight(16, 16))
    for n in range(layers):
        layer = f"/model/layers.{n}"
        inputs.append(port(f"past.{n}", 3, 16))
        normal = op(f"{layer}/norm", "LayerNormalization", hidden, weight(16))
        query, key = (op(f"{layer}/attn/{name}", "MatMul", normal, weight(16, 16)) for name in ("q_proj", "k_proj"))
        keys = op(f"{layer}/attn", "Concat", f"past.{n}", key, axis=0)
        outputs.append(port(keys, 5, 16))
        scores = op(f"{layer}/attn", "MatMul", query, op(f"{layer}/attn", "Transpose", keys))
        mixed = op(f"{layer}/attn", "Softmax", op(f"{layer}/attn", "Add", scores, mask))
        hidden = op(layer, "Add", hidden, op(f"{layer}/attn", "MatMul", mixed, keys))
        wide = op(f"{layer}/mlp", activation(n), op(f"{layer}/mlp/up", "MatMul", hidden, weight(16, 32)))
        hidden = op(layer, "Add", hidden, op(f"{layer}/mlp/down", "MatMul", wide, weight(32, 16)))
    outputs.insert(0, port(op("/head", "MatMul", hidden, weight(16, 10)), 2, 10))
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def without_names(model, shuffled=False):
    """Changes the model in place."""
    numbers, graph = {"": ""}, model.graph

    def renamed(name):
        return numbers.setdefault(name, f"t{len(numbers)}")

    for node in graph.node:
        node.name = ""
        del node.metadata_props[:]
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
    for value in (*graph.initializer, *graph.value_info, *graph.input, *graph.output):
        value.name = renamed(value.name)
    if shuffled:
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
        random.Random(0).shuffle(nodes)
        del graph.node[:]
        graph.node.extend(nodes)
    return model


def alike_layers(plan):
    """The paths of the alike modules that together hold the most operations, judged from `to_dict`."""
    modules = plan.to_dict()["modules"]
    copies = Counter(module["like"] for module in modules)
    held = Counter()
    for module in modules:
        held[module["like"]] += module["operations"] if copies[module["like"]] > 1 else 0
    return [module["path"] for module in modules if module["like"] == held.most_common(1)[0][0]]
