"""One-operator graphs for every builtin, in each type that it takes, with odd options."""

import numpy as np
from flatbuffers import flexbuffers

from engine.ir import Quantization
from tests.tflite_models import constant, single, tensor

F, I8, U8, I16, I32, I64, B = np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64, np.bool_
EVERY, SIGNED, BYTES = (F, I8, U8, I16), (F, I8, I16), (F, I8, U8)
IMAGE = (2, 9, 8, 6)
RANDOM = np.random.default_rng(0)
CASES = {}


def real(dtype, shape=(), low=-3.0, high=4.0, **fields):
    """A tensor for real numbers in this range."""
    if dtype in (F, I32, I64, B):
        return tensor(shape, dtype, **fields)
    limits = np.iinfo(dtype)
    if dtype == I16:
        return tensor(shape, dtype, Quantization((max(-low, high) / 32768,), (0,)), **fields)
    scale = (high - low) / 256
    return tensor(shape, dtype, Quantization((scale,), (min(round(limits.min - low / scale), limits.max),)), **fields)


def floats(*shape, spread=0.4):
    return constant(RANDOM.normal(0, spread, shape), F)


def weights(dtype, shape, axis=None):
    if dtype == F:
        return floats(*shape)
    if dtype == U8:
        return constant(RANDOM.integers(0, 256, shape), U8, Quantization((0.0043,), (121,)))
    scales = RANDOM.uniform(0.002, 0.005, 1 if axis is None else shape[axis]).astype(F).tolist()
    return constant(RANDOM.integers(-127, 128, shape), I8, Quantization(tuple(scales), (0,) * len(scales), axis or 0))


def bias(x, filters, count, dtype=None):
    if x.dtype == F:
        return floats(count)
    scales = tuple(x.quantization.scale[0] * scale for scale in filters.quantization.scale)
    values = RANDOM.normal(0, 0.5, count) / scales
    return constant(values, dtype or (I64 if x.dtype == I16 else I32), Quantization(scales, (0,) * len(scales)))


def case(type, inputs, outputs, positive=False, **options):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    name = f"{type}-{next(each for each in inputs if each).dtype}"
    number = sum(known.startswith(name) for known in CASES)
    CASES[f"{name}-{number}"] = single(type, inputs, outputs, **options), positive


def activations():
    same = "ABS RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH ELU GELU EXP NEG SIN COS FLOOR CEIL ROUND SIGN SQUARE"
    types = {"ABS": SIGNED, "RELU": EVERY, "RELU6": EVERY, "ELU": (F, I8), "EXP": SIGNED, "GELU": EVERY}
    types |= dict.fromkeys(("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"), BYTES)
    for type in [*same.split(), "ZEROS_LIKE"]:
        for dtype in types.get(type, [F]):
            case(type, [real(dtype, IMAGE)], real(dtype, low=-2, high=5))
    case("GELU", [real(F, IMAGE)], real(F), approximate=True)
    for type in ("SQRT", "RSQRT", "LOG"):
        for dtype in SIGNED:
            case(type, [real(dtype, IMAGE, 0, 5)], real(dtype, high=8), positive=True)
    for dtype in EVERY:
        x, unit = real(dtype, IMAGE), real(dtype, low=0, high=1)
        case("LEAKY_RELU", [x], real(dtype, high=5), alpha=0.3)
        case("LOGISTIC", [x], unit)
        case("TANH", [x], real(dtype, low=-1, high=1))
        for beta in (1.0, 0.6):
            case("SOFTMAX", [x], unit, beta=beta)
    for dtype in BYTES:
        x = real(dtype, IMAGE)
        case("LOG_SOFTMAX", [x], real(dtype, low=-16, high=0))
        case("L2_NORMALIZATION", [x], real(dtype, low=-1, high=1), fused_activation_function=0)
        case("PRELU", [x, weights(dtype, (1, 1, 6))], real(dtype))
    x = real(F, IMAGE)
    case("LOCAL_RESPONSE_NORMALIZATION", [x], x, radius=2, bias=1.5, alpha=0.3, beta=0.75)
    case("FAKE_QUANT", [x], x, min=-1.1, max=2.3, num_bits=6)


