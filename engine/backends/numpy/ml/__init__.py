"""Kernels for `ai.onnx.ml`. Where its specification is vague, they follow onnxruntime, which exporters test with."""
