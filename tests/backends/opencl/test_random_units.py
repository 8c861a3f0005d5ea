"""Seeded random chains, fused however the rules allow, against onnxruntime."""

import math

import numpy as np
import pytest

from tests.backends.opencl.cases import Results, with_shapes

EXTENTS = [1, 2, 3, 4, 6, 8, 9, 17]


class Chain:
    """A tensor and its shape. Each method is a random step that fits it."""

    def __init__(self, net, seed):
        self.net, self.random = net, np.random.default_rng(seed)
        self.shape = self.random.choice(EXTENTS, self.random.choice([2, 3, 4, 4, 4])).tolist()
        self.x = net.image(*self.shape) if len(self.shape) == 4 else net.input(*self.shape)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def axis(self):
        return self.number(0, len(self.shape) - 1)

    def activate(self):
        self.x = getattr(self.net, self.random.choice(["LeakyRelu", "Sigmoid", "Abs"]))(self.x)

    def combine(self):
        other = [extent if self.number(0, 2) else 1 for extent in self.shape][self.axis() :]
        self.x = self.net.Add(self.x, self.net.input(*other) if self.number(0, 1) else self.net.weights(*other))

    def gate(self):
        self.x = self.net.Mul(self.x, self.net.Sigmoid(self.x))

    def transpose(self):
        order = self.random.permutation(len(self.shape)).tolist()
        self.x, self.shape = self.net.Transpose(self.x, perm=order), [self.shape[axis] for axis in order]

    def reshape(self):
        left, self.shape = math.prod(self.shape), []
        for _ in range(self.number(1, 4)):
            self.shape.append(int(self.random.choice([n for n in range(1, min(left, 20) + 1) if left % n == 0])))
            left //= self.shape[-1]
        self.shape.insert(self.axis(), left)
        self.x = self.net.Reshape(self.x, self.shape)

    def slice(self):
        axis, step = self.axis(), int(self.random.choice([1, 2, -1, -3]))
        start = self.number(0, self.shape[axis] - 1)
        self.x = self.net.Slice(self.x, [start], [10**6 * step], [axis], [step])
        self.shape[axis] = len(range(self.shape[axis])[start::step])

    def pad(self):
        axis, before, after = self.axis(), self.number(0, 2), self.number(0, 2)
        self.x = self.net.Pad(self.x, [before, after], 0.5, [axis])
        self.shape[axis] += before + after

    def concat(self):
        axis = self.axis()
        self.x = self.net.Concat(self.x, self.net.input(*self.shape), axis=axis)
        self.shape[axis] *= 2

    def centre(self):
        axes = sorted({self.axis(), self.axis()})
        self.x = self.net.Add(self.x, self.net.Abs(self.net.ReduceMean(self.x, axes)))

    def softmax(self):
        self.x = self.net.Softmax(self.x, axis=self.axis())

    def multiply(self):
        depth, self.shape[-1] = self.shape[-1], self.number(1, 20)
        self.x = self.net.MatMul(self.x, self.net.weights(depth, self.shape[-1]) / depth**0.5)

    def convolve(self):
        if len(self.shape) not in (3, 4):
            return
        rank, taps, stride = len(self.shape) - 2, int(self.random.choice([1, 3, 3, 5])), self.number(1, 2)
        group = int(self.random.choice([1, 1, self.shape[1], math.gcd(self.shape[1], 2)]))
        filters = (group * self.number(1, 2 if group > 2 else 20), self.shape[1] // group, *[taps] * rank)
        weights = self.net.weights(*filters) / math.prod(filters[1:]) ** 0.5
        self.x = self.net.Conv(self.x, weights, group=group, strides=[stride] * rank, pads=[taps // 2] * 2 * rank)
        self.shape = [self.shape[0], filters[0], *(-(-extent // stride) for extent in self.shape[2:])]


STEPS = [
    *(Chain.activate, Chain.combine, Chain.gate, Chain.transpose, Chain.transpose, Chain.reshape, Chain.reshape),
    *(
        Chain.slice,
        Chain.pad,
        Chain.concat,
        Chain.centre,
        Chain.softmax,
        Chain.multiply,
        Chain.convolve,
        Chain.convolve,
    ),
]


def random_case(seed):
    def case(net):
        chain = Chain(net, seed)
        for step in chain.random.choice(STEPS, 6):
            step(chain)
        return chain.x

    return case


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [("8 lanes", range(16)), ("gpu", range(16, 24)), ("4 lanes", range(24, 30)), ("16 lanes", range(30, 36))],
)
def test_random_chains_match_onnxruntime(opencl, kind, seeds):
    results = Results({seed: random_case(seed) for seed in seeds}, with_shapes(opencl, kind))
    assert results.left_to_numpy() == []
    for seed in seeds:
        results.check(seed)
