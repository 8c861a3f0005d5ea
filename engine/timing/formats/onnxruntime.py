"""The JSON that ONNX Runtime writes with `enable_profiling`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from engine.errors import FileFormatError, OptionError
from engine.ir import Graph
from engine.timing.formats.samples import Sample, checked_us, table_of
from engine.timing.record import Record
from engine.timing.table import ExecTime

KERNEL = "_kernel_time"
SHAPE_KEYS = ("input_type_shape", "output_type_shape")
OUR_TYPES = {"FusedConv": "Conv", "NhwcFusedConv": "Conv", "FusedGemm": "Gemm", "FusedMatMul": "MatMul"}


@dataclass
class _Kernel:
    """One node of ONNX Runtime's own graph."""

    name: str
    type: str
    position: int  # in that graph, which keeps the file's order for the nodes that it does not change
    shapes: list[tuple[int, ...]]  # of its inputs and outputs
    blank: Record
    samples_us: list[float] = field(default_factory=list)


def read_profile(events: list[Any], graph: Graph | None) -> ExecTime:
    """Kernels that can be found in the model get exact records. The rest are filed by the sizes given."""
    kernels = _kernels(events)
    if not kernels:
        raise FileFormatError("It is a JSON list, but holds no kernel times of ONNX Runtime. Run the session once.")
    named: list[Sample] = []
    sized: dict[Record, list[float]] = defaultdict(list)
    for kernel, index in zip(kernels, _file_indices(kernels, graph), strict=True):
        if index is None:
            sized[kernel.blank] += kernel.samples_us
        else:
            named += (Sample(kernel.blank.backend, index, kernel.type, us) for us in kernel.samples_us)
    exact = table_of(graph, named) if graph and named else ()
    return ExecTime([*exact, *(blank.timed(samples) for blank, samples in sized.items())])


def _kernels(events: list[Any]) -> list[_Kernel]:
    kernels: dict[object, _Kernel] = {}
    for position, event in enumerate(events):
        if not _is_kernel(event):
            continue
        us = checked_us(event.get("dur"), f"The dur of event {position}")
        try:
            name, args = str(event.get("name")).removesuffix(KERNEL), event["args"]
            shapes = [tuple(shape) for key in SHAPE_KEYS for shape in _shapes(args.get(key, ()))]
            kernel = _Kernel(name, args["op_name"], int(args.get("node_index", 0)), shapes, _blank_record(args))
        except (AttributeError, LookupError, OptionError, OverflowError, TypeError, ValueError) as error:
            raise FileFormatError(f"Event {position} lacks the args that ONNX Runtime writes ({error}).") from None
        kernels.setdefault((name, kernel.position, kernel.blank), kernel).samples_us.append(us)
    return sorted(kernels.values(), key=lambda kernel: kernel.position)


def _is_kernel(event: Any) -> bool:
    """A node's other events are its fences, which name no provider."""
    if not isinstance(event, dict):
        return False
    has_provider = isinstance(args := event.get("args"), dict) and "provider" in args
    return str(event.get("name")).endswith(KERNEL) or (event.get("cat") == "Node" and has_provider)


def _file_indices(kernels: list[_Kernel], graph: Graph | None) -> Iterator[int | None]:
    """Each kernel's operation in the file: the one with its name, or else the next unnamed one with its shapes."""
    named: dict[tuple[str, str], int] = {}
    unnamed: dict[str, dict[int, set[tuple[int, ...]]]] = defaultdict(dict)  # by type and index, the shapes
    for node in graph.nodes() if graph else ():
        for origin in node.operation.origins:
            if origin.name:
                named[origin.name, origin.type] = origin.index
            else:
                unnamed[origin.type][origin.index] = {operand.shape for operand in node.operands}
    for kernel in kernels:
        type = OUR_TYPES.get(kernel.type, kernel.type)
        waiting = unnamed[type]
        index = named.get((kernel.name, kernel.type), named.get((kernel.name, type)))
        if index is None and kernel.shapes:
            index = next((index for index, shapes in waiting.items() if shapes.issuperset(kernel.shapes)), None)
            if index is not None:
                del waiting[index]
        yield index


def _blank_record(args: dict[str, Any]) -> Record:
    """Where the event belongs in the table, with no time yet."""
    provider = args["provider"].removesuffix("ExecutionProvider").lower()
    runtime = "onnxruntime" if provider == "cpu" else f"onnxruntime-{provider}"
    operation = OUR_TYPES.get(args["op_name"], args["op_name"])
    inputs, outputs = (_shapes(args.get(key, ())) for key in SHAPE_KEYS)
    size = sum(int(args[key]) for key in ("activation_size", "parameter_size", "output_size"))
    if operation == "Conv" and len(inputs) > 1 and inputs[1][1] == 1 < inputs[0][1]:
        operation = "DepthwiseConv"
    if operation in ("Gemm", "MatMul") and inputs and outputs:
        size += _packed_elements(inputs, outputs[0]) * int(args["output_size"]) // max(math.prod(outputs[0]), 1)
    return Record(runtime, operation, size, 0)


def _packed_elements(inputs: list[list[int]], output: list[int]) -> int:
    """The weights of a matrix product, if they were packed beforehand and so left out of the event."""
    weights = math.prod(inputs[0][-1:]) * math.prod(output[-1:])
    return 0 if any(math.prod(shape[-2:]) == weights for shape in inputs[1:]) else weights


def _shapes(typed_shapes: list[dict[str, list[int]]]) -> list[list[int]]:
    return [list(map(int, shape)) for typed in typed_shapes for shape in typed.values()]
