"""Damaged files give one of our errors, and nothing else."""

import contextlib

import numpy as np
import pytest

import engine
from engine.common import limits
from engine.errors import GlassrunError, GraphError, LimitError, ModelError
from engine.export.micro import export_micro
from engine.formats.tflite.records import Operator, Subgraph
from engine.inputs import random_inputs
from engine.ir import Quantization
from tests.formats.tflite.cases import CASES
from tests.tflite_models import constant, file_of, running_sum, single, tensor

X = tensor((2,))
MUTATIONS = 2  # of each small model
INTERESTING_BYTES = (0, 1, 2, 3, 4, 8, 127, 128, 254, 255)


@pytest.mark.parametrize(
    ("subgraph", "error", "cause"),
    [
        (Subgraph("", [X], [Operator("ABS", (0,), (9,))], (0,), (0,)), ModelError, "names tensor 9"),
        (Subgraph("", [X, X], [Operator("ABS", (0,), (1,)), Operator("ABS", (1,), (0,))]), GraphError, "cycle"),
        (single("ABS", [tensor((1 << 30, 1 << 30))], [X]), LimitError, "size in bytes of tensor 0"),
        (single("ABS", [tensor((1,) * 40)], [X]), LimitError, "rank of tensor 0"),
        (single("ABS", [tensor((-5,))], [X]), ModelError, r"shape \[-5\]"),
        (single("ABS", [tensor((9,), data=np.zeros(2, np.float32))], [X]), ModelError, "9 values but has 2"),
        (single("ABS", [tensor((2,), np.int8, Quantization((np.nan,), (0,)))], [X]), ModelError, "not a number"),
        (single("CONV_2D", [X], [X]), ModelError, "@0, CONV_2D, is malformed: it lacks its input 1"),
        (single("WHILE", [X], [X], cond_subgraph_index=0), ModelError, "calls it in turn"),
        (single("RESHAPE", [X, constant([3])], [X]), GraphError, "@0 Reshape"),
    ],
)
def test_the_error_names_the_cause(subgraph, error, cause):
    with pytest.raises(error, match=cause):
        engine.load(file_of(subgraph))


def test_calls_that_multiply_are_refused():
    branching = [
        single("IF", [tensor((), bool)], [X], then_subgraph_index=n, else_subgraph_index=n) for n in range(1, 30)
    ]
    with pytest.raises(LimitError, match="number of operations"):
        engine.load(file_of(*branching, single("ABS", [X], [X])))


def test_a_truncated_file_is_refused():
    data = file_of(CASES["CONV_2D-int8-0"][0])
    for length in range(8, len(data) - 8, 7):
        with pytest.raises(ModelError):
            engine.load(data[:length])


def mutants(data, random, count):
    for _ in range(count):
        damaged = np.frombuffer(data, np.uint8).copy()
        places = random.integers(8, len(data), random.integers(1, 4))
        damaged[places] = random.choice(INTERESTING_BYTES, len(places))
        yield damaged.tobytes()


def test_mutated_models_open_and_run_or_raise_our_errors(monkeypatch):
    monkeypatch.setattr(limits, "TENSOR_BYTES", 1 << 20)
    random, opened = np.random.default_rng(0), 0
    for data in (running_sum(), *(file_of(subgraph) for subgraph, _ in CASES.values())):
        for mutant in mutants(data, random, MUTATIONS):
            with contextlib.suppress(GlassrunError), np.errstate(all="ignore"):
                graph = engine.load(mutant)
                opened += 1
                engine.compile(graph, backends=["numpy"], scheduler="numpy", planner="bump").run(random_inputs(graph))
            with contextlib.suppress(GlassrunError):
                export_micro(mutant, reorder=True, check=False)
    assert opened > 100, "too few mutants get as far as a run for this to test the kernels"
