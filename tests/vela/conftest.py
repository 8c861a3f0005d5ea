import csv
import subprocess
import sys
from types import SimpleNamespace

import pytest

import engine
from engine.examples import EXAMPLES
from engine.formats.tflite.parse import parse


def run_vela(model, folder, *options, chip="ethos-u55-128"):
    """Vela as its own users run it, and what its files say."""
    command = [sys.executable, "-m", "ethosu.vela", model, "--accelerator-config", chip, "--output-dir", folder]
    subprocess.run([*command, *options], check=True, capture_output=True)
    compiled = folder / f"{model.stem}_vela.tflite"
    graph = parse(compiled.read_bytes()).subgraphs[0]
    left = [operator for operator in graph.operators if operator.type != "ethos-u"]
    (summary,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())
    return SimpleNamespace(
        compiled=compiled,
        layers=folder / f"{model.stem}_per-layer.csv",
        on_cpu=sorted((operator.type, graph.tensors[operator.outputs[0]].name) for operator in left),
        us=float(summary["inference_time"]) * 1e6,
        nbytes={key.removesuffix("_memory_used"): float(summary[key]) * 1024 for key in summary if "used" in key},
    )


def on_cpu(plan):
    units = (unit for index, unit in plan.lowered.units.items() if plan.lowered.backends[index].is_cpu)
    return sorted((origin.type, origin.name) for unit in units for origin in unit.operation.origins)


def npu_us(plan):
    return sum(plan.times[index].us for index, backend in plan.lowered.backends.items() if not backend.is_cpu)


@pytest.fixture(scope="session")
def keypoints_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("keypoints") / "keypoints.tflite"
    path.write_bytes(EXAMPLES["keypoints_int8"].file())
    return path


@pytest.fixture(scope="session")
def keypoints(keypoints_file):
    return engine.load(keypoints_file)


@pytest.fixture(scope="session")
def vela_itself(keypoints_file, tmp_path_factory):
    return run_vela(keypoints_file, tmp_path_factory.mktemp("vela"), "--verbose-performance")


@pytest.fixture(scope="session")
def plan(keypoints):
    return engine.compile(keypoints, ["ethos-u55-128"])
