"""Damages one layer of a model, through the formats' own libraries. Each function gives the file and that layer."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.tflite_models import edited

WEIGHTED = {3, 4, 9}  # the codes of CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED
ADD, FLOAT32, INT8 = 0, 0, 9


def noisy(weights, random):
    values = weights + random.uniform(0.3, 1) * weights.std() * random.standard_normal(weights.shape)
    return (values if weights.dtype.kind == "f" else values.round().clip(-127, 127)).astype(weights.dtype)


def wrong_range(random):
    return float(random.choice([1 / 8, 16]))


def damaged_tflite(data, random, nameless=False):
    layer = None

    def damage(model):
        nonlocal layer
        graph = model.subgraphs[0]
        codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
        layer = int(random.choice([n for n, each in enumerate(graph.operators) if codes[each.opcodeIndex] in WEIGHTED]))
        weights, output = graph.tensors[graph.operators[layer].inputs[1]], graph.operators[layer].outputs[0]
        readers = [each for each in graph.operators if output in each.inputs]
        # A pool or a reshape must have the range of its input, so a change there would be more than one layer's.
        free = all(codes[each.opcodeIndex] in {*WEIGHTED, ADD} for each in readers)
        if graph.tensors[output].type == INT8 and free and random.random() < 0.5:
            rescale(model, output, [each for each in readers if codes[each.opcodeIndex] != ADD], wrong_range(random))
        else:
            buffer, dtype = model.buffers[weights.buffer], {FLOAT32: np.float32, INT8: np.int8}[weights.type]
            buffer.data = noisy(buffer.data.view(dtype), random).view(np.uint8)
        for tensor in graph.tensors if nameless else ():
            tensor.name = None

    return edited(data, damage), layer


def rescale(model, index, readers, factor):
    """As a converter would with another range: the biases of the tensor's readers follow its scale."""
    tensors = model.subgraphs[0].tensors
    tensors[index].quantization.scale = tensors[index].quantization.scale * factor
    for bias in (tensors[each.inputs[2]] for each in readers):
        bias.quantization.scale = bias.quantization.scale * factor
        buffer = model.buffers[bias.buffer]
        buffer.data = (buffer.data.view(np.int32) / factor).round().astype(np.int32).view(np.uint8)


def damaged_onnx(data, random, nameless=False):
    model = onnx.load_from_string(data)
    graph = model.graph
    constants = {each.name: each for each in graph.initializer}
    weighted = [n for n, node in enumerate(graph.node) if node.op_type in ("Conv", "Gemm", "MatMul")]
    layer = int(random.choice([n for n in weighted if graph.node[n].input[1] in constants]))
    weights = constants[graph.node[layer].input[1]]
    weights.CopyFrom(numpy_helper.from_array(noisy(numpy_helper.to_array(weights), random), weights.name))
    if nameless:
        forget_names(graph, random)
    return model.SerializeToString(), layer


def forget_names(graph, random):
    """ONNX links by names, so they become numbers in a random order."""
    declared = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
    old = sorted({each.name for each in declared} | {name for node in graph.node for name in node.output})
    new = {"": ""} | {name: f"n{n}" for name, n in zip(old, random.permutation(len(old)), strict=True) if name}
    for each in declared:
        each.name = new[each.name]
    for node in graph.node:
        node.name, node.input[:], node.output[:] = "", map(new.get, node.input), map(new.get, node.output)


def residual_onnx(blocks=3):
    """Its blocks have equal shapes, so only the weights and the structure tell them apart."""
    random, nodes, constants = np.random.default_rng(0), [], []

    def node(type, *inputs, **attributes):
        nodes.append(helper.make_node(type, inputs, [f"y{len(nodes)}"], f"{type}{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def conv(x):
        weights = random.standard_normal((8, 8, 3, 3), np.float32) / 8
        constants.append(numpy_helper.from_array(weights, f"w{len(constants)}"))
        return node("Conv", x, constants[-1].name, pads=[1] * 4)

    x = "x"
    for _ in range(blocks):
        x = node("Relu", node("Add", x, conv(node("Relu", conv(x)))))
    ports = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 8, 8, 8))] for name in ("x", x))
    graph = helper.make_graph(nodes, "residual", *ports, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
