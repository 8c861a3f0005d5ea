"""Plans for Ethos-U NPUs against Vela itself, and rewrites for them against Vela and LiteRT.

python -m benchmarks.ethos_u MODEL.tflite ...

Times are CPU seconds, with those of child processes. It exits 1 if a plan disagrees with Vela.
"""

import csv
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import engine
from engine.cli.console import table
from engine.formats.tflite.parse import parse

CHIPS = ("ethos-u55-128", "ethos-u85-256")
Operators = list[tuple[str, str]]  # the type and the output of each


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = sum(os.times()[:4])
    return work(*arguments), sum(os.times()[:4]) - start


def vela(model: Path, chip: str) -> tuple[Operators, float]:
    """The operators that its output has on the CPU, and its total time in µs."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ethosu.vela", str(model), "--accelerator-config", chip]
        subprocess.run([*command, "--output-dir", folder], check=True, capture_output=True)
        graph = parse(next(Path(folder).glob("*.tflite")).read_bytes()).subgraphs[0]
        (summary,) = csv.DictReader(next(Path(folder).glob("*.csv")).read_text().splitlines())
    left = (operator for operator in graph.operators if operator.type != "ethos-u")
    return sorted((op.type, graph.tensors[op.outputs[0]].name) for op in left), float(summary["inference_time"]) * 1e6


def planned(model: Path, chip: str) -> tuple[Any, ...]:
    (expected, expected_us), vela_s = timed(vela, model, chip)
    (plan, first_s), (_, cached_s) = (timed(engine.compile, engine.load(model), [chip]) for _ in range(2))
    on_npu = {index for index, backend in plan.lowered.backends.items() if backend.name == chip}
    others = (operation for index, operation in plan.graph.operations.items() if index not in on_npu)
    left = sorted((origin.type, origin.name) for operation in others for origin in operation.origins)
    ratio = sum(plan.times[index].us for index in on_npu) / expected_us
    seconds = (f"{each:.2f}" for each in (vela_s, first_s, cached_s))
    return model.stem, chip, len(left), left == expected and abs(ratio - 1) < 0.05, f"{ratio:.4f}", *seconds


def litert(data: bytes, inputs: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The outputs, and every tensor by its name."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=data,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    graph = parse(data).subgraphs[0]
    written = {graph.tensors[n].name: interpreter.get_tensor(n) for op in graph.operators for n in op.outputs}
    return [graph.tensors[n].name for n in graph.outputs], written


def rewritten(model: Path) -> tuple[Any, ...]:
    """With the last offer taken. Every tensor that both models have is compared."""
    with TemporaryDirectory() as folder:
        output = Path(folder) / "model.tflite"
        result = engine.rewrite(model, output, backend=CHIPS[0])
        assert result.adaptation
        before, without_offer = len(result.adaptation.before.refused), len(result.adaptation.after.refused)
        for offer in result.adaptation.offers[-1:]:
            result = engine.rewrite(model, output, backend=CHIPS[0], cut=offer.cut, integer_io=offer.integer_io)
        left = len(vela(output, CHIPS[0])[0])
    inputs = list(engine.random_inputs(engine.load(model)).values())
    (_, old), (outputs, new) = (litert(data, inputs) for data in (model.read_bytes(), result.data))
    gaps = {name: np.abs(new[name].astype(float) - old[name]) for name in new if name in old}
    equal = np.mean(np.concatenate([gaps[name].ravel() == 0 for name in outputs]))
    inner = max(gap.max() for name, gap in gaps.items() if name not in outputs)
    return model.stem, before, without_offer, left, f"{inner:g}", f"{equal:.2%}"


def main(models: list[Path]) -> None:
    with TemporaryDirectory() as home:
        os.environ["GLASSRUN_HOME"] = home
        engine.compile(engine.example("keypoints_int8"), CHIPS[:1])  # imports all that planning needs
        rows = [planned(model, chip) for model in models for chip in CHIPS]
        table(["model", "chip", "on the CPU", "as Vela", "NPU time / Vela's", "Vela, s", "plan, s", "cached, s"], rows)
        refused = [model for model, row in zip(models, rows[:: len(CHIPS)], strict=True) if row[2]]
        columns = ["model", "on the CPU", "rewritten", "with the offer", "largest inner gap", "equal output values"]
        table(columns, map(rewritten, refused))
    sys.exit(not all(row[3] for row in rows))


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
