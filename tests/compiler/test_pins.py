import pytest

import engine
from engine.errors import OptionError
from engine.schedule import SCHEDULERS
from tests.plans import Chip, assert_same_outputs


def placed(plan):
    return [(unit.label, plan.lowered.backends[index].name) for index, unit in plan.lowered.units.items()]


@pytest.fixture(scope="module")
def block():
    """@0 Conv, @1 BatchNormalization, @2 Relu, @3 Conv, @4 BatchNormalization, @5 Add, @6 Relu."""
    return engine.example("residual_block")


@pytest.mark.parametrize("scheduler", [*SCHEDULERS, "numpy", "chip"])
def test_pins_hold_in_every_scheduler_and_a_unit_follows_its_lead(block, scheduler):
    plan = engine.compile(block, ["numpy", Chip()], scheduler=scheduler, pins={"@0": "numpy", 3: "chip"})
    assert placed(plan) == [("Conv+Relu", "numpy"), ("Conv+Add+Relu", "chip")]


def test_a_pin_on_another_member_parts_the_unit(block):
    whole = engine.compile(block, ["numpy", Chip()], scheduler="chip")
    parted = whole.replan(pins={6: "numpy"})
    assert placed(parted) == [("Conv+Relu", "chip"), ("Conv+Add", "chip"), ("Relu", "numpy")]
    assert placed(parted.replan(pins={})) == placed(whole)
    inputs = engine.random_inputs(block)
    assert_same_outputs(parted.run(inputs), whole.run(inputs))


def test_a_folded_operation_is_pinned_through_its_convolution(block):
    plan = engine.compile(block, ["numpy", Chip()], scheduler="chip", pins={1: "numpy"})
    assert placed(plan)[0] == ("Conv+Relu", "numpy")


def test_an_index_outranks_a_type_which_outranks_everything(block):
    plan = engine.compile(block, ["numpy", Chip()], policy="debug", pins={"*": "chip", "Conv": "numpy", 3: "chip"})
    on_host = [index for index in plan.lowered.units if plan.lowered.backends[index].name == "numpy"]
    assert on_host == [0]


def test_a_pin_that_cannot_hold_is_an_error_but_manual_falls_back_with_the_reason(block):
    backends = ["numpy", Chip(lacks=["Conv"])]
    with pytest.raises(OptionError, match="@0 Conv 'first' cannot be pinned to chip: it lacks Conv"):
        engine.compile(block, backends, pins={0: "chip"})
    plan = engine.compile(block, backends, scheduler="manual", pins={0: "chip"})
    first = plan.to_dict()["operations"][0]
    assert first["backend"] == "numpy"
    assert "it lacks Conv" in first["reason"]


def test_not_implemented_in_the_table_bars_a_backend_and_splits_its_units(block):
    times = engine.ExecTime()
    plan = engine.compile(block, ["numpy", Chip()], times, scheduler="chip")
    times.record_not_implemented("chip", "Relu")
    assert placed(plan.replan()) == [("Conv", "chip"), ("Relu", "numpy"), ("Conv+Add", "chip"), ("Relu", "numpy")]


def test_a_changed_pin_reuses_the_units_and_their_weights(block):
    plan = engine.compile(block, ["numpy", Chip()])
    assert plan.replan(pins={0: "numpy"}).lowered.units[0] is plan.lowered.units[0]
    assert engine.compile(block, ["numpy"]).lowered.units[0].inputs[1] is plan.lowered.units[0].inputs[1]


def test_a_scheduler_named_after_a_backend_brings_it_along(block):
    assert {name for _, name in placed(engine.compile(block, scheduler="gpu"))} == {"gpu"}
