"""Each builtin against LiteRT's reference kernels. No output declares its shape, so the shape rules are tried too."""

import re
from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.formats.tflite import BUILTINS
from engine.formats.tflite.records import Operator, Subgraph
from tests.formats.tflite.cases import CASES
from tests.tflite_models import EXACT, assert_agrees, constant, file_of, invoke, litert, tensor

TESTED_ELSEWHERE = {
    *("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
    *("WHILE", "IF", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "STABLEHLO_COMPOSITE", "DENSIFY"),
    *("INSTANCE_NORM", "RMS_NORM", "Convolution2DTransposeBias"),
}
# Those whose integer inputs choose their translation, since ONNX wants them constant.
COMPUTED = "RESHAPE TRANSPOSE SPLIT SPLIT_V SLICE STRIDED_SLICE PAD PADV2 MIRROR_PAD ARG_MAX ARG_MIN MEAN EXPAND_DIMS"
COMPUTED += " TRANSPOSE_CONV TILE FILL"
# Those whose translation reads the shape of an input.
SHAPE_DEPENDENT = ("DEPTHWISE", "CONV_3D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "RESIZE", "SQUEEZE", "MEAN")


def draw(random, tensor, positive):
    if tensor.dtype.kind in "fc":
        values = random.uniform(0.1 if positive else -3, 4, (2, *tensor.shape))
        return np.asarray(values[0] + 1j * values[1] if tensor.dtype.kind == "c" else values[0], tensor.dtype)
    if tensor.dtype.kind == "b" or tensor.dtype.itemsize > 2:
        return np.asarray(random.integers(0, 2, tensor.shape) * random.integers(-9, 9, tensor.shape), tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return random.integers(
        (tensor.quantization.zero_point[0] + 1 if positive else limits.min),
        limits.max,
        tensor.shape,
        tensor.dtype,
        endpoint=True,
    )


def check(subgraph, positive, fixed=()):
    data, random = file_of(subgraph), np.random.default_rng(1)
    # The reference kernel's window lacks its last channel, unlike TensorFlow's and the one that LiteRT runs by default.
    resolver = "AUTO" if subgraph.operators[-1].type == "LOCAL_RESPONSE_NORMALIZATION" else "BUILTIN_REF"
    peer, graph = litert(data, resolver), engine.load(data)
    plan = engine.compile(graph, backends=["numpy"], scheduler="numpy", planner="bump")
    for _ in range(3 if any(each.variable for each in subgraph.tensors) else 1):
        drawn = subgraph.inputs[: len(subgraph.inputs) - len(fixed)]
        inputs = [*(draw(random, subgraph.tensors[index], positive) for index in drawn), *fixed]
        outputs = plan.run({graph.operands[index].name: x for index, x in zip(graph.inputs, inputs, strict=True)})
        for index, ours, theirs in zip(graph.outputs, outputs.values(), invoke(peer, inputs), strict=True):
            inexact = subgraph.operators[-1].type not in EXACT and graph.operands[index].quantization is not None
            assert_agrees(ours, theirs, int(inexact))
    return graph


@pytest.mark.parametrize("name", CASES)
def test_builtin_matches_litert(name):
    graph = check(*CASES[name])
    if not name.startswith(("WHERE", "UNIQUE")):
        assert not any(operand.dynamic for operand in graph.operands.values())


@pytest.mark.parametrize("name", [name for name in CASES if name.split("-")[0] in COMPUTED.split()])
def test_indices_may_be_computed_by_the_run(name):
    subgraph, positive = CASES[name]
    indices = [
        n for n, t in enumerate(subgraph.tensors) if t.data is not None and t.dtype == np.int32 and not t.quantization
    ]
    tensors = [replace(tensor, data=None) if n in indices else tensor for n, tensor in enumerate(subgraph.tensors)]
    fed = replace(subgraph, tensors=tensors, inputs=(*subgraph.inputs, *indices))
    check(fed, positive, [subgraph.tensors[n].data for n in indices])


def test_every_builtin_has_a_case():
    assert {name.split("-")[0] for name in CASES} | TESTED_ELSEWHERE == set(BUILTINS)


def behind_a_reshape(subgraph):
    """Each input reaches the operator through a tensor that declares no shape."""
    tensors, copies, reshapes = list(subgraph.tensors), {}, []
    for index in subgraph.inputs:
        copies[index] = len(tensors)
        reshapes.append(Operator("RESHAPE", (index, len(tensors) + 1), (len(tensors),)))
        tensors += [replace(tensors[index], name=f"copy{index}", shape=()), constant(tensors[index].shape)]
    (operator,) = subgraph.operators
    operator = replace(operator, inputs=tuple(copies.get(index, index) for index in operator.inputs))
    return replace(subgraph, tensors=tensors, operators=[*reshapes, operator])


@pytest.mark.parametrize("name", [n for n in CASES if n.startswith(SHAPE_DEPENDENT) or re.match(r"CONV_2D-\w+-0", n)])
def test_inputs_that_declare_no_shape(name):
    subgraph, positive = CASES[name]
    check(behind_a_reshape(subgraph), positive)


def test_unpacked_filters_that_declare_no_shape():
    filters = constant(np.arange(24).reshape(3, 2, 2, 2), np.float16)
    tensors = [tensor((1, 4, 4, 2)), filters, tensor(), constant([1, 2, 3], np.float32), tensor()]
    convolution = Operator("CONV_2D", (0, 2, 3), (4,), {"stride_h": 1, "stride_w": 1})
    check(Subgraph("", tensors, [Operator("DEQUANTIZE", (1,), (2,)), convolution], (0,), (4,)), positive=False)
