"""Older forms of ONNX's operators, rewritten as the newest.

If a rewrite needs the inputs' types or ranks, the operation keeps its `opset`, and `engine.passes.upgrade` does it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from engine.ir import Array
from engine.ops import Kind, types_of
from engine.ops.onnx_schema import NEWEST, schema_of


@dataclass
class NodeDraft:
    """An operation while it is rewritten. An input is a name, a new constant's value, or "" if it is omitted."""

    type: str
    inputs: list[str | Array]
    outputs: list[str]
    attributes: dict[str, Any]
    constant: Callable[[str], Array | None]  # the value behind a name, if the file gives one
    opset: int | None = None

    def set_input(self, position: int, value: str | Array) -> None:
        self.inputs += [""] * (position + 1 - len(self.inputs))
        self.inputs[position] = value

    def value(self, position: int) -> Array | None:
        given = self.inputs[position] if position < len(self.inputs) else ""
        return self.constant(given) if isinstance(given, str) else given


# type -> the opset from which these attributes are inputs, and their positions.
BECAME_INPUTS: dict[str, tuple[int, dict[str, int]]] = {
    **dict.fromkeys(types_of(Kind.REDUCTION), (18, {"axes": 1})),
    "DFT": (20, {"axis": 2}),
    "Reshape": (5, {"shape": 1}),
    "ReduceSum": (13, {"axes": 1}),
    "Slice": (10, {"starts": 1, "ends": 2, "axes": 3}),
    "Split": (13, {"split": 1}),
    "Squeeze": (13, {"axes": 1}),
    "TopK": (10, {"k": 1}),
    "Unsqueeze": (13, {"axes": 1}),
}

