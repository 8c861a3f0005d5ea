"""The kernels of ONNX's operators, one family a file. Importing a family registers it."""

from engine.backends.numpy.kernels import (  # noqa: F401
    activations,
    arithmetic,
    casting,
    control_flow,
    convolution,
    detection,
    generators,
    indexing,
    matmul,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    resize,
    sampling,
    sequences,
    shapes,
    spectra,
    transposed_convolution,
)
