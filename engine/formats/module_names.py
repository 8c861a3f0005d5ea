"""Where each exporter says which module an operation came from. Each function gives fields of `Origin`."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

MOST_DEPTH = 24  # a deeper module counts as part of its ancestor at this depth
# How LiteRT's PyTorch converter writes a module: `torch.nn.modules.conv.Conv2d_conv1`.
CLASS_AND_NAME = re.compile(r"(?:\w+\.|<locals>\.)+(_?[A-Z][A-Za-z0-9]*)(?:_(.+))?")
FRAME = re.compile(r'File "(?P<file>[^"\n]*)", line (?P<line>\d+).*(?:\n {4}(?P<code>.*))?')
NO_MODULE = "_empty_nn_module_stack"  # torch.export's mark on the operations that it adds itself


def joined(names: Iterable[str]) -> str:
    return "/".join([name for name in names if name][:MOST_DEPTH])


def from_node_name(name: str) -> dict[str, Any]:
    """`/model/layers.1/mlp/Mul_7` is in `model/layers.1/mlp`, and `/Mul` is in the root. `Mul_7` does not say."""
    folder, slash, _ = name.rpartition("/")
    return {"scope": _tidy(folder)} if slash else {}


def from_tensor_name(name: str) -> dict[str, Any]:
    """TFLite's converters list, with `;` between them, the operations that they fused. The first is the last to run."""
    first = name.partition(";")[0].removeprefix("StatefulPartitionedCall/")
    modules = [CLASS_AND_NAME.fullmatch(part) for part in first.split("/")[:MOST_DEPTH]] if ";" in name else []
    if not modules or not all(modules):
        return from_node_name(first)
    named = [match for match in modules if match and match[2]]
    return {"scope": joined(match[2] for match in named), "classes": tuple(match[1] for match in named)}


def from_torch_metadata(metadata: Mapping[str, str]) -> dict[str, Any]:
    """What `torch.onnx.export(dynamo=True)` writes on a node. Each list ends with the operation itself."""
    if "pkg.torch.onnx.name_scopes" in metadata:
        names = re.findall("'([^']*)'", metadata["pkg.torch.onnx.name_scopes"])
        classes = re.findall("'([^']*)'", metadata.get("pkg.torch.onnx.class_hierarchy", ""))
    else:
        levels = [level.partition(": ") for level in metadata.get("namespace", "").split("/")]
        names, classes = [level[0] for level in levels], [level[2] for level in levels]
    if len(names) < 2 or names[0].startswith(NO_MODULE):
        return {}
    scope, class_names = _torch_modules(tuple(names[:-1]), tuple(classes[:-1]))
    return {"scope": scope, "classes": class_names, "source": _source(metadata.get("pkg.torch.onnx.stack_trace", ""))}


@lru_cache(maxsize=1024)
def _tidy(folder: str) -> str:
    return joined(folder.split("/"))


@lru_cache(maxsize=1024)
def _torch_modules(names: tuple[str, ...], classes: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """PyTorch repeats the parent's name in its child's: `model`, `model.layers.1`, `model.layers.1.mlp`."""
    own = [name.removeprefix(f"{parent}.").replace("/", ".") for parent, name in zip(("", *names), names, strict=False)]
    class_names = [qualified.rpartition(".")[2] for name, qualified in zip(own, classes, strict=False) if name]
    return joined(own), tuple(class_names[:MOST_DEPTH])


@lru_cache(maxsize=1024)
def _source(stack_trace: str) -> str:
    """The innermost line outside PyTorch itself: the one that calls a `Linear`, and not the one inside it."""
    frames = [(frame["file"].replace("\\", "/"), frame) for frame in FRAME.finditer(stack_trace)]
    own = [(file, frame) for file, frame in frames if "/torch/" not in f"/{file}"]
    if not frames:
        return ""
    file, frame = (own or frames)[-1]
    place = f"{file.rpartition('/')[2]}:{frame['line']}"
    return f"{place}: {frame['code'].strip()}" if frame["code"] else place
