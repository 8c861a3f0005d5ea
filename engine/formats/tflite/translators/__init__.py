"""Each TFLite operator becomes one operation: an ONNX type if one means the same, and otherwise `tflite.Name`."""

from engine.formats.tflite.translators import control_flow, direct, layers, movement
