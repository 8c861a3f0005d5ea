"""The numpy backend. `registry` says how to add a kernel."""

from engine.backends.numpy import kernels, quantized, tflite_ops  # noqa: F401
from engine.backends.numpy.backend import NumpyBackend
from engine.backends.numpy.units import evaluate, evaluate_unit

__all__ = ["NumpyBackend", "evaluate", "evaluate_unit"]