def arithmetic():
    for dtype in (*EVERY, I32):
        for type in ("ADD", "SUB", "MUL"):
            for shapes, activation in [((IMAGE, IMAGE), 0), (((3, 1, 5), (4, 1)), 3), (((1, 64, 64, 4), (4,)), 2)]:
                pair = [real(dtype, shapes[0]), real(dtype, shapes[1], -1.3, 2.9)]
                case(type, pair, real(dtype, low=-5, high=7.7), fused_activation_function=activation)
        for type in ("MAXIMUM", "MINIMUM"):
            case(type, [real(dtype, IMAGE), real(dtype, (6,))], real(dtype))
    for type in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        for dtype in (F, I8, I32):
            case(type, [real(dtype, IMAGE), real(dtype, (6,))], real(B))
    for dtype in (F, I32):
        for type in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
            case(type, [real(dtype, IMAGE), constant([2, -3, 1, 5, -1, 7], dtype)], real(dtype))
        case("POW", [real(dtype, IMAGE), constant(3, dtype)], real(dtype))
        case("ADD_N", [real(dtype, IMAGE)] * 3, real(dtype))
        case("CUMSUM", [real(dtype, IMAGE), constant(-2)], real(dtype), exclusive=True, reverse=True)
        case("RANGE", [constant(value, dtype) for value in (9, -2, -3)], real(dtype))
    for dtype in (F, I8, I32):
        case("SQUARED_DIFFERENCE", [real(dtype, IMAGE), real(dtype, (6,), -1, 1)], real(dtype, low=0, high=20))
    for type in ("LOGICAL_AND", "LOGICAL_OR"):
        case(type, [real(B, IMAGE), real(B, (6,))], real(B))
    case("LOGICAL_NOT", [real(B, IMAGE)], real(B))
    case("ATAN2", [real(F, IMAGE)] * 2, real(F))
    case("BITWISE_XOR", [real(I32, IMAGE)] * 2, real(I32))
    case("RIGHT_SHIFT", [real(I32, (4,)), constant([0, 1, 2, 31])], real(I32))
    case("BUCKETIZE", [real(F, IMAGE)], real(I32), boundaries=[-1.0, 0.5, 2.0])
    for source, target in [(F, I32), (I32, F), (U8, F), (F, B), (B, F), (I64, I32), (np.complex64, F)]:
        case("CAST", [tensor(IMAGE, source)], tensor((), target))
    for source, target in [(F, I8), (F, U8), (F, I16), (I8, U8), (U8, I8), (I8, I8), (I16, I8), (I8, I16)]:
        case("QUANTIZE", [real(source, IMAGE)], real(target, low=-2.2, high=3.1))
    for x in (*(real(dtype, IMAGE) for dtype in EVERY[1:]), tensor(IMAGE, np.float16), weights(I8, IMAGE, 3)):
        case("DEQUANTIZE", [x], real(F))
    case("RFFT2D", [real(F, (2, 3, 10)), constant([4, 8])], tensor((), np.complex64))
    for type in ("REAL", "IMAG", "COMPLEX_ABS"):
        case(type, [tensor((3, 4), np.complex64)], real(F))


def reductions():
    for axes, keep in [([1, 2], True), ([-1, 1, 3], False), (0, False)]:
        for dtype in EVERY:
            case("MEAN", [real(dtype, IMAGE), constant(axes)], real(dtype, low=-2, high=3), keep_dims=keep)
        for dtype in (F, I8, I32):
            case("SUM", [real(dtype, IMAGE), constant(axes)], real(dtype, low=-40, high=70), keep_dims=keep)
            for type in ("REDUCE_MAX", "REDUCE_MIN"):
                case(type, [real(dtype, IMAGE), constant(axes)], real(dtype), keep_dims=keep)
    case("REDUCE_PROD", [real(F, IMAGE), constant([0])], real(F), keep_dims=True)
    for type in ("REDUCE_ANY", "REDUCE_ALL"):
        case(type, [real(B, IMAGE), constant([0])], real(B), keep_dims=False)
    for dtype in BYTES:
        case("ARG_MAX", [real(dtype, IMAGE), constant([-2])], real(I32), output_type=2)
        case("ARG_MIN", [real(dtype, IMAGE), constant(1)], real(I64), output_type=4)
        case("TOPK_V2", [real(dtype, (5, 90)), constant(20)], [real(dtype), real(I32)])
    case("SEGMENT_SUM", [real(F, (5, 3)), constant([0, 0, 1, 2, 2])], real(F))
    for kind in ("SUM", "PROD", "MAX", "MIN"):
        case(f"UNSORTED_SEGMENT_{kind}", [real(F, (5, 3)), constant([2, 0, -1, 2, 1]), constant(3)], real(F))
    case("UNIQUE", [real(I32, (20,))], [real(I32), real(I32)], idx_out_type=2)
    case("WHERE", [real(B, (4, 5))], real(I64))


