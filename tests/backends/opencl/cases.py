"""Many small cases as the branches of one ONNX model, so that a few programs hold all their kernels."""

from dataclasses import replace

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import engine
from engine.backends.opencl.backend import OpenCLBackend
from engine.backends.opencl.codegen.target import Target


class Net:
    def __init__(self, opset=23):
        self.opset = opset
        self.random = np.random.default_rng(0)
        self.nodes, self.initializers, self.inputs = [], [], {}
        self.outputs = {}

    def input(self, *shape, value=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.random.standard_normal(shape, np.float32) if value is None else np.asarray(value)
        return name

    def image(self, *shape):
        """An input that the device stores channels-last, because a pooling reads it too."""
        name = self.input(*shape)
        self.outputs.setdefault(IMAGES, []).append(self.MaxPool(name, kernel_shape=(1, 1), strides=shape[2:]))
        return name

    def weights(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def __getattr__(self, type):
        def add(*inputs, outputs=1, omitted=(), **attributes):
            names = [f"t{len(self.nodes)}_{position}" for position in range(outputs)]
            listed = ["" if position in omitted else name for position, name in enumerate(names)]
            self.nodes.append(helper.make_node(type, list(map(self._name, inputs)), listed, **attributes))
            return names[0] if outputs == 1 else list(filter(None, listed))

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array.astype("f") if array.dtype == float else array, name))
        return name

    def store_floats_as(self, dtype):
        """Converts the inputs and the weights."""
        self.inputs = {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in self.inputs.items()}
        for tensor in self.initializers:
            if (value := numpy_helper.to_array(tensor)).dtype.kind == "f":
                tensor.CopyFrom(numpy_helper.from_array(value.astype(dtype), tensor.name))

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.inputs.items()
        ]
        names = [name for names in self.outputs.values() for name in names]
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph(self.nodes, "cases", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


IMAGES = "images"
FLOAT, INT32, BOOL = TensorProto.FLOAT, TensorProto.INT32, TensorProto.BOOL


LANES = ("4 lanes", "8 lanes", "16 lanes")


def with_shapes(opencl, *kinds):
    """The backend on the same device, with the kernels of a GPU, of some CPU, or of the autotuner's variants."""
    own = opencl.target
    target = Target.for_cpu(2)
    for kind in kinds:
        target = {
            "gpu": Target.for_gpu(2),
            "4 lanes": Target.for_cpu(2, lanes=4, registers=32, cache_bytes=256 << 10),  # as on Arm
            "8 lanes": replace(Target.for_cpu(2), batched=own.batched),
            "16 lanes": replace(
                Target.for_cpu(3, lanes=16, registers=32, cache_bytes=1 << 20),
                batched=own.batched,
                dots_bytes=own.dots_bytes or own.lanes < 16,  # in its portable form, unless the device has AVX-512
            ),
            **target.variants(),
        }[kind]
    return OpenCLBackend(opencl.device, target)


class Results:
    """What each case gives on a backend and on onnxruntime."""

    def __init__(self, cases, backend, opset=23, halves=False):
        """With `halves` the backend gets a float16 model, and onnxruntime a float32 one of the same values."""
        net = Net(opset)
        for name, case in cases.items():
            result = case(net)
            net.outputs[name] = [result] if isinstance(result, str) else result
        if halves:
            net.store_floats_as(np.float16)
            net.store_floats_as(np.float32)
        self.model, self.inputs, self.names = net.model(), net.inputs, net.outputs
        self.expected = oracle(self.model, net.inputs)
        if halves:
            net.store_floats_as(np.float16)
            self.expected = {name: y.astype("e") if y.dtype.kind == "f" else y for name, y in self.expected.items()}
        self.plan = engine.compile(engine.load(net.model()), backends=["numpy", backend], scheduler="opencl")
        self.actual = self.plan.run(net.inputs, poison=True)

    def check(self, case, tolerance=2e-5):
        for name in self.names[case]:
            assert_close(self.actual[name], self.expected[name], tolerance)

    def left_to_numpy(self):
        lowered = self.plan.lowered
        return [str(unit) for index, unit in lowered.units.items() if lowered.backends[index].name != "opencl"]


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return {output.name: value for output, value in zip(session.get_outputs(), session.run(None, inputs), strict=True)}


def assert_close(actual, expected, tolerance=2e-5):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        largest = np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 + tolerance * largest)
    else:
        np.testing.assert_array_equal(actual, expected)
