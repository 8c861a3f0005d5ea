"""Kernels for operands that carry a Quantization, with the arithmetic of LiteRT's reference kernels."""
