"""What the reader makes of whole files: identities, compressed weights, control flow, variables and Circle."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

import engine
from engine.errors import UnimplementedError
from engine.examples.tflite_mobilenet import model_bytes
from engine.formats.tflite import read
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Operator, Subgraph
from engine.inputs import random_inputs
from engine.ir import Layout, Quantization
from tests.tflite_models import (
    assert_agrees,
    assert_each_operation_agrees,
    constant,
    edited,
    file_of,
    invoke,
    litert,
    running_sum,
    single,
    tensor,
)

RANDOM = np.random.default_rng(0)
STRIDES = {"stride_h": 1, "stride_w": 1}


def run(data, *arrays, runs=1):
    graph = engine.load(data)
    plan = engine.compile(graph, backends=["numpy"])
    inputs = {graph.operands[index].name: array for index, array in zip(graph.inputs, arrays, strict=True)}
    return [list(plan.run(inputs).values()) for _ in range(runs)][-1]


def assert_runs_like_litert(data, *arrays, resolver="BUILTIN_REF"):
    for ours, theirs in zip(run(data, *arrays), invoke(litert(data, resolver), arrays), strict=True):
        assert_agrees(ours, theirs)


def noise(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def test_indices_types_and_layouts_are_the_files():
    (subgraph,) = parse(model_bytes()).subgraphs
    graph = read(model_bytes())
    assert [(each.index, each.origins[0].type, each.outputs) for each in graph.operations.values()] == [
        (number, operator.type, operator.outputs) for number, operator in enumerate(subgraph.operators)
    ]
    images = [operand for operand in graph.operands.values() if len(operand.shape) == 4 and not operand.constant]
    assert {operand.layout for operand in images} == {Layout.NHWC}
    assert all(operand.shape == subgraph.tensors[operand.index].shape for operand in images)


def test_the_example_matches_litert():
    graph, peer = engine.load(model_bytes()), litert(model_bytes(), experimental_preserve_all_tensors=True)
    (classes,) = invoke(peer, random_inputs(graph).values())
    assert_each_operation_agrees(graph, peer.get_tensor)
    assert len(np.unique(classes)) > 3


@pytest.mark.parametrize("second_user", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_float16_filters_may_be_shared(second_user):
    tensors = [tensor((1, 5, 5, 3)), constant(noise(1, 2, 2, 3), np.float16), tensor((1, 2, 2, 3)), tensor(), tensor()]
    tensors += [constant([0.5], np.float32), constant([0.5] * (1 if second_user == "CONV_2D" else 3), np.float32)]
    operators = [
        Operator("DEQUANTIZE", (1,), (2,)),
        Operator("CONV_2D", (0, 2, 5), (3,), STRIDES),
        Operator(second_user, (0, 2, 6), (4,), STRIDES | {"padding": 1}),
    ]
    data = file_of(Subgraph("shared", tensors, operators, (0,), (3, 4)))
    assert_runs_like_litert(data, noise(1, 5, 5, 3))
    assert len(read(data).operations) == (3 if second_user == "CONV_2D" else 5)


def test_sparse_weights_in_blocks():
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

    def make_sparse(model):
        rows = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 1, 3]), 3, schema.Uint8VectorT([1, 0, 1]))
        levels = [schema.DimensionMetadataT(0, 2), rows, *[schema.DimensionMetadataT(0, size) for size in (2, 3)]]
        stored = model.subgraphs[0].tensors[0]
        stored.shape, stored.sparsity = [4, 6], schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)

    data = edited(file_of(single("DENSIFY", [constant(noise(18), np.float32)], [tensor((4, 6))])), make_sparse)
    assert_runs_like_litert(data)
    assert np.count_nonzero(*run(data)) == 18


def test_four_bit_weights():
    def pack(model):
        stored = model.subgraphs[0].tensors[0]
        stored.shape, stored.type = [2, 3], 17

    packed = constant([0x21, 0xF7, 0x08], np.uint8, Quantization((0.5,), (0,)))
    data = edited(file_of(single("DEQUANTIZE", [packed], [tensor((2, 3))])), pack)
    assert run(data)[0].tolist() == [[0.5, 1, 3.5], [-0.5, -4, 0]]


def test_a_free_batch_flows_through_shape_arithmetic():
    tensors = [tensor((1, 3, 4), signature=(-1, 3, 4)), tensor((3,), np.int32), constant([0]), constant([1])]
    tensors += [tensor((), np.int32), constant(12), tensor((2,), np.int32), tensor((1, 12), signature=(-1, 12))]
    operators = [
        Operator("SHAPE", (0,), (1,), {"out_type": 2}),
        Operator("STRIDED_SLICE", (1, 2, 3, 3), (4,), {"shrink_axis_mask": 1}),
        Operator("PACK", (4, 5), (6,), {"values_count": 2}),
        Operator("RESHAPE", (0, 6), (7,)),
    ]
    data = file_of(Subgraph("flatten", tensors, operators, (0,), (7,)))
    assert engine.load(data, shapes={"input_0": (5, 3, 4)}).operands[7].shape == (5, 12)
    x = noise(2, 3, 4)
    assert np.array_equal(*run(data, x), x.reshape(2, 12))


@pytest.mark.parametrize("condition", [False, True])
def test_if(condition):
    x = tensor((3,))
    main = single("IF", [tensor((1,), bool), x, x], [x], then_subgraph_index=1, else_subgraph_index=2)
    data = file_of(main, single("ADD", [x, x], [x]), single("MUL", [x, x], [x]))
    assert_runs_like_litert(data, np.array([condition]), noise(3), noise(3))


def test_while():
    x = tensor((1,))
    main = single("WHILE", [x], [x], cond_subgraph_index=1, body_subgraph_index=2)
    test = single("LESS", [x, constant(100, np.float32)], [tensor((1,), bool)])
    data = file_of(main, test, single("MUL", [x, constant(3, np.float32)], [x]))
    assert run(data, np.ones(1, np.float32))[0] == 243


def test_a_composite_runs_its_decomposition():
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

    def add_options(model):
        operator = model.subgraphs[0].operators[0]
        operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
        operator.builtinOptions2 = schema.StableHLOCompositeOptionsT("odml.negate", 1)

    x = tensor((3,))
    data = edited(file_of(single("STABLEHLO_COMPOSITE", [x], [x]), single("NEG", [x], [x])), add_options)
    assert run(data, np.array([1, -2, 3], np.float32))[0].tolist() == [-1, 2, -3]


def test_a_resource_variable_starts_at_its_first_value_and_outlives_a_run():
    x, peer = noise(4), litert(running_sum())
    expected = [invoke(peer, [x]) for _ in range(3)][-1]
    assert_agrees(*run(running_sum(), x, runs=3), *expected)


@pytest.mark.parametrize(("padding", "size"), [(1, 2), (1, 4), (2, 3)])
def test_mediapipe_transposed_convolution(padding, size):
    inputs = [tensor((1, 4, 6, 3)), constant(noise(2, size, size, 3), np.float32), constant(noise(2), np.float32)]
    extra = 0 if padding == 1 else size - 2
    output, options = tensor((1, 8 + extra, 12 + extra, 2)), struct.pack("<3i", padding, 2, 2)
    data = file_of(single("Convolution2DTransposeBias", inputs, [output], options))
    assert_runs_like_litert(data, noise(1, 4, 6, 3), resolver="AUTO")


def test_circle_has_operations_with_negative_codes():
    x, scale = noise(2, 3, 4, 5), noise(5)
    image, weights = tensor(x.shape), constant(scale, np.float32)
    (instance,) = run(
        file_of(single("INSTANCE_NORM", [image, weights, weights], [image], epsilon=0.1), format="circle"), x
    )
    centred = x - x.mean((1, 2), keepdims=True)
    assert_agrees(instance, centred / np.sqrt((centred**2).mean((1, 2), keepdims=True) + 0.1) * scale + scale)
    (rms,) = run(file_of(single("RMS_NORM", [image, weights], [image], epsilon=0.1), format="circle"), x)
    assert_agrees(rms, x * scale / np.sqrt((x**2).sum(-1, keepdims=True) / 5 + 0.1))


def test_an_old_circle_file_has_only_the_narrow_code():
    def forget_wide_code(model):
        model.operatorCodes[0].builtinCode = 0

    x = tensor((1, 2, 2, 1))
    data = edited(file_of(single("INSTANCE_NORM", [x, x, x], [x])), forget_wide_code).replace(b"TFL3", b"CIR0", 1)
    assert read(data).operations[0].origins[0].type == "INSTANCE_NORM"


@pytest.mark.parametrize(
    ("name", "options", "type", "attributes"),
    [
        ("Wobble", bytes(flexbuffers.Dumps({"gain": 2, "how": "fast"})), "Wobble", {"gain": 2, "how": "fast"}),
        ("Relu", b"", "custom.Relu", {}),
        ("LSH_PROJECTION", None, "tflite.LSH_PROJECTION", {}),
    ],
)
def test_an_unknown_operation_is_kept_and_named(name, options, type, attributes):
    data = file_of(single(name, [tensor((2,))], [tensor((7, 3))], options))
    node = engine.load(data).node(0)
    assert (node.type, node.attributes, node.output().shape) == (type, attributes, (7, 3))
    with pytest.raises(UnimplementedError, match=name):
        run(data, noise(2))


def test_nameless_inputs_and_outputs_get_names():
    subgraph = single("ADD", [tensor((2,))] * 2, [tensor((2,))])
    subgraph.tensors = [replace(each, name="") for each in subgraph.tensors]
    graph = read(file_of(subgraph))
    assert [graph.operands[index].name for index in graph.inputs + graph.outputs] == ["input_0", "input_1", "output_0"]
