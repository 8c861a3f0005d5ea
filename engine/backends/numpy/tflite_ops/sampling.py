"""Random numbers. They have LiteRT's distributions, but not its sequence: every run draws afresh, whatever the seed."""

from engine.backends.numpy.kernels.generators import multinomial, random_normal, random_uniform
from engine.backends.numpy.registry import copies, operator
from engine.ir import Array


@operator("tflite.RandomUniform", scratch=copies(3))
def uniform(shape: Array) -> Array:
    return random_uniform(shape=tuple(shape.tolist()))


@operator("tflite.RandomNormal", scratch=copies(3))
def normal(shape: Array) -> Array:
    return random_normal(shape=tuple(shape.tolist()))


@operator("tflite.RandomCategorical", scratch=lambda node: 24 * node.input().shape[-1] * node.output().size)
def categorical(logits: Array, count: Array) -> Array:
    return multinomial(logits, sample_size=count.item())
