"""The ExecTime chart, lifespans, heat maps and top classes show what the plan and the run hold."""

from colorsys import rgb_to_hsv
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import engine
from engine.timing import Source
from engine.timing.keys import timing_key
from engine.views.graph.diagram import Detail, diagram
from engine.views.panels import classes, tensor_panels, time_chart
from engine.views.panels.inspector import inspect
from engine.views.panels.time_panels import series_figure
from engine.views.parts.breakdown import By
from engine.views.parts.colors import backend_color
from engine.views.parts.figures import lifespan_figure
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import drawing_name


def chart_of(plan):
    figure = time_chart.unit_times_figure(plan, time_chart.unit_lines(plan, By.EACH, slowest_first=False))
    return {trace.name: trace for trace in figure.data}


def test_the_chart_has_every_time_and_marks_the_chosen_backend_and_each_refusal(plan):
    traces = chart_of(plan)
    for backend in ("numpy", "npu"):
        drawn = dict(zip(traces[backend].customdata, traces[backend].x, strict=True))
        assert drawn == {str(i): times[backend].us for i, times in plan.candidates.times.items() if backend in times}
    labels = list(zip(traces["labels"].customdata, traces["labels"].text, strict=True))
    chosen = {key: text.split()[1] for key, text in labels if time_chart.CHOSEN in text}
    assert chosen == {
        f"@{step['id']}": step["backend"] for step in plan.to_dict()["operations"] if step["label"] != "Permute"
    }
    assert ("@5", "✕ npu: refuses this one") in labels


def test_only_a_measured_time_is_solid_and_has_a_whisker():
    plan = engine.compile(engine.example("diamond"), ["numpy", "gpu"], engine.ExecTime(), policy="debug")
    relu, times = timing_key(plan.lowered.units[0]), engine.ExecTime()
    times.add(replace(relu.record("numpy", [10], Source.MEASURED), spread_us=4, samples=9))
    times.record_not_implemented("gpu", "Tanh")
    plan = plan.replan(times=times)
    traces = chart_of(plan)
    assert traces["numpy"].marker.pattern.shape == ("", "/", "/", "/")
    assert traces["numpy"].error_x.array == (2, None, None, None)
    assert "✕ gpu: not implemented" in traces["labels"].text
    assert time_chart.estimates_note(plan).startswith("4 of these 5 times")
    layout = series_figure(plan, relu.operation, False).layout
    assert (layout.xaxis.type, layout.yaxis.type) == ("log", "log")


def test_lifespan_bars_are_labelled_with_their_tensors():
    plan = engine.compile(engine.example("diamond"), ["numpy"], policy="debug")
    assert lifespan_figure(plan).data[0].text == ("%0 x", "%1 shared", "%2 left", "%3 right", "%4 y")


def test_the_built_in_backends_differ_in_hue():
    colors = [backend_color(name) for name in ("numpy", "opencl", "gpu", "npu", "dsp")]
    hues = [360 * rgb_to_hsv(*bytes.fromhex(color[1:]))[0] for color in colors]
    assert all(30 < abs(one - other) < 330 for one, other in combinations(hues, 2))


def test_a_drawings_file_name_says_what_it_shows(plan):
    assert drawing_name(Subject.of(plan), Detail(around="@3")) == f"{plan.model.name}-lowered-around-operation-3"


def test_every_constant_lights_up_a_box_that_is_drawn():
    plan = engine.compile(engine.example("residual_block"), ["numpy"])
    subject, drawn = Subject.of(plan), {box.key for box in diagram(plan).boxes}
    constants = [str(index) for index, operand in plan.model.operands.items() if operand.constant]
    assert constants
    for key in constants:
        assert drawn.intersection(inspect(subject, key).lit), key


@pytest.mark.parametrize("shape", [(1, 1001), (1, 1000, 1, 1), (1, 50_000), (300, 300), (1, 3, 200, 97)])
def test_a_heat_map_keeps_the_highest_value_even_beside_a_lower_extreme(shape):
    net = engine.GraphBuilder()
    operand = net.finish(net.input("x", shape)).operands[0]
    random = np.random.default_rng(0)
    for _ in range(3):
        value = random.uniform(-9, 1, shape).astype(np.float32)
        value.flat[random.integers(value.size)] = 2
        assert np.nanmax(tensor_panels.heat_map_figure(tensor_panels.channels(operand, value), 0).data[0].z) == 2


def test_a_classifiers_scores_are_its_first_items_and_only_outputs_have_them():
    net = engine.GraphBuilder()
    graph = net.finish(net.op("Relu", net.input("x", (2, 3))))
    value = np.float32([[1, 3, np.nan], [9, 0, 0]])
    assert classes.class_scores(graph, graph.inputs[0], value) is None
    scores = classes.class_scores(graph, graph.outputs[0], value)
    assert classes.ranking(scores, ["ant", "bee", "cat"]).classes == [(1, "bee", 3), (0, "ant", 1)]


@pytest.mark.parametrize(
    ("labels", "winner", "note"),
    [
        (["ant", "bee"], "bee", "class 0 is taken to be the background"),
        (["background", "ant", "bee", "cat"], "cat", "the first label is left out"),
        (["ant", "bee", "cat", "dog"], "", "the labels are not used"),
    ],
)
def test_a_list_of_another_length_is_never_used_silently(labels, winner, note):
    ranked = classes.ranking(np.float32([0, 1, 2]), labels)
    assert ranked.classes[0][1] == winner
    assert note in ranked.note


def test_every_source_has_a_pattern_and_only_a_time_taken_on_a_device_is_solid():
    assert {source for source in Source if not time_chart.PATTERNS[source]} == {Source.MEASURED, Source.IMPORTED}
