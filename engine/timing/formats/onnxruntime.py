"""The JSON that ONNX Runtime writes with `enable_profiling`."""

import math
from collections import defaultdict
from typing import Any

from engine.errors import FileFormatError, OptionError
from engine.ir import Graph
from engine.timing.formats.onnxruntime_kernels import FUSED_TYPES, ProfiledNode, exact_times
from engine.timing.formats.samples import checked_us
from engine.timing.record import Record
from engine.timing.table import ExecTime

KERNEL = "_kernel_time"
SHAPE_KEYS = ("input_type_shape", "output_type_shape")
CALLERS = ("If", "Loop", "Scan")


def read_profile(events: list[Any], graph: Graph | None) -> ExecTime:
    """With the model, its operations get exact records. Any other kernel is filed by the sizes given."""
    kernels = _kernels(events)
    if not kernels:
        raise FileFormatError("It is a JSON list, but holds no kernel times of ONNX Runtime. Run the session once.")
    exact, others = exact_times(kernels, graph) if graph else (ExecTime(), kernels)
    sized: dict[Record, list[float]] = defaultdict(list)
    for kernel in others:
        sized[kernel.blank] += kernel.samples_us
    return ExecTime([*exact, *(blank.timed(samples) for blank, samples in sized.items())], exact.notes)


def _kernels(events: list[Any]) -> list[ProfiledNode]:
    """In the order of their first events."""
    kernels: dict[object, ProfiledNode] = {}
    for position, event in _outer_events(events):
        us = checked_us(event.get("dur"), f"The dur of event {position}")
        try:
            name, args = str(event.get("name")).removesuffix(KERNEL), event["args"]
            inputs, outputs = (tuple(map(tuple, _shapes(args.get(key, ())))) for key in SHAPE_KEYS)
            kernel = ProfiledNode(
                name, args["op_name"], int(args.get("node_index", 0)), inputs, outputs, _blank_record(args)
            )
        except (AttributeError, LookupError, OptionError, OverflowError, TypeError, ValueError) as error:
            raise FileFormatError(f"Event {position} lacks the args that ONNX Runtime writes ({error}).") from None
        kernels.setdefault((name, kernel.node_index, outputs, kernel.blank), kernel).samples_us.append(us)
    return list(kernels.values())


def _outer_events(events: list[Any]) -> list[tuple[int, dict[str, Any]]]:
    """The kernels of the main graph. Those of a body come just before their caller, whose time includes them."""
    outer: list[tuple[int, dict[str, Any]]] = []
    for position, event in enumerate(events):
        if not _is_kernel(event):
            continue
        if isinstance(args := event.get("args"), dict) and args.get("op_name") in CALLERS:
            began = _start(position, event)
            while outer and _start(*outer[-1]) >= began:
                outer.pop()
        outer.append((position, event))
    return outer


def _start(position: int, event: dict[str, Any]) -> float:
    return checked_us(event.get("ts"), f"The ts of event {position}")


def _is_kernel(event: Any) -> bool:
    """A node's other events are its fences, which name no provider."""
    if not isinstance(event, dict):
        return False
    has_provider = isinstance(args := event.get("args"), dict) and "provider" in args
    return str(event.get("name")).endswith(KERNEL) or (event.get("cat") == "Node" and has_provider)


def _blank_record(args: dict[str, Any]) -> Record:
    """Where the event belongs in the table, with no time yet."""
    provider = args["provider"].removesuffix("ExecutionProvider").lower()
    runtime = "onnxruntime" if provider == "cpu" else f"onnxruntime-{provider}"
    operation = FUSED_TYPES.get(args["op_name"]) or _qualified(args["op_name"])
    inputs, outputs = (_shapes(args.get(key, ())) for key in SHAPE_KEYS)
    size = sum(int(args[key]) for key in ("activation_size", "parameter_size", "output_size"))
    if operation == "Conv" and len(inputs) > 1 and inputs[1][1] == 1 < inputs[0][1]:
        operation = "DepthwiseConv"
    if operation in ("Gemm", "MatMul") and inputs and outputs:
        size += _packed_elements(inputs, outputs[0]) * int(args["output_size"]) // max(math.prod(outputs[0]), 1)
    return Record(runtime, operation, size, 0)


def _qualified(type: str) -> str:
    """A profile leaves out an operator's domain."""
    from onnx.defs import has

    if has(type):
        return type
    return f"ai.onnx.ml.{type}" if has(type, "ai.onnx.ml") else f"com.microsoft.{type}"


def _packed_elements(inputs: list[list[int]], output: list[int]) -> int:
    """The weights of a matrix product, if they were packed beforehand and so left out of the event."""
    weights = math.prod(inputs[0][-1:]) * math.prod(output[-1:])
    return 0 if any(math.prod(shape[-2:]) == weights for shape in inputs[1:]) else weights


def _shapes(typed_shapes: list[dict[str, list[int]]]) -> list[list[int]]:
    return [list(map(int, shape)) for typed in typed_shapes for shape in typed.values()]
