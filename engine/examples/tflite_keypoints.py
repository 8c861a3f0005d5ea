"""An int8 keypoint detector as a .tflite, written in code. Its weights are random, so its points mean nothing.

An Ethos-U55 refuses what it refuses in real ones: the cast of the camera's pixels, a large resize, and the decoding.
"""

from functools import cache

import numpy as np

from engine.examples.tflite_mobilenet import LINEAR, SAME, Network
from engine.formats.tflite.records import FileTensor, Model, Operator
from engine.formats.tflite.serialize import serialize
from engine.ir import Quantization, Shape

SIDE = 96
POINTS = 4
INT32 = 2  # in the schema's list of types


@cache
def model_bytes() -> bytes:
    net = Network()
    net.graph.name = "int8 keypoints"

    def plain(type: str, name: str, inputs: list[int], shape: Shape, dtype: str, **options: int) -> int:
        output = net.graph.add(FileTensor(name, shape, np.dtype(dtype)))
        net.graph.operators.append(Operator(type, tuple(inputs), (output,), options))
        return output

    shape: Shape = (1, SIDE, SIDE, 3)
    image = net.graph.add(FileTensor("image", shape, np.dtype(np.uint8)))
    x = plain("CAST", "image/float", [image], shape, "float32")
    x = net.layer("QUANTIZE", "image/int8", [x], shape, Quantization((1.0,), (-128,)))
    x = net.convolution("stem", x, 8, size=3, stride=2, gain=1 / 64)
    for number, channels in enumerate((16, 32, 64), 1):
        x = net.depthwise(f"block{number}/depthwise", x, 2, SAME)
        x = net.convolution(f"block{number}/pointwise", x, channels)
    x = net.convolution("head", x, POINTS, gain=6, linear=True)
    sides = net.integers("heatmaps/size", [SIDE, SIDE])
    x = net.layer("RESIZE_BILINEAR", "heatmaps", [x, sides], (1, SIDE, SIDE, POINTS), LINEAR, align_corners=False)
    shape = (1, SIDE * SIDE, POINTS)
    x = net.layer("RESHAPE", "scores", [x, net.integers("scores/shape", list(shape))], shape, LINEAR)
    peaks = plain("ARG_MAX", "peaks", [x, net.integers("peaks/axis", [1])], (1, POINTS), "int32", output_type=INT32)
    side = net.integers("side", [SIDE])
    rows = plain("FLOOR_DIV", "rows", [peaks, side], (1, POINTS), "int32")
    columns = plain("FLOOR_MOD", "columns", [peaks, side], (1, POINTS), "int32")
    net.graph.inputs, net.graph.outputs = (image,), (rows, columns)
    return serialize(Model([net.graph]))