# type -> the opset that changed a default, and the defaults before it.
OLD_DEFAULTS: dict[str, tuple[int, dict[str, Any]]] = {
    "Concat": (4, {"axis": 1}),
    "DFT": (20, {"axis": 1}),
    "HammingWindow": (29, {"alpha": 25 / 46, "beta": 21 / 46}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
}

# type -> the opset that gave it today's meaning, for those that are left to `engine.passes.upgrade` or run as they are.
REDEFINED = {
    "Clip": 11,
    "GroupNormalization": 21,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Pad": 11,
    "PRelu": 7,
    "Scan": 9,
    "Softmax": 13,
    "Tile": 6,
}

# Operators that ONNX once had, or that ONNX Runtime added, and the standard ones that do the same.
RENAMED = {
    "DynamicSlice": "Slice",
    "Scatter": "ScatterElements",
    "com.microsoft.GatherND": "GatherND",
    "com.microsoft.GridSample": "GridSample",
    "com.microsoft.Range": "Range",
    "com.microsoft.TransposeMatMul": "com.microsoft.FusedMatMul",
    "com.microsoft.Trilu": "Trilu",
}

MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
LONGEST_TUPLE = 64  # a longer list in an `ai.onnx.ml` attribute holds weights, and becomes an array
FAR = np.iinfo(np.int64).max  # a slice's bound beyond the end of any axis


def modernize(draft: NodeDraft, opset: int) -> None:
    """Rewrite an operation of the given opset of its domain."""
    if draft.type in RENAMED:
        draft.type, opset = RENAMED[draft.type], NEWEST
    elif draft.type == "com.microsoft.NhwcMaxPool":
        draft.type, opset = "MaxPool", NEWEST
        draft.attributes["channels_last"] = 1
    if draft.type.startswith("ai.onnx.ml."):  # its later opsets only added attributes
        draft.attributes = {name: _as_weights(value) for name, value in draft.attributes.items()}
        return
    if "." in draft.type:
        old, new = schema_of(draft.type, opset), schema_of(draft.type)
        if old and new and (old.since_version != new.since_version):
            draft.opset = opset
        return

    for retired in ("consumed_inputs", "is_test", "output_sequence"):
        draft.attributes.pop(retired, None)
    if "auto_pad" in draft.attributes:
        _one_padding(draft)
    changed, defaults = OLD_DEFAULTS.get(draft.type, (0, {}))
    if opset < changed:
        draft.attributes = defaults | draft.attributes
    changed, positions = BECAME_INPUTS.get(draft.type, (0, {}))
    if opset < changed:
        _move_to_inputs(draft, positions)
    if opset < REDEFINED.get(draft.type, 0):
        draft.opset = opset
    if opset < 7:
        _explicit_broadcast(draft, opset)
    _rewrite(draft, opset)


def _rewrite(draft: NodeDraft, opset: int) -> None:
    """The changes that are particular to one operator."""
    attributes = draft.attributes
    match draft.type:
        case "BatchNormalization":
            _batch_normalization(draft, opset)
        case "Cast" if isinstance(attributes.get("to"), str):
            attributes["to"] = onnx.TensorProto.DataType.Value(attributes["to"].upper())
        case "Crop":
            _crop(draft)
        case "Dropout":
            attributes.pop("ratio", None)
        case "GridSample" if attributes.get("mode") in MODES:
            attributes["mode"] = MODES[attributes["mode"]]
        case "Loop":
            draft.inputs += [""] * (2 - len(draft.inputs))  # captured values must not take the condition's place
        case "Resize" | "Upsample":
            _resize(draft, opset)
        case "Scale":
            draft.type, draft.attributes = "Affine", {"alpha": attributes.get("scale", 1.0)}
        case "SimplifiedLayerNormalization" if len(draft.outputs) == 1:  # ONNX Runtime's earlier name
            draft.type = "RMSNormalization"
        case "Split" if len(draft.inputs) < 2:
            attributes.setdefault("num_outputs", len(draft.outputs))


def _as_weights(value: Any) -> Any:
    if not isinstance(value, tuple) or len(value) <= LONGEST_TUPLE:
        return value
    return np.array(value, {float: np.float32, int: np.int64}.get(type(value[0]), object))


def _crop(draft: NodeDraft) -> None:
    """`scale`, despite its name, is the height and width to keep. It overrides the bottom and right borders."""
    left, top, right, bottom = draft.attributes["border"]
    size = draft.attributes.get("scale")
    ends = np.add((top, left), size) if size else (-bottom or FAR, -right or FAR)
    draft.type, draft.attributes = "Slice", {}
    draft.inputs += [np.array(values, np.int64) for values in ((top, left), ends, (2, 3))]


def _move_to_inputs(draft: NodeDraft, positions: dict[str, int]) -> None:
    for name, position in positions.items():
        if name in draft.attributes:
            value = np.array(draft.attributes.pop(name), np.int64)
            draft.set_input(position, value if draft.type == "DFT" else value.reshape(-1))


def _one_padding(draft: NodeDraft) -> None:
    """Some converters write both `auto_pad` and `pads`. Runtimes go by the first, unless it is blank."""
    if draft.attributes["auto_pad"] in ("", "NOTSET"):
        del draft.attributes["auto_pad"]
    else:
        draft.attributes.pop("pads", None)


def _explicit_broadcast(draft: NodeDraft, opset: int) -> None:
    if "broadcast" not in draft.attributes:
        return
    # Without an axis the operands were aligned at their ends, as they are today.
    if draft.attributes["broadcast"] and "axis" in draft.attributes:
        draft.opset = opset
    else:
        del draft.attributes["broadcast"]
        draft.attributes.pop("axis", None)


def _batch_normalization(draft: NodeDraft, opset: int) -> None:
    if draft.attributes.get("spatial", 1) == 0 and (scale := draft.value(1)) is not None and scale.ndim > 1:
        draft.opset = opset
    else:
        draft.attributes.pop("spatial", None)
    if opset < 14 and len(draft.outputs) > 1:  # several outputs meant training
        draft.opset = opset


def _resize(draft: NodeDraft, opset: int) -> None:
    if draft.type == "Upsample" or opset < 11:
        _resize_by_scales(draft)
    # Before opset 13 an empty tensor stood for an omitted input.
    for position in (1, 2, 3):
        value = draft.value(position)
        if value is not None and value.size == 0:
            draft.set_input(position, "")


def _resize_by_scales(draft: NodeDraft) -> None:
    attributes = draft.attributes
    if "height_scale" in attributes:
        attributes["scales"] = (1, 1, attributes["height_scale"], attributes["width_scale"])
    scales = np.array(attributes["scales"], np.float32) if "scales" in attributes else draft.inputs[1]
    draft.type, draft.inputs = "Resize", [draft.inputs[0], "", scales]
    known = draft.value(2)
    shrinks = known is not None and known.max(initial=1) <= 1
    mode = attributes.get("mode", "nearest").lower()
    draft.attributes = {
        "mode": MODES.get(mode, mode),
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "ceil" if shrinks else "floor",
    }
