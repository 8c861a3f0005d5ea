"""What the app says about a plan for an Ethos-U must be true."""

import contextlib
import io
from itertools import product

import pytest
from ethosu.vela.architecture_features import ArchitectureFeatures
from ethosu.vela.errors import ConfigOptionError

import engine
from engine.backends.ethos_u import EthosU
from engine.errors import BackendError
from engine.reasons import compare_schedulers, explain, summarize
from engine.views.panels.findings import findings_sheet
from engine.views.panels.headline import headline
from engine.views.parts.what_if import operation_offers
from engine.workbench.ethos_u import change_settings, chosen_chip
from tests.vela.conftest import on_cpu
from tests.workbench.people import opened, settled

CHIP = "ethos-u55-128"


def velas_architecture(name, system, mode):
    with contextlib.redirect_stdout(io.StringIO()):
        default = ArchitectureFeatures.DEFAULT_CONFIG
        return ArchitectureFeatures(None, name, system or default, mode or default, 3, False, None)


@pytest.mark.parametrize("name", [CHIP, "ethos-u65-256", "ethos-u85-128"])
def test_the_defaults_and_the_usable_memory_modes_are_velas(name):
    chip, own = EthosU(name), velas_architecture(name, None, None)
    assert (chip.in_effect("system_config"), chip.in_effect("memory_mode")) == (own.system_config, own.memory_mode)
    for system, mode in product(chip.choices("system_config")[::2], chip.choices("memory_mode")[:4]):
        is_usable = mode in EthosU(name, system).usable_modes()
        with contextlib.nullcontext() if is_usable else pytest.raises(ConfigOptionError):
            velas_architecture(name, system, mode)


def test_a_mode_without_its_memories_is_refused_in_plain_words(keypoints):
    with pytest.raises(BackendError, match=r"would keep the tensors in the OffChipFlash.*Sram_Only or Shared_Sram"):
        engine.compile(keypoints, [EthosU(CHIP, memory_mode="Dedicated_Sram")])


def test_the_form_changes_a_mode_that_no_longer_suits_the_board(empty_home):
    space = opened("keypoints_int8")
    change_settings(space, EthosU(CHIP, "Ethos_U65_High_End", "Dedicated_Sram"), "change", system_config=None)
    assert chosen_chip(settled(space)).memory_mode == "Shared_Sram"
    assert "lacks the memories for Dedicated_Sram" in space.notice


def test_an_sram_that_vela_cannot_keep_to_does_not_fit(keypoints, plan):
    tight = engine.compile(keypoints, [EthosU(CHIP, arena_cache_size=1024)])
    sentence = f"to use 1,024 bytes of SRAM, and needs {tight.memory.used['SRAM']:,}"
    assert sentence in " ".join(summarize(tight).sentences)
    assert findings_sheet(tight, ()).blocks[0].title == "It does not fit."
    assert "does not fit" not in " ".join(summarize(plan).sentences)


def test_the_cpu_is_passed_over_and_a_pin_of_the_type_moves_the_operation(plan):
    index = next(index for index, unit in plan.lowered.units.items() if unit.operation.origins[0].type == "CONV_2D")
    (cpu,) = (option for option in explain(plan, index).options if option.backend == "numpy")
    assert cpu.passed_over
    (offer,) = operation_offers(plan, index)
    assert offer.text == "Pin every CONV_2D to numpy"
    pinned = plan.replan(**offer.action.changes)
    assert "CONV_2D" in dict(on_cpu(pinned))
    assert [cell.text for cell in operation_offers(pinned, index)][-1].startswith("Unpin")
    assert "The scheduler numpy has no effect" in " ".join(summarize(plan.replan(scheduler="numpy")).sentences)


@pytest.mark.parametrize("backend", ["numpy", CHIP])
def test_a_compiled_file_has_no_time_on_any_backend(plan, backend):
    compiled = engine.compile(engine.load(plan.compilation.compiled), [backend])
    assert next(headline(compiled)).value == "unknown"
    assert not compiled.optimal
    assert compare_schedulers(compiled) == ()
    assert not [sentence for sentence in summarize(compiled).sentences if "should take" in sentence]
