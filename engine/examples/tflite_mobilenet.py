"""An int8 MobileNet-like .tflite, written in code. Its weights are random, so its classes mean nothing.

It shows two things. Several blocks pad by reflection, which small accelerators refuse, so an accelerator's
work is split into many partitions. And its early tensors have sizes for which the greedy arena is not the smallest.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from engine.formats.tflite.records import FileTensor, Model, Operator, Subgraph
from engine.formats.tflite.serialize import serialize
from engine.ir import Array, Quantization, Shape

SIDE = 96
CLASSES = 10
STEM_CHANNELS = 8
# Each block's output channels, its stride, and whether it pads by reflection.
BLOCKS = (
    (16, 1, False),
    (32, 2, False),
    (32, 1, True),
    (64, 2, False),
    (64, 1, True),
    (64, 1, True),
    (128, 2, False),
    (128, 1, True),
    (128, 1, True),
    (128, 1, True),
    (256, 2, False),
)

SAME, VALID = 0, 1
RELU6 = 3
PIXELS = Quantization((1 / 128,), (0,))
RECTIFIED = Quantization((6 / 255,), (-128,))
LINEAR = Quantization((1 / 16,), (0,))
PROBABILITIES = Quantization((1 / 256,), (-128,))


@cache
def model_bytes() -> bytes:
    net = Network()
    image = net.graph.add(FileTensor("image", (1, SIDE, SIDE, 3), np.dtype(np.int8), quantization=PIXELS))
    x = net.convolution("stem", image, STEM_CHANNELS, size=3, stride=2, gain=3)
    for number, (channels, stride, reflects) in enumerate(BLOCKS, 1):
        name, source = f"block{number}", x
        if reflects:
            x = net.reflect(f"{name}/pad", x)
        x = net.depthwise(f"{name}/depthwise", x, stride, VALID if reflects else SAME)
        x = net.convolution(f"{name}/pointwise", x, channels, linear=reflects)
        if reflects:
            x = net.layer("ADD", f"{name}/add", [source, x], net.shape(x), RECTIFIED, fused_activation_function=RELU6)

    _, side, _, channels = net.shape(x)
    window = {"filter_height": side, "filter_width": side, "stride_h": 1, "stride_w": 1, "padding": VALID}
    x = net.layer("AVERAGE_POOL_2D", "pool", [x], (1, 1, 1, channels), RECTIFIED, **window)
    x = net.layer("RESHAPE", "features", [x, net.integers("features/shape", [1, channels])], (1, channels), RECTIFIED)
    x = net.layer("FULLY_CONNECTED", "logits", net.weighted("logits", x, (CLASSES, channels)), (1, CLASSES), LINEAR)
    x = net.layer("SOFTMAX", "classes", [x], (1, CLASSES), PROBABILITIES, beta=1.0)
    net.graph.inputs, net.graph.outputs = (image,), (x,)
    return serialize(Model([net.graph]))


class Network:
    def __init__(self) -> None:
        self.graph = Subgraph("int8 MobileNet")
        self.random = np.random.default_rng(0)

    def shape(self, x: int) -> Shape:
        return self.graph.tensors[x].shape

    def layer(self, type: str, name: str, inputs: list[int], shape: Shape, scale: Quantization, **options: Any) -> int:
        output = self.graph.add(FileTensor(name, shape, np.dtype(np.int8), quantization=scale))
        self.graph.operators.append(Operator(type, tuple(inputs), (output,), options))
        return output

    def convolution(
        self, name: str, x: int, channels: int, size: int = 1, stride: int = 1, gain: float = 1.4, linear: bool = False
    ) -> int:
        _, side, _, depth = self.shape(x)
        inputs = self.weighted(name, x, (channels, size, size, depth), gain=gain / 3 if linear else gain)
        shape = (1, side // stride, side // stride, channels)
        options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": 0 if linear else RELU6}
        return self.layer("CONV_2D", name, inputs, shape, LINEAR if linear else RECTIFIED, **options)

    def depthwise(self, name: str, x: int, stride: int, padding: int) -> int:
        _, side, _, channels = self.shape(x)
        side = side // stride if padding == SAME else side - 2
        inputs = self.weighted(name, x, (1, 3, 3, channels), axis=3)
        options = {"stride_h": stride, "stride_w": stride, "padding": padding, "fused_activation_function": RELU6}
        shape = (1, side, side, channels)
        return self.layer("DEPTHWISE_CONV_2D", name, inputs, shape, RECTIFIED, depth_multiplier=1, **options)

    def reflect(self, name: str, x: int) -> int:
        _, side, _, channels = self.shape(x)
        paddings = self.integers(f"{name}/paddings", [[0, 0], [1, 1], [1, 1], [0, 0]])
        return self.layer("MIRROR_PAD", name, [x, paddings], (1, side + 2, side + 2, channels), RECTIFIED, mode=0)

    def weighted(self, name: str, x: int, shape: Shape, axis: int = 0, gain: float = 1.4) -> list[int]:
        """A layer's input, weights and bias. The weights keep the input's magnitude, and have per-channel scales."""
        others = tuple(other for other in range(len(shape)) if other != axis)
        weights = self.random.normal(0, gain / math.sqrt(math.prod(shape) / shape[axis]), shape)
        scales = np.abs(weights).max(others, keepdims=True).astype(np.float32) / 127
        steps = np.round(weights / scales).astype(np.int8)
        source = self.graph.tensors[x].quantization or PIXELS
        bias_scales = scales.ravel() * np.float32(source.scale[0])
        bias = np.round(self.random.normal(0.05, 0.05, shape[axis]) / bias_scales).astype(np.int32)
        return [
            x,
            self._constant(f"{name}/weights", steps, scales, axis),
            self._constant(f"{name}/bias", bias, bias_scales),
        ]

    def integers(self, name: str, values: list[Any]) -> int:
        data = np.array(values, np.int32)
        return self.graph.add(FileTensor(name, data.shape, data.dtype, data))

    def _constant(self, name: str, data: Array, scales: Array, axis: int = 0) -> int:
        quantization = Quantization(tuple(scales.ravel().tolist()), (0,) * scales.size, axis)
        return self.graph.add(FileTensor(name, data.shape, data.dtype, data, quantization))
