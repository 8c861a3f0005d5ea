"""The JSON that ONNX Runtime writes with `enable_profiling`."""

import math
from collections import defaultdict
from typing import Any

from engine.errors import FileFormatError, OptionError
from engine.ir import Graph
from engine.timing.formats.samples import Sample, checked_us, table_of
from engine.timing.record import Record
from engine.timing.table import ExecTime

KERNEL = "_kernel_time"
OUR_TYPES = {"FusedConv": "Conv", "NhwcFusedConv": "Conv", "FusedGemm": "Gemm", "FusedMatMul": "MatMul"}


def read_profile(events: list[Any], graph: Graph | None, device: str) -> ExecTime:
    """With the model, operations that kept their names get exact records. The rest are filed by the sizes given."""
    origins = (origin for operation in (graph.operations.values() if graph else ()) for origin in operation.origins)
    indices = {(origin.name, origin.type): origin.index for origin in origins}
    named: list[Sample] = []
    sized: dict[Record, list[float]] = defaultdict(list)
    for position, event in enumerate(events):
        if not isinstance(event, dict) or event.get("cat") != "Node" or not str(event.get("name")).endswith(KERNEL):
            continue
        us = checked_us(event.get("dur"), f"The dur of event {position}")
        try:
            blank = _blank_record(event["args"], device)
        except (AttributeError, LookupError, OptionError, OverflowError, TypeError, ValueError) as error:
            raise FileFormatError(f"Event {position} lacks the args that ONNX Runtime writes ({error}).") from None
        type = event["args"]["op_name"]
        if (index := indices.get((event["name"].removesuffix(KERNEL), type))) is not None:
            named.append(Sample(blank.backend, index, type, us))
        else:
            sized[blank].append(us)
    if not named and not sized:
        raise FileFormatError("It is a JSON list, but holds no kernel times of ONNX Runtime. Run the session once.")
    exact = table_of(graph, named) if graph and named else ()
    return ExecTime([*exact, *(blank.timed(samples) for blank, samples in sized.items())])


def _blank_record(args: dict[str, Any], device: str) -> Record:
    """Where the event belongs in the table, with no time yet."""
    provider = args["provider"].removesuffix("ExecutionProvider").lower()
    runtime = "onnxruntime" if provider == "cpu" else f"onnxruntime-{provider}"
    operation = OUR_TYPES.get(args["op_name"], args["op_name"])
    inputs, outputs = (_shapes(args.get(key, ())) for key in ("input_type_shape", "output_type_shape"))
    size = sum(int(args[key]) for key in ("activation_size", "parameter_size", "output_size"))
    if operation == "Conv" and len(inputs) > 1 and inputs[1][1] == 1 < inputs[0][1]:
        operation = "DepthwiseConv"
    if operation in ("Gemm", "MatMul") and inputs and outputs:
        size += _packed_elements(inputs, outputs[0]) * int(args["output_size"]) // max(math.prod(outputs[0]), 1)
    return Record(runtime + device, operation, size, 0)


def _packed_elements(inputs: list[list[int]], output: list[int]) -> int:
    """The weights of a matrix product, if they were packed beforehand and so left out of the event."""
    weights = math.prod(inputs[0][-1:]) * math.prod(output[-1:])
    return 0 if any(math.prod(shape[-2:]) == weights for shape in inputs[1:]) else weights


def _shapes(typed_shapes: list[dict[str, list[int]]]) -> list[list[int]]:
    return [list(map(int, shape)) for typed in typed_shapes for shape in typed.values()]
