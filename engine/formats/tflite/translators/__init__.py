"""From each of TFLite's operators to one operation: ONNX's where it means the same, else `tflite.Name`."""

from engine.formats.tflite.translators import control_flow, direct, layers, movement

__all__ = ["control_flow", "direct", "layers", "movement"]
