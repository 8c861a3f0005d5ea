"""Glassrun and its rivals behind one interface, each with its best settings.

Each is imported only when it is opened, so that a process which measures one runtime's memory holds no other.

python -m benchmarks.runtimes RUNTIME MODEL INPUTS.npz         prints the peak memory of a few runs, in MB
python -m benchmarks.runtimes RUNTIME MODEL CONTEXT [CHUNK]    the same for a decoder that fills its context
"""

import json
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Which of these is quickest for a QDQ file depends on the processor.
QDQ_SETTINGS = ("session.qdqisint8allowed", "session.disable_quant_qdq")
GENAI = "onnxruntime-genai"

Inputs = Mapping[str, Any]
Run = Callable[[], list[Any]]


def glassrun_run(model: bytes | Path, inputs: Inputs, backend: str) -> Run:
    import engine

    graph = engine.load(model, {name: value.shape for name, value in inputs.items()})
    plan = engine.compile(graph, backends=["numpy", backend], scheduler=backend)
    return lambda: list(plan.run(inputs).values())


def onnxruntime_run(model: bytes | Path, inputs: Inputs, setting: str | None = None, reference: bool = False) -> Run:
    """It is told the inputs' sizes, so that it can fold what depends on them. The `reference` rewrites nothing."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    if setting:
        options.add_session_config_entry(setting, "1")
    if reference:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    open_session = partial(onnxruntime.InferenceSession, model, options, providers=["CPUExecutionProvider"])
    session = open_session()
    sizes = {
        symbol: extent
        for declared in session.get_inputs()
        if declared.name in inputs
        for symbol, extent in zip(declared.shape, inputs[declared.name].shape, strict=True)
        if isinstance(symbol, str)
    }
    if sizes and isinstance(model, bytes):  # a second session would add to the peak memory, which is taken from a path
        for symbol, extent in sizes.items():
            options.add_free_dimension_override_by_name(symbol, extent)
        session = open_session()
    return lambda: session.run(None, inputs)


def openvino_run(model: bytes, inputs: Inputs) -> Run:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(value.shape) for name, value in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": "f32",  # it would otherwise compute float32 models in bfloat16
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(dict(inputs), share_inputs=True, share_outputs=True).values())


def litert_run(model: bytes | Path, inputs: Inputs, reference: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
    rival = Interpreter(**source, num_threads=THREADS, experimental_op_resolver_type=kernels)
    rival.allocate_tensors()
    sources = [detail["index"] for detail in rival.get_input_details()]
    results = [detail["index"] for detail in rival.get_output_details()]

    def run() -> list[Any]:
        for index, value in zip(sources, inputs.values(), strict=True):
            rival.set_tensor(index, value)
        rival.invoke()
        return [rival.get_tensor(index) for index in results]

    return run


class GenaiDecoder:
    """onnxruntime-genai, with the `feed` and `reset` of our Decoder. It reads a prompt whole, or in chunks."""

    def __init__(self, model: Path, context: int, chunk: int = 0) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(model.parent))
        # Without this, it uses half of the threads.
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}))
        if chunk:
            config.overlay(json.dumps({"search": {"chunk_size": chunk}}))
        self._model = genai.Model(config)
        options = genai.GeneratorParams(self._model)
        options.set_search_options(max_length=context + 1)
        self._generator = genai.Generator(self._model, options)

    def reset(self) -> None:
        self._generator.rewind_to(0)

    def feed(self, ids: list[int]) -> Any:
        self._generator.append_tokens(np.array(ids, np.int32))
        return self._generator.get_logits()[0, -1]


def _fill_context(runtime: str, model: Path, context: int, chunk: int = 0) -> None:
    decoder: Any
    if runtime == GENAI:
        decoder = GenaiDecoder(model, context + 1, chunk)
    else:
        import engine

        decoder = engine.decoder(engine.load(model), context + 1, backends=[runtime])
    decoder.feed([1] * context)
    decoder.feed([1])


def main() -> None:
    runtime, model, *given = sys.argv[1:]
    if given[0].isdigit():
        _fill_context(runtime, Path(model), *map(int, given))
    else:
        rivals: dict[str, Callable[..., Run]] = {"onnxruntime": onnxruntime_run, "LiteRT": litert_run}
        run = rivals.get(runtime, partial(glassrun_run, backend=runtime))(Path(model), dict(np.load(given[0])))
        for _ in range(2):
            run()
    # `getrusage` would report the parent's peak, if that is higher.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(int(status["VmHWM"].split()[0]) * 1024 / 1e6)


if __name__ == "__main__":
    main()
