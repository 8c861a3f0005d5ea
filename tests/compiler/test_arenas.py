import random
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import engine
from engine.analysis.tradeoffs import tradeoffs
from engine.backends.numpy import NumpyBackend
from engine.compiler.arenas.report import arena_peak, compare_planners, view_savings
from engine.compiler.options import EXECUTORS, VIEWS
from engine.errors import BudgetError, OptionError
from engine.memory import PLANNERS, live_bytes, violations
from tests.plans import Chip, assert_same_outputs, assert_sound, dawdling, randomly_placed


class Overwriting(Chip):
    """It stores images as the model does, and works in place wherever numpy would."""

    layout = None

    def overwritable(self, unit):
        return NumpyBackend().overwritable(unit)


def on_numpy(graph, **options):
    return engine.compile(graph, ["numpy"], **{"policy": "debug", **options})


def views_of(plan):
    """By name: the kind of view, and the offset in what it is a view of."""
    views = plan.memory.views
    return {plan.graph.operands[index].name: (view.kind, view.offset) for index, view in views.items()}


def assert_runs_right(plan):
    inputs = engine.random_inputs(plan.model)
    expected = on_numpy(plan.model, views=False, planner="bump").run(inputs)
    assert_same_outputs(plan.run(inputs, poison=True), expected)
    assert_same_outputs(plan.run(inputs), expected)


def tangle(seed):
    """Little but operations that can be views, on tensors that are read again and again."""
    choose, net = random.Random(seed), engine.GraphBuilder(seed=seed)
    tensors = [net.input(name, (1, 2, 4, 4)) for name in "ab"]

    def pick(like=None):
        alike = [tensor for tensor in tensors if tensor.size <= 256 and (like is None or tensor.shape == like.shape)]
        return choose.choice(alike[-2:] if choose.random() < 0.7 else alike)

    makers = [
        lambda x: net.op(choose.choice(["Tanh", "Neg", "Sigmoid"]), x),
        lambda x: net.op("Sub", x, pick(x)),
        lambda x: net.op("Reshape", net.op("Sigmoid", net.op("Flatten", x)), x.shape),
        lambda x: net.op("Transpose", x, perm=(0, 1, 3, 2)),
        lambda x: net.op("Concat", x, pick(), axis=1),
        lambda x: net.op("Concat", pick(), net.op("Tanh", x), axis=-3),
        lambda x: net.conv(x, 2),
    ]
    for _ in range(14):
        tensors.append(choose.choice(makers)(pick()))
    return net.finish(tensors[-1], *choose.sample(tensors, 2))


def two_towers():
    """In the order written both wide tensors are alive at once, though they need not be."""
    net = engine.GraphBuilder()
    x = net.input("x", (1, 1, 8, 8))
    wide = [net.conv(x, 16, name=name) for name in ("left", "right")]
    return net.finish(net.op("Sub", *(net.conv(tensor, 1) for tensor in wide)))


def test_a_reshape_is_a_view_and_runs_no_kernel():
    net = engine.GraphBuilder()
    plan = on_numpy(net.finish(net.op("Flatten", net.input("x", (1, 4, 4, 4)), name="flat")))
    assert (views_of(plan), plan.memory.elided, plan.arena_bytes) == ({"flat": ("reshape", 0)}, {0}, 256)
    assert plan.replan(views=False).arena_bytes == 512
    assert_runs_right(plan)


@pytest.mark.parametrize(
    ("type", "attributes", "on_nchw", "on_nhwc"),
    [("Flatten", {}, True, False), ("Transpose", {"perm": (1, 0, 2, 3)}, True, False)],
)
def test_what_is_a_view_depends_on_the_stored_layout(type, attributes, on_nchw, on_nhwc):
    net = engine.GraphBuilder()
    graph = net.finish(net.op(type, net.conv(net.input("x", (1, 2, 4, 4)), 4), name="y", **attributes))
    for backend, expected in ((Overwriting(), on_nchw), (Chip(), on_nhwc)):
        plan = engine.compile(graph, [backend], scheduler="chip", policy="debug")
        assert ("y" in views_of(plan)) == expected
        assert_runs_right(plan)


