"""The onnx package's full-size architectures. They ship without weights, so they get seeded random ones."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from engine.frontend.loading import load
from engine.ir import Array, Graph, Shape

NOTE = (
    "The weights are seeded random numbers: times and memory are those of the trained model, the outputs mean nothing."
)

# How much of each filter's mean is subtracted. With 0, a deep model gives nearly the same output for all inputs, so
# a wrong kernel passes a comparison. With 1, rounding errors grow as fast as differences between inputs do.
CENTRING = 0.6
# Residual sums grow the activations. This brings the logits back to where Softmax does not saturate.
CLASSIFIER_GAINS = {"resnet50": 0.1, "shufflenet": 0.03}


def architecture_model(name: str, seed: int = 0, logits: bool = False) -> onnx.ModelProto:
    """The model with its weights inside. With `logits`, a final Softmax is left out."""
    model, weights = _skeleton(name, seed, logits)
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = weights.pop(tensor.name).tobytes()
    return model


def architecture(name: str, seed: int = 0, logits: bool = False) -> Graph:
    """The same model as a Graph, without copying the weights through a file."""
    model, weights = _skeleton(name, seed, logits)
    external = {location: array.reshape(-1).view(np.uint8).data for location, array in weights.items()}
    graph = load(model, external=external)
    return graph.replace(name=name, notes=(NOTE, *graph.notes))


def _skeleton(name: str, seed: int, logits: bool) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model with each weight as external data under its own name, and those weights."""
    file = "light_bvlc_alexnet.onnx" if name == "alexnet" else f"light_{name}.onnx"
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / file)
    graph = model.graph
    given = {tensor.name: tensor for tensor in graph.initializer}
    shapes = {key: tuple(tensor.dims) for key, tensor in given.items() if tensor.data_type == onnx.TensorProto.FLOAT}
    nodes = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = tuple(numpy_helper.to_array(given[node.input[0]]).tolist())
        else:
            nodes.append(node)
    outputs = list(graph.output)
    if logits and nodes[-1].op_type == "Softmax":
        outputs[0].name = nodes.pop().input[0]

    weights = _random_weights(nodes, shapes, CLASSIFIER_GAINS.get(name, 1), np.random.default_rng(seed))
    read = {input for node in nodes for input in node.input}
    initializers = [tensor for key, tensor in given.items() if key in read and key not in weights]
    initializers += [_external(key, array.shape) for key, array in weights.items()]
    inputs = [value for value in graph.input if value.name not in given and value.name not in shapes]
    rebuilt = helper.make_graph(nodes, name, inputs, outputs, initializers, doc_string=f"{NOTE} Seed: {seed}.")
    return helper.make_model(rebuilt, opset_imports=model.opset_import, ir_version=7), weights


def _external(name: str, shape: Shape) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return tensor


def _random_weights(
    nodes: list[onnx.NodeProto], shapes: dict[str, Shape], gain: float, random: np.random.Generator
) -> dict[str, Array]:
    # A weight's values depend on the operation that uses it, and a Reshape may come between the two.
    sources = {node.output[0]: node.input[0] for node in nodes if node.op_type in ("Reshape", "Unsqueeze")}
    weights = {}
    for node in nodes:
        for position, input in enumerate(node.input):
            name = sources.get(input, input)
            if name in shapes and node.output[0] not in sources:
                weights[name] = _weight(node.op_type, position, shapes[name], gain, random)
    return weights


def _weight(type: str, position: int, shape: Shape, gain: float, random: np.random.Generator) -> Array:
    values = random.random(shape, np.float32)
    if type in ("Conv", "Gemm") and position == 1:
        filters = values.reshape(next(extent for extent in shape if extent > 1), -1)
        filters -= 0.5 + CENTRING * (filters.mean(axis=1, keepdims=True) - 0.5)
        filters *= (gain if type == "Gemm" else 1) * math.sqrt(12 * 2 / filters.shape[1])
    elif type == "Mul" or (type == "BatchNormalization" and position in (1, 4)):
        values *= 0.5
        values += 0.75
    else:
        values -= 0.5
        values *= 0.05
    return values
