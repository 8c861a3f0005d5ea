"""Every view of every kind of model can be drawn."""

import json

import pytest

import engine
from engine.compiler.arenas.report import compare_planners, view_savings
from engine.reasons import compare_schedulers
from engine.views.graph.diagram import Detail, diagram
from engine.views.graph.stages import at_stage, stages
from engine.views.panels import decisions, memory_panels, time_chart, time_panels
from engine.views.panels.findings import model_sheet, schedulers_sheet
from engine.views.panels.headline import headline
from engine.views.panels.inspector import inspect
from engine.views.parts import figures, frames
from engine.views.parts.breakdown import choices
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import Column, Slot, drawing, overview, scene_of, to_json
from tests.views.models import branching_model, hostile_type_model

ODD = {
    "no operation": lambda net: net.finish(net.input("x", (4,))),
    "a constant output": lambda net: net.finish(net.op("Neg", net.weights(4))),
    "empty tensors": lambda net: net.finish(net.op("Relu", net.input("x", (0, 4)))),
    "a dynamic shape": lambda net: net.finish(net.op("Neg", net.op("NonZero", net.input("x", (4,))))),
    "control flow": lambda _: engine.load(branching_model()),
    "an unknown operation": lambda _: engine.load(hostile_type_model()),
}


def draw_everything(graph):
    plan = engine.compile(graph, ["numpy", "gpu", "npu"], scheduler="delegate")
    subject, arena = Subject.of(plan), plan.memory.arenas[-1]
    keys = list(map(str, (*plan.graph.operations, *plan.graph.operands, *(f"P{p.id}" for p in plan.partitions))))
    shown = [
        model_sheet(plan, None),
        *headline(plan, plan),
        *(inspect(subject, key) for key in keys),
        *(at_stage(plan, name)[1] for name in stages(plan)),
        schedulers_sheet(compare_schedulers(plan)),
        time_panels.unit_times_sheet(plan),
        memory_panels.peak_sheet(plan, arena),
        memory_panels.views_sheet(plan, view_savings(plan.lowered, plan.options)),
        *memory_panels.planner_charts(arena, compare_planners(arena, 0.05)),
    ]
    if plan.placement.schedule.steps:
        shown += [view(plan, 0) for view in (decisions.decision_chart, decisions.decision_sheet, decisions.order_sheet)]
    assert None not in json.loads(to_json(shown), parse_constant=pytest.fail)

    scene = json.loads(
        to_json(scene_of(subject, [*overview(plan, ()), Column([Slot([drawing(subject)])])])),
        parse_constant=pytest.fail,
    )
    drawn = {shape["key"] for shape in scene["columns"][-1]["slots"][0]["panels"][0]["shapes"]}
    assert drawn >= set(map(str, plan.graph.inputs + plan.graph.outputs))
    for logarithmic in (False, True):
        assert time_chart.unit_times_figure(plan, time_chart.unit_lines(plan, choices(plan)[0], True), logarithmic).data
    assert diagram(graph, Detail(tensors=False, constants=True)).boxes
    assert len(frames.operations_frame(plan)) == len(figures.timeline_figure(plan).data[0].x)
    assert len(frames.operands_frame(plan)) == len(plan.graph.operands)


@pytest.mark.parametrize("name", ODD)
def test_an_odd_model(name):
    draw_everything(ODD[name](engine.GraphBuilder()))


@pytest.mark.parametrize("name", ["circle/while_000.circle", "tflite/tflm_trained_lstm.tflite", "onnx/silero_vad.onnx"])
def test_a_real_model(shared_data, name):
    draw_everything(engine.load(shared_data / name))