def test_only_the_last_reader_works_in_place_and_never_on_an_output():
    net = engine.GraphBuilder()
    x = net.input("x", (64,))
    kept = net.op("Sub", net.op("Tanh", x, name="first"), x, name="kept")
    plan = on_numpy(net.finish(kept, net.op("Neg", kept, name="last")))
    assert views_of(plan) == {"kept": ("in-place", 0)}
    assert_runs_right(plan)


def test_nothing_is_overwritten_while_it_is_read_under_another_shape():
    net = engine.GraphBuilder()
    x = net.input("x", (8, 1, 1))
    plan = on_numpy(net.finish(net.op("Sub", x, net.op("Transpose", x, perm=(0, 2, 1), name="again"))))
    assert views_of(plan) == {"again": ("reshape", 0)}


@pytest.mark.parametrize(("executor", "in_place"), [("linear", True), ("parallel", False)])
def test_another_worker_that_may_still_be_reading_forbids_work_in_place(executor, in_place):
    net = engine.GraphBuilder()
    x = net.input("x", (64,))
    graph = net.finish(net.op("Tanh", x), net.op("Neg", x, name="y"))
    helper = Overwriting("helper")
    helper.memory = "numpy"
    plan = engine.compile(graph, ["numpy", helper], executor=executor, pins={0: "helper", 1: "numpy"})
    assert bool(views_of(plan)) == in_place


def test_nested_concatenations_are_written_into_place():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 1, 4, 4))
    inner = net.op("Concat", x, net.conv(x, 2, name="a"), axis=1, name="inner")
    plan = on_numpy(net.finish(net.op("Concat", net.conv(inner, 1, name="b"), inner, axis=1)))
    assert views_of(plan) == {"x": ("concat", 0), "a": ("concat", 64), "b": ("concat", 0), "inner": ("concat", 64)}
    assert (plan.arena_bytes, len(plan.memory.elided)) == (256, 2)
    assert_runs_right(plan)


@pytest.mark.parametrize(
    ("shape", "axis", "twice"),
    [((2, 16), 1, False), ((1, 15), 1, False), ((1, 16), 1, True)],
    ids=["interleaved", "unaligned", "one part twice"],
)
def test_a_concatenation_that_cannot_be_in_place_copies(shape, axis, twice):
    net = engine.GraphBuilder()
    x = net.input("x", shape)
    plan = on_numpy(net.finish(net.op("Concat", x, x if twice else net.input("y", shape), axis=axis)))
    assert not views_of(plan)
    assert_runs_right(plan)


def test_only_a_concatenation_that_would_raise_the_peak_copies():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 1, 4, 4))
    early = net.op("Concat", x, net.conv(net.conv(net.conv(x, 32), 1), 8), axis=1)
    small = net.conv(early, 1, name="c")
    plan = on_numpy(net.finish(net.op("Concat", small, net.conv(small, 1, name="d"), axis=1)))
    assert set(views_of(plan)) == {"c", "d"}
    assert plan.arena_bytes == plan.replan(views=False).arena_bytes


@pytest.mark.parametrize("seed", range(40))
def test_views_change_no_output_and_grow_no_arena(seed):
    choose = random.Random(seed)
    chips = [Overwriting("one", before=dawdling(seed)), Chip("two")][: seed % 3]
    options = {
        "executor": choose.choice(list(EXECUTORS)),
        "planner": choose.choice(list(PLANNERS)),
        "policy": choose.choice(["fusion", "debug"]),
    }
    plan = randomly_placed(engine.compile(tangle(seed), ["numpy", *chips], **options), seed)
    without = plan.replan(views=False)
    for other in (plan, plan.replan(views=choose.sample(VIEWS, 2)), plan.replan(reorder=True)):
        assert_sound(other)
        assert_runs_right(other)
        assert all(violations(arena.buffers, arena.allocation) == [] for arena in other.memory.arenas)
        assert other.arena_bytes <= without.arena_bytes
    assert all(a.nbytes <= b.nbytes for a, b in zip(plan.memory.arenas, without.memory.arenas, strict=True))


def test_those_graphs_do_exercise_every_kind_of_view():
    kinds = [kind for seed in range(10) for kind, _ in views_of(on_numpy(tangle(seed))).values()]
    assert all(kinds.count(kind) >= 5 for kind in VIEWS)


