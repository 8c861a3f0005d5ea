"""The kernel generator. Importing a module of operators registers them."""

from engine.backends.opencl.kernels import (
    attention,
    block_gather,
    block_products,
    convolution,
    dynamic_quantization,
    elementwise,
    matmul,
    qlinear,
    quantized_products,
    quantized_resize,
    recurrent,
    scatter,
)
from engine.backends.opencl.kernels.registry import PLAIN, QUANTIZED, refusal
from engine.backends.opencl.kernels.rescaling import needs_doubles
from engine.backends.opencl.kernels.units import Recipe, generate, overwritable, place_in_turn
