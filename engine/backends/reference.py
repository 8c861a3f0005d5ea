"""Runs rare ONNX operators through `onnx.reference`. It is slow, not our own work, and used only as a fallback."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper

from engine.backends.base import Call, Kernel, Rates, Refusal
from engine.backends.host import HostBackend, detached
from engine.backends.numpy import dispatch
from engine.backends.numpy.registry import Prepared, copies
from engine.backends.numpy.units import host_kernel
from engine.common.progress import Progress
from engine.ir import Node
from engine.ops.onnx_schema import NEWEST, has_definition, node_proto, schema_of, type_proto

_GUESSED_SCRATCH = copies(16)  # it makes no promise about its memory


class ReferenceBackend(HostBackend):
    name = "reference"
    identity = f"onnx.reference {onnx.__version__}"
    fallback = True
    rates = Rates(gflops=0.5, memory_gbps=0.5, launch_us=60, link_gbps=10, link_us=2)

    def refusal(self, node: Node) -> Refusal | None:
        return _own_refusal(node)

    def compile(self, calls: Sequence[Call], progress: Progress) -> list[Kernel]:
        return [host_kernel(call, _own_kernel) for call in calls]


def refusal(node: Node) -> Refusal | None:
    """For an operation inside a body, where numpy's kernels and `onnx.reference` work side by side."""
    return dispatch.refusal(node) and _own_refusal(node)


def prepare(node: Node) -> Prepared:
    """The kernel of an operation inside a body: numpy's if it has one, and otherwise that of `onnx.reference`."""
    return _own_kernel(node) if dispatch.refusal(node) else dispatch.prepare(node)


def _own_refusal(node: Node) -> Refusal | None:
    if node.operation.bodies:
        return dispatch.refusal(node, refusal)
    schema = schema_of(node.type, node.operation.opset)
    if schema is None or not implements(node.type, node.operation.opset):
        return Refusal(f"onnx.reference does not implement {node.type}", whole_type=node.operation.opset is None)
    if node.quantized:
        return Refusal("onnx.reference knows nothing of tensors that carry their own scale")
    if unknown := [name for name in node.attributes if name not in schema.attributes]:
        return Refusal(f"ONNX's {node.type} has no attribute {unknown[0]}")
    return None


@cache
def implements(type: str, opset: int | None = None) -> bool:
    from onnx.reference import ops
    from onnx.reference.op_run import RuntimeContextError
    from onnx.reference.ops import aionnx_preview_training, aionnxml

    schema: Any = schema_of(type, opset)
    if schema is None:
        return False
    if has_definition(type, opset):
        return True
    libraries: dict[str, Any] = {"": ops, "ai.onnx.ml": aionnxml, "ai.onnx.preview.training": aionnx_preview_training}
    try:
        libraries[schema.domain].load_op(schema.domain, schema.name, opset or schema.since_version)
    except (KeyError, NotImplementedError, RuntimeContextError, RuntimeError, ValueError):
        return False
    return True


def _own_kernel(node: Node) -> Prepared:
    if node.operation.bodies:
        return dispatch.prepare(node, prepare)
    evaluators: dict[tuple[Any, ...], Any] = {}

    def run(*inputs: Any, out: Any = None) -> tuple[Any, ...]:
        # Some of its kernels write to their inputs, which here are arena bytes and shared weights.
        feeds = {f"i{position}": detached(x) for position, x in enumerate(inputs) if node.inputs[position]}
        types = tuple((x.ndim, x.dtype) if isinstance(x, np.ndarray) else None for x in feeds.values())
        if types not in evaluators:
            evaluators[types] = _evaluator(node, feeds)
        results = iter(evaluators[types].run(None, feeds))
        return tuple(output and _strings_as_objects(next(results)) for output in node.outputs)

    return dispatch.finished(Prepared(run, _GUESSED_SCRATCH(node)), node)


def _evaluator(node: Node, feeds: dict[str, Any]) -> Any:
    """A model of this one operation. An operator that ONNX defines by a function needs its inputs' types."""
    from onnx.reference import ReferenceEvaluator

    schema: Any = schema_of(node.type, node.operation.opset)
    proto = node_proto(node.operation, schema)
    inputs = [
        helper.make_value_info(
            name, type_proto((-1,) * x.ndim, x.dtype) if isinstance(x, np.ndarray) else onnx.TypeProto()
        )
        for name, x in feeds.items()
    ]
    outputs = [helper.make_value_info(name, onnx.TypeProto()) for name in proto.output if name]
    opsets = {"": NEWEST, schema.domain: node.operation.opset or (schema.since_version if schema.domain else NEWEST)}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return ReferenceEvaluator(
        helper.make_model(helper.make_graph([proto], "one", inputs, outputs), opset_imports=imports)
    )


def _strings_as_objects(value: Any) -> Any:
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value
