"""A graph drawn by module."""

import json
import re
from dataclasses import replace
from itertools import combinations

import pytest
from onnx import helper

import engine
from engine.views.graph import layout
from engine.views.graph.diagram import TOP, Detail, diagram
from engine.views.panels.inspector import inspect
from engine.views.parts.sheets import Cell, Enter
from engine.views.parts.subject import Subject, bodies_of
from engine.views.viewer.diff_scene import DiffView
from engine.views.viewer.report import html_report
from engine.views.viewer.scene import drawing
from engine.workbench.focus import Focus
from engine.workbench.workspace import Workspace
from tests.modules.models import decoder, random_modules
from tests.views.models import branching_model, long_chain

RUN, LAYER, ATTENTION = "R:model/layers.0", "M:model/layers.0", "M:model/layers.0/attn"


@pytest.fixture(scope="module")
def plan():
    return engine.compile(engine.load(decoder(layers=8)), ["numpy", "gpu"], pins={"*": "numpy"})


def shape(drawn, key):
    return next(shape for shape in drawn.shapes if shape.key == key)


def extent(drawn):
    return [
        max(getattr(x, start) + getattr(x, size) for x in drawn.shapes) - min(getattr(x, start) for x in drawn.shapes)
        for start, size in (("x", "width"), ("y", "height"))
    ]


def assert_apart(boxes):
    for (x, y, width, height), (left, top, wide, high) in combinations(boxes, 2):
        assert x + width <= left or left + wide <= x or y + height <= top or top + high <= y


def test_a_decoder_opens_as_one_box_of_layers_between_one_stack_of_caches_and_another(plan):
    drawn = drawing(Subject.of(plan))
    run = shape(drawn, RUN)
    assert run.lines[0] == "layers.0–7 ×8"
    assert run.us == pytest.approx(plan.totals[plan.tree.groups[RUN]].us, abs=0.01)
    assert [len(x.members) for x in drawn.shapes if x.kind == "port" and "stack" in x.marks] == [8, 8]
    assert len(drawn.shapes) < 20


def test_two_openings_reach_the_attention_and_two_closings_come_back(plan):
    subject = Subject.of(plan)
    layer = drawing(subject, Detail(inside=shape(drawing(subject), RUN).opens))
    attention = drawing(subject, Detail(inside=shape(layer, ATTENTION).opens))
    assert [crumb.title for crumb in attention.place.crumbs][1:] == ["layers.0–7 ×8", "layers.0", "attn"]
    assert (attention.place.back, layer.place.back) == (LAYER, TOP)
    assert [sibling.opens for sibling in attention.place.siblings] == [f"M:model/layers.{n}/attn" for n in range(8)]
    assert "layers.1" in [x.lines[0] for x in layer.shapes if "outside" in x.marks]


def test_a_layer_on_another_backend_stands_out_with_its_permutes(plan):
    subject = Subject.of(plan.replan(pins={"*": "numpy", "model/layers.5": "gpu"}))
    run = shape(drawing(subject), RUN)
    assert "odd" in run.marks
    assert run.lines[-1] == "layers.5: placed differently +1"  # the next layer pays for the Permute back
    assert re.search(r"gpu \d+%.*\d Permutes", " ".join(run.lines))
    assert sum(share for _, share in run.shares) == pytest.approx(1, abs=0.01)
    siblings = drawing(subject, Detail(inside=LAYER)).place.siblings
    assert [sibling.number for sibling in siblings if sibling.odd] == ["5", "6"]


