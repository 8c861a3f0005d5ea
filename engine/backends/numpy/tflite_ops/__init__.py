"""Kernels for the `tflite.*` operations: those of TFLite and Circle that have no equivalent in ONNX."""