def movement():
    pairs = constant([[0, 1], [2, 1], [0, 3], [1, 0]])
    for dtype in (F, I8):
        x, y = real(dtype, IMAGE), real(dtype)
        case("RESHAPE", [x, constant([3, -1])], y)
        case("RESHAPE", [x], y, new_shape=[-1, 4])
        case("SQUEEZE", [real(dtype, (1, 3, 1, 2))], y, squeeze_dims=[-2])
        case("SQUEEZE", [real(dtype, (1, 3, 1, 2))], y)
        case("EXPAND_DIMS", [x, constant(-1)], y)
        case("TRANSPOSE", [x, constant([2, 0, -1, 1])], y)
        case("CONCATENATION", [x, real(dtype, (2, 9, 3, 6))], y, axis=-2)
        case("PACK", [x, x, x], y, values_count=3, axis=-2)
        case("UNPACK", [x], [y, y], num=2, axis=0)
        case("SPLIT", [constant(-1), x], [y] * 3, num_splits=3)
        for sizes in ([2, -1, 4], [1, 1, 7]):
            case("SPLIT_V", [x, constant(sizes), constant(1)], [y] * 3, num_splits=3)
        case("SLICE", [x, constant([1, 2, 0, 1]), constant([1, -1, 5, 3])], y)
        bounds = [constant(each) for each in ([0, 7, -6, 1], [2, 1, 99, -1], [1, -2, 3, 1])]
        for masks in ({"end_mask": 2}, {"shrink_axis_mask": 9}, {"ellipsis_mask": 1, "new_axis_mask": 2}):
            case("STRIDED_SLICE", [x, *bounds], y, **masks)
        case("STRIDED_SLICE", [x, *map(constant, ([1, 2], [1, -1], [1, 2]))], y, begin_mask=1)
        case("PAD", [x, pairs], y)
        case("PADV2", [x, pairs, constant([3], dtype, y.quantization)], y)
        for mode in (0, 1):
            case("MIRROR_PAD", [x, pairs], y, mode=mode)
        case("GATHER", [x, constant([[1, 0], [5, 5]])], y, axis=-2)
        case("GATHER", [x, constant([[1, 0, 3], [5, 5, 2]])], y, axis=2, batch_dims=1)
        case("GATHER_ND", [x, constant([[1, 3], [0, 8]])], y)
        case("TILE", [x, constant([1, 2, 1, 3])], y)
        case("BROADCAST_TO", [real(dtype, (3, 1)), constant([2, 3, 4])], y)
        case("SPACE_TO_DEPTH", [real(dtype, (2, 4, 6, 3))], y, block_size=2)
        case("DEPTH_TO_SPACE", [real(dtype, (2, 3, 2, 8))], y, block_size=2)
        case("SPACE_TO_BATCH_ND", [x, constant([2, 3]), constant([[1, 0], [2, 2]])], y)
        case("BATCH_TO_SPACE_ND", [real(dtype, (12, 3, 4, 2)), constant([2, 3]), constant([[1, 0], [2, 1]])], y)
        case("REVERSE_V2", [x, constant([1])], y)
        case("SELECT", [real(B, (2,)), x, x], y)
        case("SELECT_V2", [real(B, (8, 1)), x, real(dtype, (6,))], y)
        case("DYNAMIC_UPDATE_SLICE", [x, real(dtype, (1, 4, 2, 6)), constant([1, 7, 3, 0])], y)
        case("SHAPE", [x], real(I32), out_type=2)
        case("RANK", [x], real(I32))
    x, y = real(F, IMAGE), real(F)
    case("CONCATENATION", [real(U8, IMAGE), real(U8, IMAGE, -1, 9)], real(U8, high=6), axis=3)
    case("FILL", [constant([2, 3]), y], y)
    case("ONE_HOT", [constant([[0, 3], [-1, 2]]), constant(4), y, y], y, axis=1)
    case("REVERSE_SEQUENCE", [x, constant([3, 8])], y, seq_dim=2, batch_dim=0)
    case("MATRIX_DIAG", [real(F, (2, 3))], y)
    case("MATRIX_SET_DIAG", [real(F, (2, 3, 4)), real(F, (2, 3))], y)
    case("SCATTER_ND", [constant([[1], [3], [1]]), real(F, (3, 2)), constant([4, 2])], y)
    case("SPARSE_TO_DENSE", [constant([[0, 1], [2, 2]]), constant([3, 4]), real(F, (2,)), y], y)
    case("BROADCAST_ARGS", [constant([3, 1]), constant([2, 1, 5])], real(I32))
    for source, target in [(F, I32), (I32, U8), (I8, I32)]:
        case("BITCAST", [tensor((3, 4), source)], tensor((), target))
    for table in (floats(7, 4), weights(I8, (7, 4)), weights(I8, (7, 4), 0)):
        case("EMBEDDING_LOOKUP", [constant([6, 0, 2]), table], y)