@pytest.mark.parametrize("partitions", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_the_levels_draw_each_operation_once_and_lose_no_edge(seed, partitions):
    subject = Subject.of(
        engine.compile(random_modules(seed), ["numpy", "gpu"], pins={"*": "numpy", 1: "gpu", 3: "gpu"})
    )
    levels, graph = subject.partition_levels if partitions else subject.module_levels, subject.graph
    detail = Detail(tensors=False, partitions=partitions)
    drawn_as_operations = []
    for level in levels if partitions or not subject.is_small else [levels.tree.root]:
        drawn = diagram(subject, replace(detail, inside=level.key))
        box_of = {index: number for number, box in enumerate(drawn.boxes) for index in box.members}
        assert sorted(box_of) == sorted(level.members)
        drawn_as_operations += [index for box in drawn.boxes if not box.group for index in box.members]
        for user in box_of:
            for read in graph.operations[user].reads:
                source = box_of.get(graph.defs.get(read), box_of[user])
                feeding = {(a, drawn.boxes[a].key) for a, b in drawn.arrows if b == box_of[user]}
                assert source == box_of[user] or any(a == source or key == str(read) for a, key in feeding)
    assert sorted(drawn_as_operations) == sorted(graph.operations)


@pytest.mark.parametrize("time_limit", [60, 1e-4])
def test_closed_modules_may_form_a_cycle(time_limit):
    net = engine.GraphBuilder()
    x = net.input("x", (1, 4))
    for name, count in (("a", 15), ("b", 15), ("a", 15)):
        with net.module(name):
            for _ in range(count):
                x = net.op("Tanh", x)
    drawn = diagram(net.finish(x))
    a, b = ([box.key for box in drawn.boxes].index(key) for key in ("M:a", "M:b"))
    assert {(a, b), (b, a)} <= drawn.arrows.keys()
    placed = layout.geometry(drawn, time_limit)
    assert_apart(placed.boxes)
    assert placed.rough or [list(drawn.arrows)[number] for number in placed.cyclic] in ([(a, b)], [(b, a)])


def test_neither_a_long_model_nor_a_wide_one_is_a_smear():
    net = engine.GraphBuilder()
    x = net.input("x", (1, 4))
    wide = net.finish(net.op("Concat", *(net.op("Add", x, net.weights(4)) for _ in range(38)), axis=0))
    for graph in (wide, long_chain(850)):
        drawn = drawing(Subject(graph))
        assert max(extent(drawn)) < 6 * min(extent(drawn))  # in one line, either would be over 10 times
        assert_apart([(x.x, x.y, x.width, x.height) for x in drawn.shapes])


def test_a_long_chain_beside_the_layers_is_one_box():
    net = engine.GraphBuilder()
    x, mask = net.input("x", (1, 4)), net.input("mask", (1, 4))
    for type in ["Neg", *["Exp"] * 10, "Abs"]:
        mask = net.op(type, mask)
    for layer in range(20):
        with net.module(f"layers.{layer}"):
            x = net.op("Tanh", net.op("Add", x, mask))
    assert [box.lines[0] for box in diagram(net.finish(x)).boxes if box.members] == ["Neg … Abs", "layers.0–19 ×20"]


def test_selecting_what_is_hidden_opens_its_module(plan):
    subject, focus = Subject.of(plan), Focus()
    index = plan.tree.modules["model/layers.6/attn"].operations[0]
    focus.select(str(index), subject)
    assert focus.detail.inside == "M:model/layers.6/attn"
    focus.select("M:model/layers.2", subject)
    assert focus.detail.inside == "M:model/layers.2"
    focus.react({"select": "M:model/layers.3", "drawn": ["Graph"]}, subject)
    assert (focus.selection, focus.detail.inside) == ("M:model/layers.3", "M:model/layers.2")


def test_a_view_keeps_a_module_closed_around_the_selection(plan):
    space, other = Workspace.of(plan), Workspace.of(plan)
    space.focus.select(ATTENTION, space.subject)
    space.focus.react({"open": TOP}, space.subject)
    other.restore_view(space.written_view())
    assert (other.focus.selection, other.focus.detail.inside) == (ATTENTION, TOP)


def test_a_view_keeps_a_body_at_its_stage_and_with_its_switches():
    model = branching_model()
    for branch in model.graph.node[0].attribute:
        branch.g.node[0].input[0] = "copy"
        branch.g.node.insert(0, helper.make_node("Identity", ["x"], ["copy"]))
    plan = engine.compile(engine.load(model), ["numpy"])
    space, other = Workspace.of(plan), Workspace.of(plan)
    early, lowered = (next(iter(bodies_of(g, next(iter(g.operations))).items())) for g in (plan.model, plan.graph))
    assert len(early[1].operations) > len(lowered[1].operations)
    for body in (early, lowered):
        space.enter(Enter((body,)), space.focus)
        space.bodies[-1].focus.detail = Detail(tensors=False)
        other.restore_view(space.written_view())
        assert len(other.bodies[-1].graph.operations) == len(body[1].operations)
        assert other.bodies[-1].focus.detail == Detail(tensors=False)


@pytest.mark.parametrize(("choice", "layers"), [("This one", [0]), ("All like it", range(8))])
def test_a_modules_pin_button_moves_it_and_costs_what_it_says(plan, choice, layers):
    table = next(part for part in inspect(Subject.of(plan), ATTENTION).blocks if part.choice == choice)
    _, effect, pin = next(row.cells for row in table.rows if row.cells[0].text == "gpu")
    moved = plan.replan(**pin.action.changes)
    modules = [moved.tree.modules[f"model/layers.{n}/attn"] for n in layers]
    on_gpu = {index for index, backend in moved.lowered.backends.items() if backend.name == "gpu"}
    assert on_gpu & moved.lowered.units.keys() == {i for m in modules for i in m.members if i in moved.lowered.units}
    assert effect.tone == ("good" if moved.predicted_us < plan.predicted_us else "bad")
    buttons = [cell for part in inspect(Subject.of(moved), ATTENTION).blocks for cell in part.buttons]
    assert Cell("Open", opens=ATTENTION) in buttons
    assert "Unpin" in [cell.text for cell in buttons]


def test_the_report_has_every_level_that_it_leads_to(plan):
    data = json.loads(re.search(r'id="data">(.*?)</script>', html_report(plan))[1])
    levels = data["levels"]["Graph"]
    assert ATTENTION in levels
    for drawn in levels.values():
        doors = [*drawn["shapes"], *drawn["frames"], *drawn["place"]["crumbs"], *drawn["place"]["siblings"]]
        assert {door["opens"] for door in doors if "opens" in door} <= levels.keys()
        assert {x["key"] for x in drawn["shapes"] + drawn["frames"]} <= data["sheets"].keys()


def test_both_graphs_of_a_diff_open_a_module_and_follow_the_selection():
    a, b = decoder(layers=6), decoder(layers=6, activation=lambda layer: "Tanh" if layer == 4 else "Sigmoid")
    view = DiffView(engine.diff(engine.load(a), engine.load(b)))
    assert view.levels_after({"open": LAYER, "title": "B"}, [TOP, TOP]) == [LAYER, LAYER]
    changed = next(key for key, entry in view.entries.items() if entry.origin.type == "Tanh")
    _, right = view.drawings(view.levels_after({"select": changed, "drawn": []}, [TOP, TOP]))
    assert "layers.4" in [crumb.title for crumb in right.place.crumbs]
    assert shape(right, changed).kind == "operation"
    assert changed in view.sheet("M:model/layers.4").lit


def test_fusion_does_not_make_a_run_of_layers_open_flat(opencl):
    plan = engine.compile(engine.example("transformer"), ["opencl"], engine.ExecTime())
    assert "R:layers.0" in {shape.key for shape in drawing(Subject.of(plan)).shapes}
