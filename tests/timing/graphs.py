"""Small models for the timing tests."""

import numpy as np

from engine.frontend.builder import GraphBuilder
from engine.ir import Unit


def convolution(channels=8, size=16, kernel=3, group=1, relu=False):
    net = GraphBuilder("convolution")
    features = net.conv(net.input("x", (1, channels, size, size)), channels, kernel=kernel, group=group)
    return net.finish(net.op("Relu", features) if relu else features)


def elementwise(*types, size=256, dtype=np.float32):
    net = GraphBuilder("elementwise")
    value = net.input("x", (1, size), dtype)
    for type in types:
        value = net.op(type, value)
    return net.finish(value)


def as_unit(graph):
    """All the graph's operations, fused."""
    nodes = tuple(graph.nodes())
    return Unit(nodes, nodes[0])