def images():
    geometries = [{"stride_h": 2, "stride_w": 1}, {"stride_h": 1, "stride_w": 3, "padding": 1}]
    for dtype in EVERY:
        x, y = real(dtype, IMAGE), real(dtype, low=-7, high=9)
        for geometry, activation in zip(geometries, (3, 0), strict=True):
            options = geometry | {"fused_activation_function": activation}
            for type in ("AVERAGE_POOL_2D", "MAX_POOL_2D", *["L2_POOL_2D"] * (dtype == F)):
                case(type, [x], real(dtype), filter_height=4, filter_width=3, **options)
            for depth in (6, 3):
                filters = weights(dtype, (4, 2, 3, depth), 0)
                case("CONV_2D", [x, filters, bias(x, filters, 4)], y, dilation_h_factor=3, **options)
            filters = weights(dtype, (1, 3, 2, 12), 3)
            inputs = [x, filters, bias(x, filters, 12)]
            case("DEPTHWISE_CONV_2D", inputs, y, depth_multiplier=2, dilation_w_factor=2, **options)
        for padding, extents in [(0, (17, 24)), (1, (20, 23))]:
            filters = weights(dtype, (4, 3, 2, 6), 0)
            inputs = [constant([2, *extents, 4]), filters, x, bias(x, filters, 4)]
            case("TRANSPOSE_CONV", inputs, y, stride_h=2, stride_w=3, padding=padding)
        for corners, half in [(False, False), (True, False), (False, True)]:
            for type in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
                for size in ([18, 32], [41, 3]):
                    case(type, [x, constant(size)], real(dtype), align_corners=corners, half_pixel_centers=half)
    x, y = real(F, IMAGE), real(F)
    for axis in (None, 0):
        case("CONV_2D", [x, weights(I8, (4, 2, 3, 6), axis), floats(4)], y, **geometries[0])
    case("DEPTHWISE_CONV_2D", [x, weights(I8, (1, 3, 2, 6), 3), floats(6)], y, depth_multiplier=1, **geometries[0])
    case("CONV_2D", [x, real(F, (4, 2, 3, 6)), floats(4)], y, **geometries[0])
    volume, strides = real(F, (1, 4, 5, 6, 2)), {"stride_d": 2, "stride_h": 1, "stride_w": 2}
    case("CONV_3D", [volume, floats(2, 3, 2, 2, 3), floats(3)], y, **strides)
    case("CONV_3D_TRANSPOSE", [constant([1, 8, 5, 12, 3]), floats(2, 3, 2, 3, 2), volume], y, **strides)


