"""Kernels for the `tflite.*` operations: those of TFLite and Circle that ONNX has no word for."""

from engine.backends.numpy.tflite_ops import arithmetic, detection, layers, movement, recurrent, sampling

__all__ = ["arithmetic", "detection", "layers", "movement", "recurrent", "sampling"]
