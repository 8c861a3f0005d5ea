import json
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from ethosu.vela.architecture_features import Accelerator

import engine
from engine.backends.ethos_u import ACCELERATORS, EthosU, ini, running, stored_chip
from engine.common.cache import purge
from engine.errors import BackendError, BudgetError, FileFormatError, OptionError
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Operator, Subgraph
from engine.formats.tflite.serialize import serialize
from engine.ir import Quantization
from engine.reasons import assumptions, explain, summarize
from engine.timing import Source
from engine.views.viewer.report import html_report
from tests.tflite_models import constant, file_of, single, tensor
from tests.vela.conftest import npu_us, on_cpu, run_vela

CHIP = "ethos-u55-128"
BOARD = """
[System_Config.Slow]
core_clock=50e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
OffChipFlash_clock_scale=0.25
OffChipFlash_burst_length=128

[Memory_Mode.Mine]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""


def int8(*shape):
    return tensor(shape, np.int8, Quantization((0.1,), (0,)))


def test_every_accelerator_that_vela_knows_is_offered():
    assert list(ACCELERATORS) == Accelerator.member_list()


def test_the_placement_time_and_memory_are_velas(plan, vela_itself):
    assert on_cpu(plan) == vela_itself.on_cpu != []
    assert npu_us(plan) == pytest.approx(vela_itself.us)
    assert plan.arena_bytes == vela_itself.nbytes["sram"]
    assert plan.vela.memory.used["flash"] == vela_itself.nbytes["off_chip_flash"]
    assert plan.vela.compiled == vela_itself.compiled.read_bytes()
    assert not plan.lowered.permutes

    written = json.loads(json.dumps(plan.to_dict()))
    assert [(arena["backend"], arena["bytes"]) for arena in written["arenas"]] == [("SRAM", plan.arena_bytes)]
    assert {(each["backend"], each["time_source"]) for each in written["operations"]} == {
        (CHIP, "Vela-estimated"),
        ("numpy", "stand-in"),
    }
    assert "unsupported scale-factor=16" in explain(plan, 10).sentence
    text = " ".join(summarize(plan).sentences)
    assert running.vela_version() in text
    assert "not the board's" in text
    assert "proven" not in text
    assert f"{plan.arena_bytes:,} bytes, by Vela" in html_report(plan)


def test_a_u85_with_dedicated_sram_keeps_its_arena_in_dram(keypoints, keypoints_file, tmp_path):
    plan, vela = engine.compile(keypoints, "ethos-u85-256"), run_vela(keypoints_file, tmp_path, chip="ethos-u85-256")
    assert on_cpu(plan) == vela.on_cpu
    assert npu_us(plan) == pytest.approx(vela.us)
    assert plan.vela.memory.used == {"SRAM": vela.nbytes["sram"], "DRAM": vela.nbytes["dram"]}


def test_a_quicker_cpu_takes_nothing_from_the_npu_and_the_plan_runs(plan, keypoints):
    both = plan.replan(backends=["numpy", CHIP], scheduler="numpy")
    assert on_cpu(both) == on_cpu(plan)
    inputs = engine.random_inputs(keypoints)
    np.testing.assert_equal(both.run(inputs), engine.compile(keypoints, ["numpy"]).run(inputs))
    assert [part.backend.name for part in engine.partitions(keypoints, ["numpy", CHIP])][:2] == ["numpy", CHIP]


def test_the_users_settings_reach_vela_and_a_saved_plan_keeps_them(keypoints, keypoints_file, tmp_path):
    (tmp_path / "board.ini").write_text(BOARD)
    options = ["--config", tmp_path / "board.ini", "--system-config=Slow", "--memory-mode=Mine", "--optimise=Size"]
    chip = EthosU(CHIP, optimise="Size", config=BOARD)
    plan = engine.compile(keypoints, [chip])
    assert npu_us(plan) == pytest.approx(run_vela(keypoints_file, tmp_path, *options).us)
    assert plan.vela.clock_hz == 50e6

    plan.save(tmp_path / "plan.json")
    reopened = engine.open_plan(tmp_path / "plan.json", keypoints)
    assert reopened.options.backends == (chip,)
    assert reopened.to_dict() == plan.to_dict()


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"name": "ethos-u55-100"}, OptionError, "no accelerator 'ethos-u55-100'"),
        ({"system_config": "Fast"}, OptionError, "no system config 'Fast'"),
        ({"optimise": "Speed"}, OptionError, "Choose from Performance, Size"),
        ({"arena_cache_size": -1}, OptionError, "whole number of bytes"),
        ({"config": "core_clock=1"}, FileFormatError, "no section headers"),
        ({"config": "[System_Config.A]"}, FileFormatError, r"no \[Memory_Mode.NAME\]"),
        ({"config": BOARD + "[Memory_Mode.B]"}, OptionError, "Choose from Mine, B"),
        ({"config": BOARD.replace("50e6", "50 MHz")}, FileFormatError, "core_clock must be a number .* not '50 MHz'"),
        ({"config": BOARD.replace("=Sram", "=Tcm")}, FileFormatError, r"Slow\] .* axi0_port must be one of Sram, "),
    ],
)
def test_bad_settings_are_refused_before_vela_runs(settings, error, cause):
    with pytest.raises(error, match=cause):
        EthosU(**{"name": CHIP, **settings})


def test_comments_in_a_board_file_change_nothing(keypoints):
    typed = BOARD.replace("OffChipFlash_clock_scale=0.25", "# größer\nOffChipFlash_clock_scale = 0.25  ; QSPI")
    clean, messy, slower = (
        engine.compile(keypoints, [EthosU(CHIP, config=text)]).vela.npu_us
        for text in (BOARD, typed, BOARD.replace("=0.25", "=0.01"))
    )
    assert clean == messy < slower


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("core_clock", "core_clk", r"core_clk is unknown.*Did you mean '?core_clock"),
        ("OffChipFlash_clock", "offchipflash_clock", "Vela would skip it. Write it as OffChipFlash_clock_scale"),
        ("const_mem_area", "core_clock", r"Memory_Mode\.Mine.*core_clock is unknown"),
        ("=Sram", "=SRAM", "axi0_port must be one of Sram"),
        ("core_clock", "; core_clock", r"System_Config\.Slow.* has no core_clock"),
    ],
)
def test_a_line_that_vela_would_skip_is_refused(keypoints, right, wrong, cause):
    with pytest.raises(FileFormatError, match=cause):
        engine.compile(keypoints, [EthosU(CHIP, config=BOARD.replace(right, wrong))])


def test_vela_s_own_file_passes_and_a_stored_one_is_respelt():
    bundled = (files("ethosu") / "config_files" / ini.BUNDLED_CONFIG).read_text(encoding="utf-8")
    assert "OffChipFlash_max_reads=2" in ini.plain(bundled)
    stored = BOARD.replace("OffChipFlash_clock", "OFFCHIPFLASH_clock").replace("=Sram", "=SRAM")
    assert stored_chip({"name": CHIP, "config": stored}).config == BOARD


def test_weights_that_the_memory_mode_puts_in_sram_count_against_its_budget(keypoints, keypoints_file, tmp_path):
    chip = EthosU(CHIP, system_config="Ethos_U55_High_End_Embedded", memory_mode="Sram_Only")
    vela = run_vela(keypoints_file, tmp_path, "--config=Arm/vela.ini", *chip.arguments()[1:]).nbytes
    needed = round(vela["sram"] + vela["on_chip_flash"])
    assert engine.compile(keypoints, [chip], budgets={CHIP: needed}).vela.memory.used == {"SRAM": needed}
    with pytest.raises(BudgetError, match=r"1 more than its budget.*includes the weights"):
        engine.compile(keypoints, [chip], budgets={CHIP: needed - 1})


def test_a_pin_holds_only_if_vela_can_honour_it(plan):
    pinned = plan.replan(pins={"DEPTHWISE_CONV_2D": "numpy"})
    assert len(on_cpu(pinned)) == len(on_cpu(plan)) + 3
    compiled = parse(pinned.vela.compiled).subgraphs[0]
    assert [operator.type for operator in compiled.operators].count("DEPTHWISE_CONV_2D") == 3
    with pytest.raises(OptionError, match=r"@3 .* only whole types .* Pin the type DEPTHWISE_CONV_2D"):
        plan.replan(pins={3: "numpy"})
    with pytest.raises(OptionError, match=r"@10 .* cannot be pinned to ethos-u55-128: .*scale-factor=16"):
        plan.replan(pins={10: CHIP})


def test_a_budget_limits_velas_sram(plan):
    assert plan.replan(budgets={CHIP: plan.arena_bytes}).arena_bytes == plan.arena_bytes
    with pytest.raises(BudgetError, match=r"SRAM takes .* 1 more than its budget.*--optimise Size"):
        plan.replan(budgets={"numpy": plan.arena_bytes - 1})


def test_what_vela_cannot_be_asked_is_refused(plan):
    with pytest.raises(OptionError, match="compiles TFLite files"):
        engine.compile(engine.example("diamond"), CHIP)
    with pytest.raises(OptionError, match="npu cannot be used together with"):
        plan.replan(backends=[CHIP, "npu"])
    resized = engine.load(file_of(single("RELU", [int8(1, 8)], [int8(1, 8)])), shapes={"t0": (2, 8)})
    with pytest.raises(OptionError, match=r"declares: \[1, 8\]"):
        engine.compile(resized, CHIP)


def test_a_failure_a_crash_and_a_timeout_are_one_message_each(keypoints, empty_home, monkeypatch, tmp_path):
    with pytest.raises(BackendError, match=r"did not finish within 0\.01 s"):
        engine.compile(keypoints, [EthosU(CHIP, time_limit=0.01)])
    with pytest.raises(BackendError, match=r"could not compile the model .*arena_cache_size") as failure:
        engine.compile(keypoints, [EthosU(CHIP, arena_cache_size=2**60)])
    assert "Traceback" not in str(failure.value)
    assert "Error" not in str(failure.value)
    (tmp_path / "crash.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(running, "CHILD", tmp_path / "crash.py")
    with pytest.raises(BackendError, match="gave no answer: it crashed with signal 9"):
        engine.compile(keypoints, CHIP)


def test_results_are_cached_and_a_damaged_entry_is_made_again(keypoints, empty_home, monkeypatch):
    first = engine.compile(keypoints, CHIP)
    with monkeypatch.context() as patch:
        patch.setattr(running, "CHILD", empty_home / "absent.py")
        assert engine.compile(keypoints, CHIP).predicted_us == first.predicted_us
        with pytest.raises(BackendError, match=r"absent\.py"):
            engine.compile(keypoints, [EthosU(CHIP, optimise="Size")])
    (entry,) = running.CACHE.folder().glob("*/*")
    damaged = bytearray(entry.read_bytes())
    damaged[damaged.index(first.vela.compiled) + len(first.vela.compiled) // 2] ^= 1
    entry.write_bytes(damaged)
    assert engine.compile(keypoints, CHIP).vela.compiled == first.vela.compiled
    purge(keypoints.digest)
    assert not list(running.CACHE.folder().iterdir())


def test_an_operator_may_leave_out_its_table_of_options():
    weights = constant(np.ones((4, 8)), np.int8, Quantization((0.01,), (0,)))
    data = file_of(single("FULLY_CONNECTED", [int8(1, 8), weights, None], [int8(1, 4)]))
    assert not parse(data).subgraphs[0].operators[0].options
    assert not engine.compile(engine.load(data), CHIP).vela.refused


def test_tensors_need_no_names(plan, keypoints):
    model = parse(keypoints.file)
    model.subgraphs[0].tensors = [replace(each, name=None) for each in model.subgraphs[0].tensors]
    nameless = engine.compile(engine.load(serialize(model)), CHIP)
    assert nameless.vela.cycles == plan.vela.cycles
    assert nameless.vela.refused == plan.vela.refused


def test_layers_without_a_source_count_for_their_operator():
    graph = single("ARG_MAX", [int8(1, 8, 8, 5), constant(3)], [tensor((1, 8, 8), np.int32)], output_type=2)
    report = engine.compile(engine.load(file_of(graph)), CHIP).vela
    assert report.cycles == {0: report.total_cycles} != {0: 0}


def test_a_streaming_model_is_timed_by_its_main_graph():
    x, handle, named = int8(1, 8), tensor((), object), {"container": "", "shared_name": "sum"}
    operators = [
        Operator("CALL_ONCE", (), (), {"init_subgraph_index": 1}),
        Operator("VAR_HANDLE", (), (1,), named),
        Operator("READ_VARIABLE", (1,), (2,)),
        Operator("ADD", (0, 2), (3,), {"fused_activation_function": 0}),
        Operator("ASSIGN_VARIABLE", (1, 3), ()),
    ]
    setting = [Operator("VAR_HANDLE", (), (0,), named), Operator("ASSIGN_VARIABLE", (0, 1), ())]
    zeros = constant(np.zeros((1, 8)), np.int8, x.quantization)
    main = Subgraph("main", [x, handle, x, x], operators, (0,), (3,))
    plan = engine.compile(engine.load(file_of(main, Subgraph("first", [handle, zeros], setting))), CHIP)
    assert sorted(plan.vela.refused) == [0, 1, 2, 4]
    assert npu_us(plan) == pytest.approx(plan.vela.npu_us)
    assert plan.vela.cycles.keys() == {3}
    assert any("CALL_ONCE and VAR_HANDLE" in note for note in assumptions(plan))


def test_the_boards_log_times_what_stays_on_the_cpu(plan, keypoints):
    operators = parse(plan.vela.compiled).subgraphs[0].operators
    log = "".join(f"{operator.type} took 7000 ticks (7 ms).\n" for operator in operators)
    logged = plan.replan(times=engine.ExecTime.load(log.encode(), graph=keypoints, ticks_per_second=1e6))
    assert {time.source for time in logged.times.values()} == {Source.VELA, Source.IMPORTED}
    assert logged.predicted_us == pytest.approx(plan.vela.npu_us + 6 * 7000)
    assert not any("not the board's" in note for note in assumptions(logged))


@pytest.mark.parametrize("name", ["mlperf_resnet8_int8", "coral_movenet_single_pose_lightning_ptq"])
def test_real_models_agree_with_vela(shared_data, tmp_path, name):
    path = shared_data / "tflite" / f"{name}.tflite"
    plan, vela = engine.compile(engine.load(path), CHIP), run_vela(path, tmp_path)
    assert on_cpu(plan) == vela.on_cpu
    assert (npu_us(plan), plan.arena_bytes) == (pytest.approx(vela.us), vela.nbytes["sram"])
    assert engine.compile(engine.load(vela.compiled), CHIP).arena_bytes == vela.nbytes["sram"]