def products():
    for dtype in EVERY:
        y = real(dtype, low=-7, high=9)
        for shape, keep, axis in [((300, 8), False, None), ((20, 30, 8), True, 0), ((20, 5, 4, 4), False, None)]:
            x, matrix = real(dtype, shape), weights(dtype, (50, 8), axis)
            inputs = [x, matrix, None if keep else bias(x, matrix, 50)]
            case("FULLY_CONNECTED", inputs, y, keep_num_dims=keep, fused_activation_function=int(keep))
    for dtype in SIGNED:
        y = real(dtype, low=-20, high=30)
        case("BATCH_MATMUL", [real(dtype, (2, 1, 3, 4)), real(dtype, (5, 4, 6))], y, adj_x=False)
        case("BATCH_MATMUL", [real(dtype, (2, 4, 3)), real(dtype, (6, 4))], y, adj_x=True, adj_y=True)
    for asymmetric in (False, True):
        x, hybrid = real(F, (2, 3, 8)), {"asymmetric_quantize_inputs": asymmetric}
        case("FULLY_CONNECTED", [x, weights(I8, (5, 8), 0 if asymmetric else None), floats(5)], real(F), **hybrid)
        case("BATCH_MATMUL", [x, weights(I8, (8, 5))], real(F), **hybrid)


def mixed_types():
    for type in ("ADD", "SUB"):
        case(type, [real(I16, IMAGE, high=4), real(I16, IMAGE, high=16)], real(I16, high=16), pot_scale_int16=True)
    x, y, strides = real(I16, IMAGE), real(I16, high=9.3), {"stride_h": 1, "stride_w": 1}
    filters = weights(I8, (40, 2, 2, 6), 0)
    case("CONV_2D", [x, filters, bias(x, filters, 40, I32)], y, **strides)
    case("TRANSPOSE_CONV", [constant([2, 9, 8, 40]), filters, x], y, **strides)
    case("TRANSPOSE_CONV", [constant([2, 9, 8, 40]), filters, real(F, IMAGE)], real(F), **strides)
    x, matrix = real(I16, (300, 8)), weights(I8, (50, 8))
    case("FULLY_CONNECTED", [x, matrix, bias(x, matrix, 50, I32)], y, quantized_bias_type=2)
    x, deep = real(I8, (1, 1, 2, 4096)), constant(np.full((3, 1, 1, 4096), 127), I8, Quantization((1e-5,), (0,)))
    case("CONV_2D", [x, deep, bias(x, deep, 3)], real(I8), **strides)
    for dtype in (U8, I8):
        divisor = constant([99, 120, 127, 90, 101, 111], dtype, Quantization((0.01,), (0,)))
        case("DIV", [real(dtype, IMAGE), divisor], real(dtype, high=5))
    for type in ("LESS", "EQUAL", "GREATER_EQUAL"):
        case(type, [real(I8, (1, 300)), real(I8, (300, 1), -1.234, 2.1)], real(B))
    case("REDUCE_PROD", [real(I8, IMAGE), constant([0])], real(I8, low=-12, high=16), keep_dims=True)
    case("SUM", [real(I16, IMAGE), constant([1])], real(I16, high=30), keep_dims=True)
    case("MEAN", [real(I32, IMAGE), constant([1])], real(I32), keep_dims=True)
    case("ABS", [real(I16, IMAGE)], real(I16, high=3.3))
    case("ADD", [real(I64, IMAGE)] * 2, real(I64))
    case("MUL", [real(I16, IMAGE, -1, 1)] * 2, real(I8, low=-1, high=1))
    case("PAD", [real(U8, IMAGE), constant([[0, 0], [1, 1], [2, 0], [0, 0]], I64)], real(U8))
    case("CONCATENATION", [real(F, (2, 0)), real(F, (2, 3))], real(F), axis=1)
    case("RESHAPE", [real(F, (1, 1))], real(F), new_shape=[0])
    case("MEAN", [real(F, IMAGE), constant([])], real(F), keep_dims=False)
    case("AVERAGE_POOL_2D", [real(I8, (1, 2, 2, 3))], real(I8), filter_height=5, filter_width=5, **strides)


def lstm_weights(dtype, coupled=False, extras=False):
    """The 17 weights of a layer of 5 cells on 4 features; `extras` are peepholes and a projection to 3."""
    gates, width = [not coupled, True, True, True], 3 if extras else 5
    return [
        *(weights(dtype, (5, 4)) if present else None for present in gates),
        *(weights(dtype, (5, width)) if present else None for present in gates),
        *(weights(dtype, (5,)) if present and extras else None for present in gates[:3]),
        *(floats(5) if present else None for present in gates),
        *([weights(dtype, (3, 5)), floats(3)] if extras else [None, None]),
    ]


