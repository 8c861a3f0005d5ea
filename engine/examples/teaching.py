"""Small graphs that each show one thing, and a transformer of any size."""

import numpy as np

from engine.frontend.builder import GraphBuilder
from engine.ir import Graph, Operand

NOTES = ("The weights are seeded random numbers.",)


def keyword_spotter() -> Graph:
    """Light operations lie between those that accelerators lack, and are not worth the copies. The convolutions are."""
    net = GraphBuilder("keyword_spotter")
    mono = net.op("Add", net.input("left", (1, 1056, 1)), net.input("right", (1, 1056, 1)), name="mono")
    spectrum = net.op("STFT", mono, np.int64(32), np.hanning(64).astype(np.float32), name="spectrum")
    power = net.op("ReduceSumSquare", spectrum, [3], keepdims=0, name="power")
    picture = net.op("Unsqueeze", net.op("Asinh", power, name="loudness"), [1], name="picture")
    features = net.op("Relu", net.conv(picture, 32, name="stem"))
    features = net.op("Relu", net.conv(features, 32, group=32, name="depthwise"))
    features = net.op("Relu", net.conv(features, 32, kernel=1, name="pointwise"))
    pooled = net.op("ReduceMean", features, [2, 3], keepdims=0, name="pooled")
    logits = net.op("Gemm", pooled, net.weights(32, 12), net.weights(12), name="logits")
    top_logits, words = net.op_with_outputs("TopK", [logits, [3]], ["top_logits", "words"])
    return net.finish(net.op("Softmax", top_logits, name="scores"), words, notes=NOTES)


def branching_cnn() -> Graph:
    """Its convolutions are slow enough to be worth the copies to an accelerator. Its last operations are not."""
    net = GraphBuilder("branching_cnn")
    image = net.input("image", (1, 3, 96, 96))
    stem = net.op("Relu", net.conv(image, 32, name="stem"))
    pooled = net.op("MaxPool", stem, kernel_shape=(2, 2), strides=(2, 2), name="pool")
    wide = net.op("Relu", net.conv(pooled, 64, name="wide"))
    depthwise = net.op("Relu", net.conv(pooled, 32, group=32, name="depthwise"))
    narrow = net.op("Relu", net.conv(depthwise, 32, kernel=1, name="pointwise"))
    joined = net.op("Concat", wide, narrow, axis=1, name="join")
    mixed = net.op("Relu", net.conv(joined, 64, stride=2, name="mix"))
    features = net.op("Flatten", net.op("GlobalAveragePool", mixed), name="features")
    logits = net.op("Gemm", features, net.weights(64, 10), net.weights(10), name="logits")
    _, classes = net.op_with_outputs("TopK", [logits, [3]], ["top_logits", "top_classes"])
    return net.finish(logits, classes, notes=NOTES)


def diamond() -> Graph:
    net = GraphBuilder("diamond")
    x = net.input("x", (1, 256))
    shared = net.op("Relu", x, name="shared")
    left = net.op("Sigmoid", shared, name="left")
    right = net.op("Tanh", shared, name="right")
    return net.finish(net.op("Mul", left, right, name="y"))


def residual_block() -> Graph:
    net = GraphBuilder("residual_block")
    x = net.input("x", (1, 32, 56, 56))

    def normalised(features: Operand) -> Operand:
        scale, variance = net.weights(32, positive=True), net.weights(32, positive=True)
        return net.op("BatchNormalization", features, scale, net.weights(32), net.weights(32), variance)

    first = net.op("Relu", normalised(net.conv(x, 32, name="first")))
    second = normalised(net.conv(first, 32, name="second"))
    return net.finish(net.op("Relu", net.op("Add", second, x, name="skip"), name="y"), notes=NOTES)


def reflect_padding() -> Graph:
    net = GraphBuilder("reflect_padding")
    features = net.conv(net.input("image", (1, 3, 64, 64)), 32, name="stem")
    for block in range(4):
        padded = net.op("Pad", features, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect", name=f"pad_{block}")
        features = net.op("Relu", net.op("Conv", padded, net.weights(32, 32, 3, 3), name=f"block_{block}"))
    return net.finish(net.conv(features, 3, name="stylised"), notes=NOTES)


def small_unet() -> Graph:
    net = GraphBuilder("small_unet")
    features = net.input("image", (1, 3, 64, 64))
    skips = []
    for channels in (8, 16):
        skips.append(net.op("Relu", net.conv(features, channels, name=f"down_{channels}")))
        features = net.op("MaxPool", skips[-1], kernel_shape=(2, 2), strides=(2, 2))
    features = net.op("Relu", net.conv(features, 32, name="bottom"))
    for skip in reversed(skips):
        enlarged = net.op("Resize", features, None, [1.0, 1.0, 2.0, 2.0], mode="nearest")
        joined = net.op("Concat", enlarged, skip, axis=1)
        features = net.op("Relu", net.conv(joined, skip.shape[1], name=f"up_{skip.shape[1]}"))
    return net.finish(net.op("Sigmoid", net.conv(features, 1, kernel=1), name="mask"), notes=NOTES)


OPERATIONS_PER_LAYER = 30


def transformer(operations: int = 2 * OPERATIONS_PER_LAYER, tokens: int = 16, width: int = 32, heads: int = 4) -> Graph:
    """An encoder of about that many operations. Every layer reads the one attention mask."""
    net = GraphBuilder("transformer")
    hidden = net.input("embeddings", (1, tokens, width))
    with net.module("mask"):
        mask = net.op("Mul", net.op("Sub", net.input("mask", (1, 1, 1, tokens)), 1.0), 10_000.0, name="mask_bias")
    for layer in range(max(1, round(operations / OPERATIONS_PER_LAYER))):
        with net.module(f"layers.{layer}", "EncoderLayer"):
            with net.module("attention", "SelfAttention"):
                hidden = _normalised(net, net.op("Add", hidden, _attention(net, hidden, mask, heads)))
            with net.module("mlp", "FeedForward"):
                expanded = net.op("Gelu", _linear(net, "up", hidden, 2 * width))
                hidden = _normalised(net, net.op("Add", hidden, _linear(net, "down", expanded, width)))
    with net.module("pool"):
        pooled = net.op("ReduceMean", hidden, [1], keepdims=0, name="pooled")
    return net.finish(pooled, notes=NOTES)


def _attention(net: GraphBuilder, hidden: Operand, mask: Operand, heads: int) -> Operand:
    _, tokens, width = hidden.shape

    def project(name: str, order: tuple[int, ...]) -> Operand:
        split = net.op("Reshape", _linear(net, name, hidden, width), [1, tokens, heads, width // heads])
        return net.op("Transpose", split, perm=order)

    scores = net.op("MatMul", project("query", (0, 2, 1, 3)), project("key", (0, 2, 3, 1)))
    scaled = net.op("Div", scores, 2 * (width // heads) ** 0.5)
    weights = net.op("Softmax", net.op("Add", scaled, mask), axis=-1)
    context = net.op("Transpose", net.op("MatMul", weights, project("value", (0, 2, 1, 3))), perm=(0, 2, 1, 3))
    return _linear(net, "output", net.op("Reshape", context, [1, tokens, width]), width)


def _linear(net: GraphBuilder, name: str, features: Operand, units: int) -> Operand:
    with net.module(name, "Linear"):
        return net.dense(features, units)


def _normalised(net: GraphBuilder, hidden: Operand) -> Operand:
    width = hidden.shape[-1]
    with net.module("norm", "LayerNorm"):
        return net.op("LayerNormalization", hidden, net.weights(width, positive=True), net.weights(width))
