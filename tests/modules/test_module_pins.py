import random

import pytest

import engine
from engine.errors import OptionError
from engine.modules import is_inside, module_paths
from engine.reasons import module_moves, module_pins
from engine.reasons.origins import file_placement
from engine.workbench.building import build, with_options
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource
from tests.modules.models import decoder, random_modules
from tests.modules.test_tree import planned
from tests.plans import assert_same_outputs, assert_sound


def on_chip(plan):
    return {origin.name for origin, backend in file_placement(plan).items() if backend == "chip"}


def names_in(graph, *prefixes):
    return {each.name for each in graph.operations.values() if each.name.startswith(prefixes)}


@pytest.mark.parametrize("seed", range(20))
def test_a_pinned_module_moves_all_that_can_move_and_nothing_else(seed):
    graph = random_modules(seed)
    plan = planned(graph, scheduler="manual")
    assert not on_chip(plan)
    module = random.Random(seed).choice(list(plan.tree.modules)[1:])
    moved = plan.replan(pins={module: "chip"})
    running = plan.candidates.units.source.operations.values()
    inside = [each for each in running if is_inside(module_paths(graph)[each.index], module)]
    assert on_chip(moved) == {origin.name for each in inside if each.type != "Tanh" for origin in each.origins}
    assert_sound(moved)
    inputs = engine.random_inputs(graph)
    assert_same_outputs(moved.run(inputs), plan.run(inputs))


@pytest.mark.parametrize(
    ("pins", "prefixes"),
    [
        ({"model/layers.*/mlp": "chip"}, [f"/model/layers.{n}/mlp/" for n in range(12)]),
        ({"/model/layers.1/mlp/": "chip"}, ["/model/layers.1/mlp/"]),
        ({"/head/MatMul_*": "chip"}, ["/head/"]),
        (
            {"model/layers.1/mlp/up": "numpy", "model/layers.1/mlp": "chip"},
            ["/model/layers.1/mlp/S", "/model/layers.1/mlp/d"],
        ),
        ({"MatMul": "numpy", "head": "chip"}, ["/head/"]),
    ],
)
def test_patterns(pins, prefixes):
    plan = planned(decoder(12), scheduler="manual", pins=pins)
    assert on_chip(plan) == names_in(plan.model, *prefixes)


@pytest.mark.parametrize(
    ("pattern", "nearest"),
    [
        ("model/layer.*/mlp", r"'model/layers\.\*/mlp'"),
        ("mlp", r"'model/layers\.\*/mlp'"),
        ("Matmul", "'MatMul'"),
        ("model/layers.[01]", "'model/layers"),
    ],
)
def test_a_pattern_that_matches_nothing_suggests_the_nearest(pattern, nearest):
    with pytest.raises(OptionError, match=f"has no module, node or type.*Did you mean {nearest}"):
        planned(decoder(), pins={pattern: "chip"})


def test_a_saved_plan_keeps_its_patterns(tmp_path):
    (tmp_path / "model.onnx").write_bytes(decoder().SerializeToString())
    pins = {"model/layers.*/mlp": "npu"}
    plan = engine.compile(engine.load(tmp_path / "model.onnx"), ["numpy", "npu"], engine.ExecTime(), pins=pins)
    plan.save(tmp_path / "plan.json")
    opened = engine.open_plan(tmp_path / "plan.json", plan.model)
    assert opened.options.pins == pins
    assert opened.to_dict() == plan.to_dict()


def test_a_set_up_keeps_its_patterns():
    pins = {"layers.*/mlp": "gpu", "*": "numpy"}
    setup = Setup(ModelSource(example="transformer"), backends=("numpy", "gpu"), pins=pins)
    plan = build(setup).plan
    assert with_options(setup, plan.options).pins == pins
    moved = {plan.tree.paths[index] for index in plan.lowered.units if plan.lowered.backends[index].name == "gpu"}
    assert moved
    assert all("/mlp" in path for path in moved)


def test_if_moved_is_what_the_pin_does():
    plan = planned(decoder(), scheduler="manual", pins={"model/layers.1/attn/q_proj": "numpy", 2: "numpy"})
    alike = plan.tree.alike(plan.tree.modules["model/layers.0/attn"])
    stay, move = module_moves(plan, alike)
    assert (stay.here, move.here, move.refused) == (True, False, 4)
    assert move.changes == {"pins": {2: "numpy", "model/layers.*/attn": "chip"}}
    moved = plan.replan(**move.changes)
    assert move.change_us == moved.predicted_us - plan.predicted_us != 0
    assert module_pins(moved, alike, None) == {2: "numpy"}


def test_one_module_can_leave_a_longer_pattern():
    plan = planned(decoder(), scheduler="manual", pins={"model/layers.*/mlp": "chip"})
    moved = plan.replan(pins=module_pins(plan, [plan.tree.modules["model/layers.2"]], "numpy"))
    assert on_chip(moved) == names_in(plan.model, *(f"/model/layers.{n}/mlp/" for n in (0, 1, 3)))