def state(*shape):
    return real(F, shape, variable=True)


def recurrent():
    y, sequence, tanh = real(F), real(F, (2, 2, 4)), {"fused_activation_function": 4}
    for dtype in (F, I8):
        for odd in (False, True):
            layer = [*lstm_weights(dtype, odd, odd), state(2, 3 if odd else 5), state(2, 5)]
            norms = [None, floats(5), floats(5), floats(5)] if odd else [None] * 4
            options = tanh | {"cell_clip": 0.5 * odd, "proj_clip": 0.2 * odd, "asymmetric_quantize_inputs": odd}
            case("LSTM", [real(F, (2, 4)), *layer, *norms], y, **options)
            case("UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence, *layer, *norms], y, time_major=odd, **options)
        cell = [weights(dtype, (5, 4)), weights(dtype, (5, 5)), floats(5), state(2, 5)]
        case("RNN", [real(F, (2, 4)), *cell], y, **tanh)
        case("UNIDIRECTIONAL_SEQUENCE_RNN", [sequence, *cell], y, fused_activation_function=1)
        filters = [weights(dtype, (6, 4)), weights(dtype, (6, 3)), floats(3), state(2, 18)]
        case("SVDF", [real(F, (2, 4)), *filters], y, rank=2, fused_activation_function=1)
    for merge in (False, True):
        inputs = [sequence, *lstm_weights(F), *lstm_weights(F), *[state(2, 5)] * 4, *[None] * 9]
        case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [y] * (2 - merge), merge_outputs=merge, time_major=merge, **tanh)
    times = constant(RANDOM.integers(-9999, 9999, (6, 3)), I16, Quantization((5e-5,), (0,)))
    memory = real(I16, (2, 18), high=8, variable=True)
    inputs = [real(I8, (2, 4)), weights(I8, (6, 4)), times, bias(memory, times, 3, I32), memory]
    case("SVDF", inputs, real(I8), rank=2, fused_activation_function=1)


def integer_lstms():
    """Peepholes and a projection apart: with both, LiteRT applies only as many peepholes as there are outputs."""
    for peepholes, projects in [(False, False), (True, False), (False, True)]:
        x, output = real(I8, (2, 9, 4)), real(I8, (2, 3 if projects else 5), -0.9, 1.1, variable=True)
        layer, hidden = lstm_weights(I8, projects, projects), real(I8, (0,), -1, 1) if projects else output
        peephole = constant(RANDOM.integers(-30000, 30000, 5), I16, Quantization((2e-5,), (0,)))
        layer[8:11] = [peephole if peepholes else None] * 3
        layer[11:15] = [each and bias(x, each, 5) for each in layer[:4]]
        layer[16] = layer[15] and bias(hidden, layer[15], 3)
        inputs = [x, *layer, output, real(I16, (2, 5), high=8, variable=True), *[None] * 4]
        inner = [*[real(F, (0,))] * 4, tensor((0,), I8, hidden.quantization)]
        y, options = tensor((), I8, output.quantization), {"cell_clip": 1.0, "fused_activation_function": 4}
        case("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, intermediates=inner, **options)


def detection():
    limits = [constant(60), constant(0.3, F), constant(0.2, F)]
    boxes, index = [real(F, (40, 4)), real(F, (40,))], real(I32)
    case("NON_MAX_SUPPRESSION_V4", [*boxes, *limits], [index, index])
    case("NON_MAX_SUPPRESSION_V5", [*boxes, *limits, constant(0.5, F)], [index, real(F), index])
    anchors = constant(RANDOM.uniform(0.2, 0.8, (60, 4)), F)
    options = {"max_detections": 6, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.4, "num_classes": 3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "detections_per_class": 3}
    for regular, classes in [(False, 1), (False, 2), (True, 1)]:
        raw = bytes(flexbuffers.Dumps(options | {"use_regular_nms": regular, "max_classes_per_detection": classes}))
        inputs = [real(F, (1, 60, 4)), real(F, (1, 60, 4)), anchors]
        case("TFLite_Detection_PostProcess", inputs, [real(F)] * 4, custom_options=raw)


for group in (
    activations,
    arithmetic,
    reductions,
    movement,
    images,
    products,
    mixed_types,
    recurrent,
    integer_lstms,
    detection,
):
    group()
