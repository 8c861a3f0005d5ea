"""Small image networks in int8, uint8 or float32, built layer by layer or at random."""

import numpy as np

from engine.formats.tflite.records import FileTensor, Operator, Subgraph
from engine.ir import Quantization
from tests.tflite_models import file_of, invoke, litert

SAME, VALID = 0, 1


class Network:
    def __init__(self, shape, dtype=np.int8, seed=0):
        self.dtype, self.random, self.graph = np.dtype(dtype), np.random.default_rng(seed), Subgraph()
        self.input = self.activation(shape)
        self.graph.inputs = (self.input,)

    def activation(self, shape, like=None):
        zero = int(self.random.integers(-20, 20)) + 128 * (self.dtype == np.uint8)
        quantization = None if self.dtype.kind == "f" else Quantization((2.0**-5,), (zero,))
        quantization = quantization if like is None else self.graph.tensors[like].quantization
        return self.graph.add(FileTensor(f"t{len(self.graph.tensors)}", tuple(shape), self.dtype, None, quantization))

    def constant(self, values, dtype=np.int32, quantization=None):
        data = np.asarray(values).astype(dtype)
        return self.graph.add(FileTensor(f"c{len(self.graph.tensors)}", data.shape, data.dtype, data, quantization))

    def shape(self, index):
        return self.graph.tensors[index].shape

    def op(self, type, inputs, shape=None, like=None, **options):
        output = self.activation(shape or self.shape(inputs[0]), like)
        self.graph.operators.append(Operator(type, tuple(inputs), (output,), options))
        return output

    def slid(self, x, reach, stride, padding):
        sizes = zip(self.shape(x)[1:3], reach, stride, strict=True)
        return [-(-(n if padding == SAME else n - k + 1) // s) for n, k, s in sizes]

    def conv(self, x, channels=None, kernel=(3, 3), stride=(1, 1), dilation=(1, 1), padding=SAME):
        """A depthwise one if `channels` is None."""
        depth, axis = self.shape(x)[3], 0 if channels else 3
        shape = (channels, *kernel, depth) if channels else (1, *kernel, depth)
        count, scale = shape[axis], 1 / 64 / np.sqrt(np.prod(shape) / shape[axis])
        values, bias = self.random.integers(-100, 100, shape), self.random.integers(-500, 500, count)
        if self.dtype.kind == "f":
            parameters = self.constant(values * scale, np.float32), self.constant(bias / 500, np.float32)
        else:
            scales = scale * self.random.uniform(0.7, 1.3, count if self.dtype == np.int8 else 1)
            zero = 128 * (self.dtype == np.uint8)
            parameters = (
                self.constant(values + zero, self.dtype, Quantization(tuple(scales), (zero,) * len(scales), axis)),
                self.constant(bias, np.int32, Quantization(tuple(scales / 32), (0,) * len(scales))),
            )
        reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        return self.op(
            "CONV_2D" if channels else "DEPTHWISE_CONV_2D",
            (x, *parameters),
            (self.shape(x)[0], *self.slid(x, reach, stride, padding), count),
            padding=padding,
            stride_h=stride[0],
            stride_w=stride[1],
            dilation_h_factor=dilation[0],
            dilation_w_factor=dilation[1],
            **({} if channels else {"depth_multiplier": 1}),
        )

    def pool(self, x, type="MAX_POOL_2D", kernel=(2, 2), stride=(2, 2), padding=SAME):
        shape = (self.shape(x)[0], *self.slid(x, kernel, stride, padding), self.shape(x)[3])
        geometry = {"filter_height": kernel[0], "filter_width": kernel[1], "stride_h": stride[0], "stride_w": stride[1]}
        return self.op(type, (x,), shape, x, padding=padding, **geometry)

    def pad(self, x, rows, columns, channels=(0, 0), type="PAD", **options):
        pads = np.array([(0, 0), rows, columns, channels])
        return self.op(type, (x, self.constant(pads)), tuple((self.shape(x) + pads.sum(1)).tolist()), x, **options)

    def add(self, x, y):
        return self.op("ADD", (x, y), fused_activation_function=0)

    def random_layer(self, x, keep_shape=False):
        def pair(most):
            return tuple(self.random.integers(1, most + 1, 2).tolist())

        small = keep_shape or min(self.shape(x)[1:3]) < 9
        stride = (1, 1) if small or self.random.random() < 0.5 else pair(3)
        padding = SAME if small else int(self.random.integers(2))
        match int(self.random.integers(5 if keep_shape else 8)):
            case 0:
                return self.conv(x, self.shape(x)[3] if keep_shape else pair(5)[0], pair(4), stride, pair(2), padding)
            case 1:
                return self.conv(x, None, pair(4), stride, pair(2), padding)
            case 2:
                return self.pool(
                    x, str(self.random.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])), pair(4), stride, padding
                )
            case 3:
                return self.op("LEAKY_RELU", (x,), alpha=0.5)
            case 4:
                values = self.random.integers(20, 40, self.shape(x)[3]) / (32 if self.dtype.kind == "f" else 1)
                quantization = None if self.dtype.kind == "f" else Quantization((2.0**-5,), (0,))
                return self.op("MUL", (x, self.constant(values, self.dtype, quantization)), fused_activation_function=0)
            case 5 if not small and self.random.random() < 0.5:
                rows, columns = self.random.integers(0, 4, (2, 2))
                return self.pad(x, rows, columns, type="MIRROR_PAD", mode=int(self.random.integers(2)))
            case 5:
                return self.pad(x, *(self.random.integers(0, 3, 2) for _ in range(3)))
            case 6:
                return self.add(x, self.random_layer(self.random_layer(x, True), True))
        shape = self.shape(x)
        return self.op(
            "CONCATENATION", (x, self.pool(x, kernel=pair(3), stride=(1, 1))), (*shape[:3], 2 * shape[3]), x, axis=3
        )

    def file(self, *outputs):
        self.graph.outputs = outputs
        return file_of(self.graph)


def bottlenecks(size=48, dtype=np.int8):
    """MobileNet v2's first blocks, with two outputs."""
    net = Network((1, size, size, 3), dtype)
    x = net.conv(net.input, 8, stride=(2, 2))
    x = net.conv(net.conv(net.conv(x, 48, (1, 1)), stride=(2, 2)), 8, (1, 1))
    x = net.add(x, net.conv(net.conv(net.conv(x, 48, (1, 1))), 8, (1, 1)))
    return net.file(net.conv(x, 4, stride=(2, 2)), net.conv(x, 2, (1, 1)))


def reference_outputs(data):
    """From LiteRT's reference kernels, on random inputs."""
    interpreter, random = litert(data), np.random.default_rng(0)
    inputs = [
        (
            random.standard_normal(each["shape"])
            if each["dtype"] == np.float32
            else random.integers(0, 256, each["shape"])
        ).astype(each["dtype"])
        for each in interpreter.get_input_details()
    ]
    return invoke(interpreter, inputs)


def require_same_outputs(original, copy):
    """Returns whether the outputs vary, since constant ones would hide a fault."""
    expected = reference_outputs(original)
    for before, after in zip(expected, reference_outputs(copy), strict=True):
        np.testing.assert_array_equal(after, before, strict=True)
    return len(np.unique(expected[0])) > 4
