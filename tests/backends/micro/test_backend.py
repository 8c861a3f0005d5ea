"""A Cortex-M as a backend of `compile`."""

import numpy as np
import pytest

import engine
from engine.backends.ethos_u import EthosU
from engine.errors import BudgetError, OptionError
from engine.memory import BufferKind
from engine.plan.evidence import latency_objections
from engine.reasons.board import board_notes
from engine.timing import Source
from engine.views.parts.spread import plan_time
from tests.backends.micro.random_models import random_model
from tests.rewrites.networks import bottlenecks
from tests.tflite_models import edited, file_of, running_sum, single, tensor

pytestmark = pytest.mark.usefixtures("without_micro")


def without_last_output(model):
    model.subgraphs[0].outputs = model.subgraphs[0].outputs[:1]


MODELS = {
    "chain": bottlenecks(16),
    "variables": running_sum(),
    "unused operator": edited(random_model(1, "int8", ["ARG_MAX", "CONV_2D"]), without_last_output),
}


def sources(plan):
    return {time.source for time in plan.times.values()}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("backend", "kernels", "mhz"), [("cortex-m55", None, 400), ("cortex-m55-reference-25mhz", "reference", 25)]
)
def test_plan_and_fit_give_one_arena_and_one_time(name, backend, kernels, mhz):
    plan, verdict = (
        engine.compile(engine.load(MODELS[name]), [backend]),
        engine.fit(MODELS[name], cpu="cortex-m55", kernels=kernels),
    )
    assert plan.arena_bytes == verdict.arena_bytes
    assert plan.memory.used == {"RAM": verdict.arena_bytes, "flash": verdict.flash_bytes + verdict.code_bytes}
    assert plan.predicted_us * mhz == pytest.approx(verdict.instructions)
    assert {each["backend"] for each in plan.to_dict()["operations"]} == {backend}


def test_the_arena_shows_scratch_and_tail_and_the_plan_runs_and_reopens(tmp_path):
    graph = engine.load(MODELS["chain"])
    plan = engine.compile(graph, ["cortex-m55"], executor="dataflow")
    [arena] = plan.memory.arenas
    assert not arena.own_steps
    assert list(plan.graph.operations) == list(graph.operations)
    assert 4464 in [buffer.size for buffer in arena.buffers if buffer.kind is BufferKind.SCRATCH]
    assert arena.buffers[-1].usage == "the tail"
    inputs = engine.random_inputs(graph)
    np.testing.assert_equal(dict(plan.run(inputs)), dict(engine.compile(graph, ["numpy"]).run(inputs)))
    plan.save(tmp_path / "plan.json")
    assert engine.open_plan(tmp_path / "plan.json", graph).arena_bytes == plan.arena_bytes
    with pytest.raises(BudgetError, match="By TFLite Micro, the RAM takes"):
        plan.replan(budgets={"cortex-m55": plan.arena_bytes - 1})


def test_a_floor_is_shown_as_one_and_passes_no_gate():
    plan = engine.compile(engine.load(MODELS["chain"]), ["cortex-m4"])
    assert sources(plan) == {Source.FLOOR}
    assert plan_time(plan).startswith("≥")
    assert "is a floor" in latency_objections(plan)[0]


def test_one_log_calibrates_another_model(tmp_path):
    first = engine.load(MODELS["chain"])
    floor = engine.compile(first, ["cortex-m4"])
    types = [operation.origins[0].type for operation in first.operations.values()]
    ticks = [round(1.5 * 80 * time.us) for time in floor.times.values()]
    (tmp_path / "log.txt").write_text("".join(f"{n},{type},{ticks[n]}\n" for n, type in enumerate(types)))
    engine.ExecTime.load(tmp_path / "log.txt", graph=first, ticks_per_second=80e6).save(tmp_path / "board.json")
    board = engine.ExecTime.load(tmp_path / "board.json")
    assert sources(engine.compile(first, ["cortex-m4"], board)) == {Source.IMPORTED}

    second = engine.load(random_model(2, "int8", ["CONV_2D", "DEPTHWISE_CONV_2D", "SOFTMAX"]))
    plan = engine.compile(second, ["cortex-m4"], board)
    assert sources(plan) == {Source.CALIBRATED}
    assert plan.predicted_us == pytest.approx(1.5 * engine.compile(second, ["cortex-m4"]).predicted_us, rel=0.001)
    assert not latency_objections(plan)


def test_a_missing_kernel_is_a_refusal_and_a_small_board_says_so():
    plan = engine.compile(engine.load(file_of(single("SIGN", [tensor((4,))], [tensor((4,))]))), ["cortex-m4"])
    assert plan.candidates.refusals(0)["cortex-m4"].reason == "TFLite Micro has no kernel for SIGN"
    assert "TFLite Micro cannot run the model: it has no kernel for SIGN." in board_notes(plan)
    plan = engine.compile(engine.example("mobilenet_int8"), ["nucleo-f303re"])
    assert next(board_notes(plan)).endswith("bytes of RAM, and the board has 57,344 to spare.")


def test_beside_an_ethos_u_the_core_has_the_rest_and_the_whole_arena():
    pytest.importorskip("ethosu.vela")
    chip = EthosU("ethos-u55-128", cpu_tensor_alignment=64, force_symmetric_int_weights=True)
    plan = engine.compile(engine.load(random_model(3, "int8", ["CONV_2D", "CUMSUM", "CONV_2D"])), ["cortex-m55", chip])
    assert sources(plan) == {Source.VELA, Source.FLOOR}
    assert plan.arena_bytes == engine.fit(plan.vela.compiled, cpu="cortex-m55").arena_bytes
    assert plan.arena_bytes > plan.vela.memory.used["SRAM"]
    assert all(offset % 64 == 0 for buffer, offset in plan.memory.arenas[0].placed() if buffer.tensor is not None)


@pytest.mark.parametrize(
    ("model", "backends", "cause"),
    [
        ("keyword_spotter", ["cortex-m4"], "takes TFLite files"),
        ("mobilenet_int8", ["cortex-m4", "cortex-m55"], "A board has one core"),
        ("mobilenet_int8", ["cortex-m4", "npu"], "npu cannot be used together with cortex-m4"),
        ("mobilenet_int8", ["cortex-m5"], "no core or board 'cortex-m5'"),
    ],
)
def test_what_cannot_be_on_a_board_is_named(model, backends, cause):
    with pytest.raises(OptionError, match=cause):
        engine.compile(engine.example(model), backends)
