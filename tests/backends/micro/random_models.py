"""Random small models of TFLite Micro's operators. A seed gives the same file everywhere."""

import math
from dataclasses import replace
from random import Random

import numpy as np
from flatbuffers import flexbuffers

from engine.formats.tflite.records import OMITTED, Operator, Subgraph
from engine.ir import Quantization
from tests.formats.tflite.cases import I8, I16, I32, I64, B, F, real
from tests.tflite_models import constant, file_of

UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LEAKY_RELU LOG NEG RELU RELU6 ROUND RSQRT SIN SQRT SQUARE ZEROS_LIKE"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD PRELU"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND LOGICAL_OR"
RANGES = {"LOGISTIC": (0, 1), "SOFTMAX": (0, 1), "TANH": (-1, 1), "L2_NORMALIZATION": (-1, 1), "LOG_SOFTMAX": (-16, 0)}
LAYERS = {}


def layer(types):
    def register(method):
        LAYERS.update(dict.fromkeys(types.split(), method))
        return method

    return register


class Net:
    """Each layer reads the newest image, `x`. A result that is no such image becomes an output of the model."""

    def __init__(self, random: Random, dtype, shape):
        self.random, self.dtype, self.graph = random, dtype, Subgraph()
        self.pick, self.between = random.choice, random.randint
        self.x = self.input(shape)

    @property
    def shape(self):
        return self.graph.tensors[self.x].shape

    def file(self):
        read = {index for operator in self.graph.operators for index in operator.inputs}
        written = [index for operator in self.graph.operators for index in operator.outputs]
        self.graph.outputs = tuple(index for index in written if index not in read)
        self.graph.inputs = tuple(index for index in self.graph.inputs if index in read)
        self.graph.tensors = [replace(each, name=f"t{index}") for index, each in enumerate(self.graph.tensors)]
        return file_of(self.graph)

    def input(self, shape, dtype=None):
        self.graph.inputs += (self.graph.add(real(dtype or self.dtype, shape)),)
        return self.graph.inputs[-1]

    def like(self, shape):
        return replace(self.graph.tensors[self.x], shape=tuple(shape))

    def add(self, type, inputs, outputs, custom_options=None, intermediates=(), **options):
        def indices(tensors):
            return tuple(
                OMITTED if each is None else each if isinstance(each, int) else self.graph.add(each) for each in tensors
            )

        operator = Operator(type, indices(inputs), indices(outputs), options, custom_options, indices(intermediates))
        self.graph.operators.append(operator)
        if len(outputs[0].shape) == 4 and outputs[0].dtype == self.dtype and math.prod(outputs[0].shape) < 20_000:
            self.x = operator.outputs[0]

    def weights(self, shape, axis=None):
        values = np.arange(math.prod(shape)).reshape(shape) * 37 % 15 - 7
        if self.dtype == F:
            return constant(values / 20, F)
        count = 1 if axis is None else shape[axis]
        return constant(values, I8, Quantization((0.02,) * count, (0,) * count, axis or 0))

    def bias(self, filters, count):
        if self.dtype == F:
            return constant(np.ones(count), F)
        given = self.graph.tensors[self.x].quantization
        scales = tuple(scale * (given.scale[0] if given else 1) for scale in filters.quantization.scale)
        return constant(np.ones(count), I64 if self.dtype == I16 else I32, Quantization(scales, (0,) * len(scales)))

    def window(self, dilates=True):
        """A kernel's extents, the output's, and the options."""
        kernel = self.pick([(1, 1), (3, 3), (3, 3), (self.between(1, 5), self.between(1, 7))])
        if self.shape[1] == 1 and self.random.random() < 0.8:
            kernel = (1, kernel[1])
        stride, dilation = self.pick([1, 1, 1, 2, 2, 3]), self.pick([1] * 7 + [2]) if dilates else 1
        reach = [(extent - 1) * dilation + 1 for extent in kernel]
        valid = self.pick([0, 1]) if reach[0] <= self.shape[1] and reach[1] <= self.shape[2] else 0
        size = [-(-(n - valid * (k - 1)) // stride) for n, k in zip(self.shape[1:3], reach, strict=True)]
        options = {"stride_h": stride, "stride_w": stride, "padding": valid}
        if dilates:
            options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
        return kernel, (self.shape[0], *size), options

    def channels(self):
        return self.pick([self.between(1, 24), 8 * self.between(1, 6)])

    @layer(f"{UNARY} LOGICAL_NOT {' '.join(RANGES)}")
    def unary(self, type):
        options = {"SOFTMAX": {"beta": 1.0}, "LEAKY_RELU": {"alpha": 0.2}}.get(type, {})
        if type in ("LOG", "SQRT", "RSQRT") and self.dtype != F:
            self.graph.tensors[self.x] = real(self.dtype, self.shape, 0, 4)
        result = real(self.dtype, self.shape, *RANGES[type]) if type in RANGES else self.like(self.shape)
        self.add(type, [self.x], [result], **options)

    @layer(f"{BINARY} {COMPARISONS}")
    def binary(self, type):
        other = self.input(self.pick([self.shape, self.shape, (1, 1, 1, self.shape[3]), (1,)]))
        options = {"fused_activation_function": 0} if type in ("ADD", "SUB", "MUL", "DIV") else {}
        if type in ("ADD", "SUB"):
            options["pot_scale_int16"] = False
        if "DIV" in type or "MOD" in type:
            divisor = self.graph.tensors[other]
            other = constant(np.full(divisor.shape, 99), self.dtype, divisor.quantization)
        self.add(
            type, [self.x, other], [real(B, self.shape) if type in COMPARISONS else self.like(self.shape)], **options
        )

    @layer("CONV_2D")
    def convolution(self, type):
        (kernel, size, options), count = self.window(), self.channels()
        filters = self.weights((count, *kernel, self.shape[3]), self.pick([0, 0, None]))
        self.add(type, [self.x, filters, self.bias(filters, count)], [real(self.dtype, (*size, count))], **options)

    @layer("DEPTHWISE_CONV_2D")
    def depthwise(self, type):
        (kernel, size, options), multiplier = self.window(), self.pick([1, 1, 1, 1, 2, 4])
        if self.shape[3] == 1:
            multiplier = self.pick([1, 3, 8, 16])
        count = self.shape[3] * multiplier
        filters = self.weights((1, *kernel, count), 3)
        inputs = [self.x, filters, self.bias(filters, count)]
        self.add(type, inputs, [real(self.dtype, (*size, count))], depth_multiplier=multiplier, **options)

    @layer("TRANSPOSE_CONV")
    def transposed(self, type):
        stride, extent, count = self.between(1, 3), self.between(2, 4), self.between(1, 12)
        shape = (self.shape[0], self.shape[1] * stride, self.shape[2] * stride, count)
        filters = self.weights((count, extent, extent, self.shape[3]), 0)
        inputs = [constant(shape), filters, self.x, self.bias(filters, count)]
        self.add(type, inputs, [real(self.dtype, shape)], stride_h=stride, stride_w=stride, padding=0)

    @layer("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D")
    def pool(self, type):
        kernel, size, options = self.window(dilates=False)
        result = self.like((*size, self.shape[3]))
        self.add(type, [self.x], [result], filter_height=kernel[0], filter_width=kernel[1], **options)

    @layer("FULLY_CONNECTED")
    def dense(self, type):
        count, keeps = self.channels(), self.pick([False, False, True])
        depth = self.shape[3] if keeps else math.prod(self.shape[self.pick([1, 1, 2]) :])
        shape = (*self.shape[:3], count) if keeps else (math.prod(self.shape) // depth, count)
        matrix = self.weights((count, depth), self.pick([0, None]) if self.dtype == I8 else None)
        inputs = [self.x, matrix, self.pick([self.bias(matrix, count)] * 3 + [None])]
        self.add(type, inputs, [real(self.dtype, shape)], keep_num_dims=keeps)

    @layer("BATCH_MATMUL")
    def matmul(self, type):
        n, h, rows, depth = self.shape
        count, adj_x, adj_y = self.between(1, 20), self.pick([False, False, True]), self.pick([False, True])
        if adj_x:
            rows, depth = depth, rows
        other = self.input((n, h, count, depth) if adj_y else (n, h, depth, count))
        self.add(type, [self.x, other], [real(self.dtype, (n, h, rows, count))], adj_x=adj_x, adj_y=adj_y)

    @layer("SVDF")
    def svdf(self, type):
        batch, depth, units, rank, memory = self.shape[0], 2 * self.shape[3], self.channels(), 2, self.between(2, 9)
        inner = self.pick([I8, I16]) if self.dtype != F else F
        state = real(inner, (batch, units * rank * memory), -4, 4, variable=True)
        times, bias = self.weights((units * rank, memory)), constant(np.ones(units), F)
        if self.dtype != F:
            times = constant(times.data, inner, times.quantization)
            bias = constant(np.ones(units), I32, Quantization((state.quantization.scale[0] * 0.02,), (0,)))
        inputs = [self.input((batch, depth)), self.weights((units * rank, depth)), times, bias, state]
        self.add(type, inputs, [real(self.dtype, (batch, units))], rank=rank, fused_activation_function=1)

    @layer("UNIDIRECTIONAL_SEQUENCE_LSTM")
    def lstm(self, type):
        batch, steps, depth, cells = self.shape[0], min(self.shape[1], 4), 2 * self.shape[3], self.channels()
        matrices = [self.weights((cells, width)) for width in [depth] * 4 + [cells] * 4]
        hidden = real(self.dtype, (batch, cells), -1, 1, variable=True)
        cell = real(F if self.dtype == F else I16, (batch, cells), high=8, variable=True)
        biases = [self.bias(each, cells) for each in matrices[:4]]
        inputs = [self.input((batch, steps, depth)), *matrices, *[None] * 3, *biases, None, None, hidden, cell]
        inner = [] if self.dtype == F else [real(self.dtype, (0,), -1, 1)] * 5
        result = real(self.dtype, (batch, steps, cells), -1, 1)
        self.add(type, [*inputs, *[None] * 4], [result], None, inner, fused_activation_function=4, cell_clip=4.0)

    @layer("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL")
    def reduction(self, type):
        axes, keeps = self.pick([[1, 2], [1, 2], [3], [1]]), self.pick([False, True])
        shape = [1 if axis in axes else n for axis, n in enumerate(self.shape) if keeps or axis not in axes]
        self.add(type, [self.x, constant(axes)], [self.like(shape)], keep_dims=keeps)

    @layer("ARG_MAX ARG_MIN")
    def arg(self, type):
        self.add(type, [self.x, constant([3])], [real(I32, self.shape[:3])], output_type=2)

    @layer("QUANTIZE DEQUANTIZE CAST")
    def conversion(self, type, dtype=None):
        dtype = dtype or (self.pick([I8, I8, I16]) if type == "QUANTIZE" else F)
        self.add(type, [self.x], [real(dtype, self.shape, -2, 5)])

    @layer("CONCATENATION PACK ADD_N")
    def join(self, type):
        count, axis, shape = self.between(2, 6), self.between(1, 3), list(self.shape)
        options = {"CONCATENATION": {"axis": axis}, "PACK": {"axis": axis, "values_count": count}, "ADD_N": {}}[type]
        if type == "CONCATENATION":
            shape[axis] *= count
        elif type == "PACK":
            shape.insert(axis, count)
        self.add(type, [self.x] * count, [self.like(shape)], **options)

    @layer("SPLIT SPLIT_V UNPACK")
    def split(self, type):
        axis = self.between(1, 3)
        before, extent, after = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        count = max(n for n in (1, 2, 3, 4) if extent % n == 0)
        parts = [self.like((*before, extent // count, *after))] * count
        if type == "UNPACK":
            self.add(type, [self.x], [self.like(before + after)] * extent, num=extent, axis=axis)
        elif type == "SPLIT":
            self.add(type, [constant(axis), self.x], parts, num_splits=count)
        else:
            self.add(type, [self.x, constant([extent // count] * count), constant(axis)], parts, num_splits=count)

    @layer("SLICE STRIDED_SLICE")
    def slice(self, type):
        size = [self.pick([n, self.between(1, n)]) for n in self.shape]
        begin = [self.between(0, n - k) for n, k in zip(self.shape, size, strict=True)]
        bounds = [begin, size] if type == "SLICE" else [begin, np.add(begin, size), [1] * 4]
        options = {} if type == "SLICE" else {"begin_mask": 0}
        self.add(type, [self.x, *map(constant, bounds)], [self.like(size)], **options)

    @layer("PAD PADV2 MIRROR_PAD")
    def pad(self, type):
        pairs = [[0, 0], *([self.between(0, min(n, 2)) for _ in "ab"] for n in self.shape[1:3]), [0, 0]]
        if self.random.random() < 0.15:
            pairs[3] = [0, 1]
        result = self.like(n + sum(pair) for n, pair in zip(self.shape, pairs, strict=True))
        value = [constant([1], self.dtype, result.quantization)] if type == "PADV2" else []
        self.add(type, [self.x, constant(pairs), *value], [result], **({"mode": 1} if type == "MIRROR_PAD" else {}))

    @layer("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
    def resize(self, type):
        size = [self.between(1, 2 * n) for n in self.shape[1:3]]
        self.add(
            type, [self.x, constant(size)], [self.like((self.shape[0], *size, self.shape[3]))], align_corners=False
        )

    @layer("TRANSPOSE")
    def transpose(self, type):
        order = [0, *self.random.sample([1, 2, 3], 3)]
        self.add(type, [self.x, constant(order)], [self.like(self.shape[axis] for axis in order)])

    @layer("RESHAPE SQUEEZE EXPAND_DIMS REVERSE_V2 CUMSUM GATHER GATHER_ND BROADCAST_TO BATCH_TO_SPACE_ND")
    @layer("SPACE_TO_BATCH_ND SPACE_TO_DEPTH DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE")
    def movement(self, type):
        n, h, w, c = self.shape
        block, none = 1 if h % 2 or w % 2 else 2, [[0, 0], [0, 0]]
        spread = 1 if c % 4 else 2
        operands, shape, options = {
            "RESHAPE": ([[n, w, h, c]], (n, w, h, c), {}),
            "SQUEEZE": ([], [extent for extent in self.shape if extent > 1], {"squeeze_dims": []}),
            "EXPAND_DIMS": ([0], (1, *self.shape), {}),
            "REVERSE_V2": ([[2]], self.shape, {}),
            "CUMSUM": ([2], self.shape, {"exclusive": False}),
            "GATHER": ([[0, w - 1, 0]], (n, h, 3, c), {"axis": 2}),
            "GATHER_ND": ([[[0, 0], [0, h - 1]]], (2, w, c), {}),
            "BROADCAST_TO": ([[2, *self.shape]], (2, *self.shape), {}),
            "BATCH_TO_SPACE_ND": ([[n, 1], none], (1, n * h, w, c), {}),
            "SPACE_TO_BATCH_ND": ([[block] * 2, none], (n * block**2, h // block, w // block, c), {}),
            "SPACE_TO_DEPTH": ([], (n, h // block, w // block, c * block**2), {"block_size": block}),
            "DEPTH_TO_SPACE": ([], (n, h * spread, w * spread, c // spread**2), {"block_size": spread}),
            "DYNAMIC_UPDATE_SLICE": ([[0, 0, 0, 0]], self.shape, {}),
        }[type]
        update = [self.input((1, 1, w, c))] if type == "DYNAMIC_UPDATE_SLICE" else []
        self.add(type, [self.x, *update, *map(constant, operands)], [self.like(shape)], **options)

    @layer("SHAPE FILL SELECT_V2 EMBEDDING_LOOKUP BROADCAST_ARGS")
    def other(self, type):
        if type == "SHAPE":
            self.add(type, [self.x], [real(I32, (4,))], out_type=2)
        elif type == "FILL":
            self.add(type, [constant(self.shape), self.input(())], [self.like(self.shape)])
        elif type == "SELECT_V2":
            self.add(type, [self.input(self.shape, B), self.x, self.x], [self.like(self.shape)])
        elif type == "EMBEDDING_LOOKUP":
            self.add(type, [constant([0] * 3), self.x], [self.like((3, *self.shape[1:]))])
        else:
            self.add(type, [self.input((4,), I32), constant(self.shape)], [real(I32, (4,))])

    @layer("TFLite_Detection_PostProcess")
    def detection(self, type):
        boxes, most, classes = 4 * self.shape[3], self.between(1, 4), self.between(1, 6)
        options = {"max_detections": most, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.4, "num_classes": classes}
        options |= dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 5.0) | {"max_classes_per_detection": 1}
        anchors = constant(np.full((boxes, 4), 0.5), F)
        inputs = [self.input((1, boxes, 4), F), self.input((1, boxes, classes + 1), F), anchors]
        outputs = [real(F, shape) for shape in [(1, most, 4), (1, most), (1, most), (1,)]]
        self.add(type, inputs, outputs, bytes(flexbuffers.Dumps(options)))


def random_image(random: Random):
    height = random.choice([1, *range(1, 11)])
    channels = random.choice([1, random.randint(2, 20), random.randint(2, 20), 8 * random.randint(1, 5)])
    return random.choice([1] * 9 + [2]), height, random.randint(1, 12), channels


def random_model(seed, dtype, types, shape=None):
    random = Random(seed)
    net = Net(random, np.dtype(dtype).type, shape or random_image(random))
    for type in types:
        LAYERS[type](net, type)
    return net.file()
