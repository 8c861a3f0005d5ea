"""Small ONNX models written as text, and onnxruntime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import engine
from engine.passes import simplify


def model(text, opset=18, functions="", **initializers):
    """`text` is a graph in ONNX's own syntax, without its name."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    proto = onnx.parser.parse_model(f"{header} graph {text} {functions}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return proto


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def oracle(source):
    """A function from inputs to outputs by name: onnxruntime, with its optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_close(outputs, expected, relative=1e-4):
    """Within 1e-6 plus `relative` of each output's largest magnitude."""
    assert list(outputs) == list(expected)
    for name, wanted in expected.items():
        assert (outputs[name].shape, outputs[name].dtype) == (wanted.shape, wanted.dtype), name
        largest = np.abs(wanted.astype(np.float64)).max(initial=0)
        np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=1e-6 + relative * largest, err_msg=name)


def run(graph, inputs):
    return engine.compile(graph, backends=["numpy"]).run(inputs)


def assert_runs_like_onnxruntime(proto, twin=None, shapes=None, relative=1e-4, **inputs):
    """Gives the simplified graph. `twin` is a model of the same meaning, where onnxruntime cannot run this one."""
    graph = engine.load(proto, shapes)
    inputs = engine.random_inputs(graph) | inputs
    assert_close(run(graph, inputs), oracle(twin or proto)(inputs), relative)
    return simplify(graph)[-1].graph


def types(graph):
    return [operation.type for operation in graph.operations.values()]


def operand(graph, name):
    (found,) = (operand for operand in graph.operands.values() if operand.name == name)
    return found
