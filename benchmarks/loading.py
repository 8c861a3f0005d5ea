"""From a file to a simplified graph, beside onnxruntime creating a session from the same file.

python -m benchmarks.loading
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
from onnx import helper, numpy_helper

import engine
from engine.examples import architecture_model, transformer
from engine.ir import Graph
from engine.ops.onnx_schema import type_proto
from engine.passes import simplify

REPEATS = 3


def as_model(graph: Graph) -> onnx.ModelProto:
    """A built graph as an ONNX model."""
    nodes = [
        helper.make_node(op.type, [str(x) for x in op.inputs], [str(x) for x in op.outputs], **op.attributes)
        for op in graph.operations.values()
    ]
    inputs, outputs = (
        [helper.make_value_info(str(x), type_proto(graph.operands[x].shape, graph.operands[x].dtype)) for x in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    weights = [numpy_helper.from_array(x.data, str(x.index)) for x in graph.operands.values() if x.data is not None]
    proto = helper.make_graph(nodes, graph.name, inputs, outputs, weights)
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def seconds(work: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    work(path)
    return time.perf_counter() - start


def ours(path: Path) -> Graph:
    return simplify(engine.load(path))[-1].graph


def rival(path: Path) -> object:
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def main() -> None:
    models: dict[str, Callable[[], onnx.ModelProto]] = {
        "ResNet-50": lambda: architecture_model("resnet50"),
        "DenseNet-121": lambda: architecture_model("densenet121"),
        "transformer, 1,000 operations": lambda: as_model(transformer(1_000)),
        "transformer, 10,000 operations": lambda: as_model(transformer(10_000)),
    }
    print(f"{'model':32}{'Glassrun':>10}{'onnxruntime':>14}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for name, build in models.items():
            onnx.save(build(), path)
            pairs = [(seconds(ours, path), seconds(rival, path)) for _ in range(REPEATS)]
            our_time, their_time = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name:32}{our_time:>8.2f} s{their_time:>12.2f} s{our_time / their_time:>8.2f}")


if __name__ == "__main__":
    main()
