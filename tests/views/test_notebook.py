from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import engine
from engine.errors import OptionError

CHECKOUT = Path(__file__).resolve().parents[2]
HOSTILE = "<img src=x onerror=alert(1)>"


def test_the_tour_notebook_runs_and_everything_displays_itself():
    notebook = nbformat.read(CHECKOUT / "docs" / "tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": CHECKOUT}}).execute()
    shown = {cell.source.splitlines()[-1]: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}
    assert not [output for outputs in shown.values() for output in outputs if output.output_type == "error"]
    for last_line, element in {"graph": "<svg", "times": "<table", "plan": "<iframe"}.items():
        assert element in shown[last_line][-1].data["text/html"]
    assert "application/vnd.jupyter.widget-view+json" in shown["view"][-1].data
    assert "application/vnd.plotly.v1+json" in shown["times.to_figure()"][-1].data


def test_frames_and_figures_hold_the_plan():
    plan = engine.compile(engine.example("diamond"), ["gpu"], policy="debug")
    assert list(plan.to_frame().type) == ["Permute", "Relu", "Sigmoid", "Tanh", "Mul", "Permute"]
    assert list(plan.model.to_frame("operands").name) == ["x", "shared", "left", "right", "y"]
    assert sum(plan.to_figure().data[0].x) == pytest.approx(plan.predicted_us, abs=0.1)
    assert plan.model.to_figure().data[0].y == (1024,) * 4
    with pytest.raises(OptionError, match=r"A Plan has no chart 'pie'\. Choose from timeline, lifespans, arena"):
        plan.to_figure("pie")


def test_a_models_names_stay_text():
    net = engine.GraphBuilder(HOSTILE)
    graph = net.finish(net.op("Relu", net.input(HOSTILE, (2,)), name=HOSTILE + "!"))
    times = engine.ExecTime()
    times.record(HOSTILE, HOSTILE, 8, 1)
    for shown in (graph, times, engine.compile(graph, ["numpy"])):
        assert "<img" not in shown._repr_html_()
        assert "onerror" in shown._repr_html_()
