"""An operation's attributes as a chip's rules judge them: with defaults, and in each of their spellings."""

from typing import Any

from engine.ir import Node
from engine.ops.window import node_window

Scalar = int | float | str

# ONNX's schemas give these defaults in words only.
DEFAULTS: dict[str, Scalar] = {"channels_last": 0, "dilations": 1, "group": 1, "output_padding": 0, "strides": 1}
WINDOWED = ("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")
ADD_AN_AXIS = ("OneHot", "tflite.OneHot", "tflite.Pack")  # their axis counts in the output


def spellings(node: Node, name: str) -> list[tuple[Scalar, ...]]:
    """For each element of the attribute, the values that mean the same. It is empty if the node has no such thing."""
    value = _value(node, name)
    elements = [each for each in (value if isinstance(value, tuple) else (value,)) if isinstance(each, Scalar)]
    if name in ("axis", "axes"):
        rank = len((node.output() if node.type in ADD_AN_AXIS else node.input()).shape)
        return [(axis, axis + rank if axis < 0 else axis - rank) for axis in map(int, elements)]
    if name == "auto_pad" and value in ("NOTSET", "VALID") and not any(node.attributes.get("pads") or ()):
        return [(value, "NOTSET", "VALID")]
    return [(each,) for each in elements]


def _value(node: Node, name: str) -> Any:
    if name in ("pads", "kernel_shape") and node.type in WINDOWED and not node.dynamic:
        window = node_window(node)
        return window.before + window.after if name == "pads" else window.kernel
    if node.attributes.get(name) is not None:
        return node.attributes[name]
    if name == "perm":
        return tuple(reversed(range(len(node.input().shape))))
    return DEFAULTS[name] if name in DEFAULTS else _schema_default(node, name)


def _schema_default(node: Node, name: str) -> Any:
    from onnx.helper import get_attribute_value

    from engine.ops.onnx_schema import schema_of

    schema = schema_of(node.type, node.operation.opset)
    if schema is None or name not in schema.attributes or not schema.attributes[name].default_value.type:
        return None
    default = get_attribute_value(schema.attributes[name].default_value)
    if isinstance(default, list):
        return tuple(each.decode() if isinstance(each, bytes) else each for each in default)
    return default.decode() if isinstance(default, bytes) else default
