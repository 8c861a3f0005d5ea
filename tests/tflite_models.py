"""Small .tflite models written in code, and LiteRT to judge them by."""

from dataclasses import replace

import flatbuffers
import numpy as np
import pytest

from engine.backends.numpy import evaluate
from engine.formats.tflite.records import OMITTED, FileTensor, Model, Operator, Subgraph
from engine.formats.tflite.serialize import serialize

EXACT = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "ADD", "SUB", "MUL"}
EXACT |= {"AVERAGE_POOL_2D", "MAX_POOL_2D", "HARD_SWISH", "LEAKY_RELU", "PRELU", "SQUARED_DIFFERENCE"}


def constant(values, dtype=np.int32, quantization=None):
    data = np.asarray(values, dtype)
    return FileTensor("constant", data.shape, data.dtype, data, quantization)


def tensor(shape=(), dtype=np.float32, quantization=None, **fields):
    return FileTensor("", tuple(shape), np.dtype(dtype), quantization=quantization, **fields)


def single(type, inputs, outputs, custom_options=None, intermediates=(), **options):
    """A graph of one operator. An input that has no data, and is no state, is an input of the graph."""
    graph = Subgraph()
    reads, writes, inner = (
        tuple(OMITTED if each is None else graph.add(replace(each, name=f"t{len(graph.tensors)}")) for each in group)
        for group in (inputs, outputs, intermediates)
    )
    graph.operators.append(Operator(type, reads, writes, options, custom_options, inner))
    given = zip(reads, inputs, strict=True)
    graph.inputs = tuple(index for index, each in given if each and each.data is None and not each.variable)
    graph.outputs = writes
    return graph


def file_of(*subgraphs, format="tflite"):
    return serialize(Model(list(subgraphs), format))


def litert(data, resolver="BUILTIN_REF", **options):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = module.OpResolverType[resolver]
    interpreter = module.Interpreter(model_content=data, experimental_op_resolver_type=resolver, **options)
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, inputs):
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def assert_agrees(ours, theirs, steps=0, what=""):
    """Floats within 1e-6 plus 1e-4 of the largest magnitude, and integers within `steps`."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), what
    if theirs.dtype.kind in "fc":
        allowed, error = 1e-6 + 1e-4 * np.abs(theirs).max(initial=0), np.abs(ours - theirs)
    else:
        allowed, error = steps, np.abs(ours.astype(np.int64) - theirs)
    assert error.max(initial=0) <= allowed, f"{what}: {(error > allowed).sum()} of {error.size} off, by {error.max()}"


def assert_each_operation_agrees(graph, value_of):
    """Run each operation on the peer's own inputs to it. `value_of` gives the peer's tensor by its index."""
    for node in graph.nodes():
        arrays = [
            each and (value_of(int(each.index)) if each.data is None else each.data.copy()) for each in node.inputs
        ]
        kind = node.operation.origins[0].type
        for operand, ours in zip(node.outputs, evaluate(node, arrays), strict=True):
            steps = int(kind not in EXACT and operand.quantization is not None)
            assert_agrees(ours, value_of(int(operand.index)), steps, str(node))


def edited(data, edit):
    """The file after `edit` has changed it through LiteRT's own schema."""
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model, builder = schema.ModelT.InitFromPackedBuf(bytearray(data), 0), flatbuffers.Builder()
    edit(model)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def running_sum():
    """A streaming model: a resource variable that starts at 1, 2, 3, 4 and gains the input in each run."""
    x, handle, named = tensor((4,)), tensor((), object), {"container": "", "shared_name": "sum"}
    operators = [
        Operator("CALL_ONCE", (), (), {"init_subgraph_index": 1}),
        Operator("VAR_HANDLE", (), (1,), named),
        Operator("READ_VARIABLE", (1,), (2,)),
        Operator("ADD", (0, 2), (3,), {"fused_activation_function": 0}),
        Operator("ASSIGN_VARIABLE", (1, 3), ()),
        Operator("READ_VARIABLE", (1,), (4,)),
    ]
    setting = [Operator("VAR_HANDLE", (), (0,), named), Operator("ASSIGN_VARIABLE", (0, 1), ())]
    initialiser = Subgraph("initialiser", [handle, constant([1, 2, 3, 4], np.float32)], setting)
    return file_of(Subgraph("main", [x, handle, x, x, x], operators, (0,), (4,)), initialiser)
