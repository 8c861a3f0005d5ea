"""From a model file to its own graph, with shapes inferred and layouts labelled."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from engine.common.collector import collector_paused
from engine.errors import LimitError, OptionError
from engine.frontend import model_files
from engine.ir import Graph

if TYPE_CHECKING:
    from onnx import ModelProto

    from engine.shapes import Shapes


@collector_paused()
def load(
    model: "str | os.PathLike[str] | bytes | ModelProto",
    shapes: "Shapes | None" = None,
    external: Mapping[str, bytes | memoryview] | None = None,
    *,
    signature: str | None = None,
    bounds: Mapping[str, int] | None = None,
) -> Graph:
    """Open an ONNX, TFLite or Circle model, whatever its file is called.

    `shapes` sets dimensions by input (`{"ids": (1, 128)}`), even fixed ones, or by symbol (`{"batch": 4}`).
    `external` holds the files of an ONNX model's external weights, by name, if they are not beside it.
    `signature` chooses among the entry points of a TFLite file.
    `bounds` gives the largest size of free dimensions (`{"seq": 512}`). One plan then serves all sizes up to it.
    """
    from engine.passes.editing import with_bodies
    from engine.passes.label_layouts import label_layouts
    from engine.shapes import infer_shapes

    if isinstance(model, str | os.PathLike):
        graph = model_files.read_path(Path(os.path.expanduser(model)), external, signature)
    else:
        graph = model_files.read_bytes(_as_bytes(model), external, signature=signature)
    return with_bodies(label_layouts, infer_shapes(graph, shapes, bounds))


def _as_bytes(model: object) -> bytes:
    from google.protobuf.message import EncodeError
    from onnx import ModelProto

    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, ModelProto):
        raise OptionError(f"A model is a path, a file's bytes or an onnx.ModelProto, not a {type(model).__name__}.")
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise LimitError("A ModelProto is limited to 2 GiB. Save it with external data, and load the file.") from error
