"""Rewrites for an accelerator. LiteRT judges their outputs, and Vela whether they reach the NPU."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import engine
from engine.cli import main
from engine.errors import BackendError
from engine.formats.tflite.editing import open_model
from engine.formats.tflite.records import Operator, Subgraph
from engine.formats.tflite.writer import write
from engine.ir import Quantization
from engine.reasons import advise
from engine.reasons.rewriting import Adapted, offers, outcome
from engine.rewrites.postprocessing import postprocessing_cut
from engine.rewrites.substitutes import SUBSTITUTES
from tests.tflite_models import assert_agrees, constant, file_of, invoke, litert, single, tensor
from tests.vela.conftest import on_cpu, run_vela

CHIP = "ethos-u55-128"
BY_NAME = {substitute.name: substitute for substitute in SUBSTITUTES}


def quantized(*shape, scale=0.05, zero=3, dtype=np.int8):
    return tensor(shape, dtype, Quantization((scale,), (zero,)))


def chain(first, *steps):
    """Each step is a type and its output."""
    operators = [Operator(type, (n,), (n + 1,)) for n, (type, _) in enumerate(steps)]
    return Subgraph("main", [first, *(output for _, output in steps)], operators, (0,), (len(steps),))


def cast(scale=1.0):
    return chain(tensor((4, 64), np.uint8), ("CAST", tensor((4, 64))), ("QUANTIZE", quantized(4, 64, scale=scale)))


def island(*types):
    floats = [(type, tensor((4, 64))) for type in ("DEQUANTIZE", *types)]
    return chain(quantized(4, 64, scale=0.02), *floats, ("QUANTIZE", quantized(4, 64, scale=0.04, zero=-20)))


def resize(type="RESIZE_BILINEAR", factor=16, sides=(3, 2), dtype=np.int8, align_corners=False, **options):
    larger = [(side - align_corners) * factor + align_corners for side in sides]
    source, result = (quantized(1, *each, 2, dtype=dtype) for each in (sides, larger))
    return single(type, [source, constant(larger)], [result], align_corners=align_corners, **options)


def argmax():
    return single("ARG_MAX", [quantized(1, 9, 4, 5), constant(1)], [tensor((1, 4, 5), np.int32)], output_type=2)


def blocks(type):
    shapes = [quantized(1, 3, 5, 8), quantized(1, 6, 10, 2)]
    source, result = shapes if type == "DEPTH_TO_SPACE" else reversed(shapes)
    return single(type, [source], [result], block_size=2)


CASES = [
    ("merge-cast", cast()),
    ("merge-cast", cast(scale=1.7)),
    ("merge-requantize", island()),
    *(("integer-operator", island(type)) for type in ("ABS", "ELU", "EXP", "GELU")),
    ("split-resize", resize()),
    ("split-resize", resize("RESIZE_NEAREST_NEIGHBOR", 32)),
    ("last-axis-argmax", argmax()),
    ("transpose-blocks", blocks("DEPTH_TO_SPACE")),
    ("transpose-blocks", blocks("SPACE_TO_DEPTH")),
]


def assert_keeps_its_promise(name, graph):
    data, substitute = file_of(graph), BY_NAME[name]
    model, new = substitute.applied(open_model(data), range(len(graph.operators)))
    assert len(new) == 1
    inputs = list(engine.random_inputs(engine.load(data)).values())
    (before,), (after,) = (invoke(litert(each), inputs) for each in (data, write(model)))
    assert np.ptp(before.astype(int)) > 1
    assert_agrees(after, before, steps=0 if substitute.exact else 1)


@pytest.mark.parametrize(("name", "graph"), CASES)
def test_each_substitute_is_exact_or_within_its_step(name, graph):
    assert_keeps_its_promise(name, graph)


@settings(max_examples=40)
@given(
    st.sampled_from([16, 32, 64]),
    st.tuples(st.integers(2, 4), st.integers(2, 4)),
    st.sampled_from([np.int8, np.uint8]),
    st.booleans(),
    st.booleans(),
)
def test_any_split_resize_is_within_a_step(factor, sides, dtype, bilinear, option):
    options = {"align_corners": option} if bilinear else {"half_pixel_centers": option}
    type = "RESIZE_BILINEAR" if bilinear else "RESIZE_NEAREST_NEIGHBOR"
    assert_keeps_its_promise("split-resize", resize(type, factor, sides, dtype, **options))


@pytest.mark.parametrize(
    "graph",
    [resize(half_pixel_centers=True), resize(factor=12), resize("RESIZE_NEAREST_NEIGHBOR", align_corners=True)],
)
def test_a_resize_that_two_would_not_equal_is_left_alone(graph):
    model = open_model(file_of(graph))
    assert BY_NAME["split-resize"].applied(model, [0])[0] is model


def side_by_side(graphs):
    whole = Subgraph()
    for graph in graphs:
        first = len(whole.tensors)

        def moved(indices, first=first):
            return tuple(first + index for index in indices)

        whole.tensors += [replace(each, name=f"t{first + n}") for n, each in enumerate(graph.tensors)]
        whole.operators += [replace(o, inputs=moved(o.inputs), outputs=moved(o.outputs)) for o in graph.operators]
        whole.inputs, whole.outputs = whole.inputs + moved(graph.inputs), whole.outputs + moved(graph.outputs)
    return whole


def test_every_substitute_reaches_the_npu_and_one_that_does_not_is_dropped(tmp_path):
    too_deep = single("ARG_MAX", [quantized(1, 200, 3), constant(1)], [tensor((1, 3), np.int32)], output_type=2)
    data = file_of(side_by_side([*(graph for _, graph in CASES), too_deep]))
    result = engine.rewrite(data, tmp_path / "model.tflite", backend=CHIP)
    assert [change.name for change in result.changes] == list(BY_NAME)
    assert "in 1 place" in result.changes[-2].summary
    assert [type for type, _ in run_vela(tmp_path / "model.tflite", tmp_path).on_cpu] == ["ARG_MAX"]
    assert result.comparison.steps <= 1


def test_a_cut_is_offered_and_the_printed_options_take_it(keypoints_file, tmp_path, capsys):
    def rewrite(*options):
        output = tmp_path / "model.tflite"
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["rewrite", str(keypoints_file), "--for", CHIP, "--output", str(output), *options])
        return output, capsys.readouterr().out

    output, text = rewrite()
    original, inputs = litert(keypoints_file.read_bytes(), experimental_preserve_all_tensors=True), [picture()]
    assert len(invoke(litert(output.read_bytes()), inputs)) == len(invoke(original, inputs)) == 2
    assert "leaves 3 operations off ethos-u55-128, instead of 6" in text

    options = shlex.split(re.search(r"Offered, but not made: (.*)", text)[1])
    output, text = rewrite(*options)
    assert run_vela(output, tmp_path).on_cpu == []
    (scores,) = invoke(litert(output.read_bytes()), inputs)
    assert_agrees(scores, original.get_tensor(int(options[1].lstrip("%"))), steps=1)
    assert np.ptp(scores.astype(int)) > 20


def picture():
    return np.random.default_rng(0).integers(0, 256, (1, 96, 96, 3), np.uint8)


def test_a_cut_never_takes_a_layer_away(keypoints):
    model = open_model(keypoints.file)
    assert postprocessing_cut(model, {0, 1}) == ()
    assert [model.tensors[index].name for index in postprocessing_cut(model, {0, 1, 10, 13})] == ["head"]


def test_advice_changes_the_model_first_and_the_chip_last(plan):
    rewritten, cut, other_chip = advise(plan)
    assert [each.kind for each in (rewritten, cut, other_chip)] == ["rewrite", "interface", "chip"]
    assert (rewritten.fewer_fallbacks, cut.fewer_fallbacks) == (3, 6)
    assert other_chip.needs_another_chip
    assert other_chip.sentence.endswith("This needs another chip.")
    applied = plan.replan(**cut.changes)
    assert (on_cpu(applied), applied.predicted_us) == ([], cut.predicted_us)


def test_a_described_chip_gets_the_cut_too(keypoints):
    (*_, offer) = engine.rewrite(keypoints.file, backend="npu").adaptation.offers
    assert offer.cut
    assert len(offer.result.refused) < len(offer.result.edited(open_model(keypoints.file)).refused)


def test_a_change_that_vela_cannot_compile_is_named_and_left_out(keypoints, plan, monkeypatch):
    def fail(*_):
        raise BackendError("Vela gave up.")

    monkeypatch.setattr(Adapted, "edited", fail)
    result = engine.rewrite(keypoints.file, backend=CHIP)
    assert result.data == keypoints.file
    assert "split-resize was tried and left out. Vela gave up." in result.adaptation.sentences


def test_a_rewrites_count_is_that_of_the_plan_after_it(keypoints):
    slow = engine.backends.resolve("npu").replace(gflops=0.5)
    plan = engine.compile(keypoints, ["numpy", slow], engine.ExecTime())
    start = Adapted(open_model(keypoints.file), plan, "npu")
    *_, offer = offers(start, [])
    after = offer.result.plan
    assert len(on_cpu(after)) > len(offer.result.refused)
    assert f"puts {len(on_cpu(after))} on other backends" in outcome(start, offer.result)


def test_no_cut_is_offered_for_a_model_of_which_the_npu_takes_nothing():
    tensors = [tensor((1, 8)), constant(np.ones((8, 8)), np.float32), tensor((1, 8)), tensor((1, 8))]
    floats = Subgraph(
        "main",
        tensors,
        [Operator("FULLY_CONNECTED", (0, 1), (2,), {"keep_num_dims": True}), Operator("TANH", (2,), (3,))],
        (0,),
        (3,),
    )
    plan = engine.compile(engine.load(file_of(floats)), [CHIP])
    start = Adapted(open_model(plan.model.file), plan, CHIP)
    assert postprocessing_cut(start.model, start.refused) == (2,)
    assert advise(plan) == ()


def test_a_rewrites_figures_are_those_that_apply_gives(keypoints):
    plan = engine.compile(keypoints, ["numpy", "npu"], engine.ExecTime(), scheduler="delegate")
    rewrites = [advice for advice in advise(plan) if advice.rewrites]
    assert rewrites
    assert [each.predicted_us for each in rewrites] == [plan.replan(**each.changes).predicted_us for each in rewrites]