def test_poison_shows_a_buffer_that_is_released_too_soon():
    plan = on_numpy(two_towers())
    (arena,) = plan.memory.arenas
    short = replace(arena, buffers=(replace(arena.buffers[0], upper=1), *arena.buffers[1:]))
    broken = engine.Plan(replace(plan.session.blueprint, memory=replace(plan.memory, arenas=(short,))))
    (output,) = broken.run(engine.random_inputs(plan.model), poison=True).values()
    assert np.isnan(output).all()


def test_an_empty_tensor_has_a_place_and_no_bytes():
    net = engine.GraphBuilder()
    plan = on_numpy(net.finish(net.op("Concat", net.input("x", (16,)), net.input("nothing", (0,)), axis=0)))
    assert_sound(plan)
    assert_runs_right(plan)


def test_reordering_finishes_one_branch_before_the_other():
    plan = on_numpy(two_towers())
    lean = plan.replan(reorder=True)
    assert (plan.arena_bytes, lean.arena_bytes) == (33 * 256, 18 * 256)
    assert_runs_right(lean)


def test_a_plan_over_budget_names_the_tensors():
    with pytest.raises(BudgetError) as error:
        on_numpy(two_towers(), budgets={"numpy": 5000})
    for words in ("needs 8,448 bytes, 3,448 more", "@1 Conv", "'left' (float32[1,16,8,8], 4,096", "'right'", "reorder"):
        assert words in str(error.value)
    assert on_numpy(two_towers(), budgets={"numpy": 18 * 256}, reorder=True).memory.arenas[0].budget == 18 * 256


def test_a_backends_capacity_is_its_budget_unless_another_is_given():
    chip = Chip()
    chip.capacity = 1000
    with pytest.raises(BudgetError, match=r"chip arena needs .* the 1,000 that it may take"):
        engine.compile(two_towers(), [chip], pins={"*": "chip"})
    assert engine.compile(two_towers(), [chip], scheduler="chip").memory.arenas[-1].memory.name == "numpy"
    assert engine.compile(two_towers(), [chip], scheduler="chip", budgets={"chip": 10**6}).arena_bytes > 1000


@pytest.mark.parametrize(("budgets", "words"), [({"npu": 1}, "no arena 'npu'"), ({"numpy": "1k"}, "is '1k'")])
def test_a_bad_budget_is_named(budgets, words):
    with pytest.raises(OptionError, match=words):
        on_numpy(two_towers(), budgets=budgets)


def test_the_report_on_an_arena():
    plan = on_numpy(two_towers())
    (arena,) = plan.memory.arenas
    assert live_bytes(arena.buffers, 64)[:5] == list(enumerate(256 * count for count in (17, 33, 33, 18, 2)))
    peak, operation = arena_peak(plan.lowered, arena)
    assert (operation, [plan.graph.operands[held.tensor].name for held in peak.buffers]) == (1, ["left", "right", "x"])
    sizes = {name: allocation.size for name, allocation in compare_planners(arena).items()}
    assert (list(sizes), sizes["bump"], sizes["best"]) == (list(PLANNERS), 35 * 256, arena.nbytes)


def test_savings_are_what_planning_again_gives():
    plan = on_numpy(tangle(1))
    *each, together = view_savings(plan.lowered, plan.options)
    assert together.nbytes == plan.replan(views=False).arena_bytes - plan.arena_bytes > 0
    for saving in each:
        assert saving.nbytes == plan.replan(views=set(VIEWS) - {saving.kind}).arena_bytes - plan.arena_bytes


def test_each_tradeoff_is_a_real_plan_and_the_frontier_is_undominated():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 16, 64, 64))
    graph = net.finish(net.op("Sub", *(net.conv(wide, 16) for wide in [net.conv(x, 64), net.conv(x, 64)])))
    plan = engine.compile(graph, ["numpy", Chip()])
    points = tradeoffs(plan)
    assert sum(point.on_frontier for point in points) >= 2
    assert sum(not point.changes for point in points) == 1
    for point in points:
        again = plan.replan(**point.changes)
        assert (again.predicted_us, again.arena_bytes) == (point.predicted_us, point.arena_bytes)
    for faster, slower in combinations(points, 2):
        assert not slower.on_frontier or slower.arena_bytes < faster.arena_bytes
