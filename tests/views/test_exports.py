import csv
import io
import json
from xml.etree import ElementTree

import pygraphviz
import pytest

import engine
from engine.errors import OptionError
from engine.views.graph.diagram import diagram
from engine.views.graph.dot import to_dot, to_svg
from engine.views.panels.time_panels import series_figure, series_frame
from engine.views.parts import figures, frames
from engine.views.parts.charts import timeline_chart
from engine.views.parts.memory_charts import plan_arena_chart
from engine.views.viewer.scene import to_json
from tests.views.models import HOSTILE, hostile_model, hostile_type_model


def planned(model):
    return engine.compile(engine.load(model), ["numpy"], policy="debug")


@pytest.mark.parametrize("name", [*HOSTILE, "<b>", "ends in \\", "&lt; &#0; \x00 \n", "名前"])
def test_a_name_adds_nothing_to_dot_and_stays_text_in_svg(name):
    name = name[-30:]
    net = engine.GraphBuilder()
    graph = net.finish(net.op("Relu", net.input(name, (4,)), name=name + "2"))
    assert len(pygraphviz.AGraph(string=to_dot(graph)).nodes()) == 3
    svg = ElementTree.fromstring(to_svg(graph))
    texts = [" ".join(text.text.split()) for text in svg.findall(".//{*}text")]
    assert " ".join(name.replace("\x00", " ").split()) in texts
    assert not svg.findall(".//{*}script")


def test_dot_has_every_box_and_arrow(plan):
    parsed, drawn = pygraphviz.AGraph(string=to_dot(plan)), diagram(plan)
    assert (len(parsed.nodes()), len(parsed.edges())) == (len(drawn.boxes), len(drawn.arrows))
    assert sum(node.attr["shape"] == "hexagon" for node in parsed.nodes()) == len(plan.lowered.permutes)


@pytest.mark.parametrize("frame", [frames.operations_frame, frames.operands_frame])
def test_no_cell_of_a_csv_is_a_formula(frame):
    cells = [cell for row in csv.reader(io.StringIO(frames.to_csv(frame(planned(hostile_model()))))) for cell in row]
    assert "'" + HOSTILE[3] in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


def test_plotly_is_given_no_html_of_a_models():
    drawn = [figures.lifespan_figure(planned(hostile_model())), figures.timeline_figure(planned(hostile_type_model()))]
    for figure in drawn:
        hover = " ".join(figure.data[0].hovertext)
        assert "&lt;img" in hover
        assert "<img" not in hover


def test_a_scenes_json_cannot_end_a_script_element():
    assert "<" not in to_json(HOSTILE)
    assert json.loads(to_json(HOSTILE)) == list(HOSTILE)


def test_the_timeline_is_the_plans(plan):
    bars = {bar.key: bar for bar in timeline_chart(plan).bars}
    for found in plan.to_dict()["operations"]:
        bar = bars[f"@{found['id']}"]
        assert (bar.left, bar.right) == pytest.approx((found["start_us"], found["end_us"]), abs=0.01)


def test_a_run_on_a_described_chip_is_not_called_measured(plan):
    lanes = timeline_chart(plan, plan.trace(engine.random_inputs(plan.model))).lanes
    assert {"npu emulated", "Permute emulated", "numpy measured"} <= set(lanes)
    assert "npu measured" not in lanes


def test_views_are_drawn_inside_their_source():
    plan = engine.compile(engine.example("small_unet"), ["numpy"])
    (arena,) = plan.memory.arenas
    bars = {bar.key: bar for bar in plan_arena_chart(plan, arena).bars}
    assert plan.memory.views
    for buffer, offset in arena.placed():
        source, *views = (bars[str(index)] for index in plan.memory.operands_in(buffer))
        assert (source.low, source.high) == (offset, offset + buffer.size)
        for view in views:
            assert view.inner
            assert source.low <= view.low < view.high <= source.high
            assert source.left <= view.left < view.right <= source.right


def test_an_arena_that_the_plan_lacks_is_named(plan):
    with pytest.raises(OptionError, match="no arena on 'dsp'"):
        figures.arena_figure(plan, "dsp")


def test_not_implemented_and_never_measured_are_shown_in_those_words(plan):
    times = engine.ExecTime()
    times.record("cpu", "Conv", 100, 10)
    times.record("cpu", "Conv", 300, 30)
    times.record_not_implemented("acl_cl", "Conv")
    times.record("ruy", "Add", 8, 1)
    assert list(series_frame(times).iloc[1])[:2] == ["Conv", "not implemented"]
    assert series_frame(times).iloc[1]["ruy"] == "never measured"
    assert "not implemented" in set(frames.times_frame(times)["status"])
    traces = {trace.name: trace for trace in series_figure(plan.replan(times=times), "Conv", False).data}
    assert {"acl_cl: not implemented", "ruy: never measured"} <= traces.keys()
    line = dict(zip(traces["cpu, interpolated"].x, traces["cpu, interpolated"].y, strict=True))
    assert [line[size] for size in (50, 100, 300, 375)] == [5, 10, 30, 37]
