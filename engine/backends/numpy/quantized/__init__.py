"""Kernels for operands that carry a Quantization, with the arithmetic of LiteRT's reference kernels."""

from engine.backends.numpy.quantized import (
    elementwise,
    generic,
    products,
    rectifiers,
    recurrent,
    spatial,
    wide_activations,
)

__all__ = ["elementwise", "generic", "products", "rectifiers", "recurrent", "spatial", "wide_activations"]
