import io
from functools import partial
from threading import Event

import numpy as np
import onnx
import pytest

import engine
from engine.common.progress import silent
from engine.errors import ModelError
from engine.inputs import Inputs
from engine.reasons import advise, compare_schedulers
from engine.views.panels import tensor_panels
from engine.views.parts import runs
from engine.workbench import controls
from engine.workbench.baselines import baselines
from engine.workbench.jobs import Job
from engine.workbench.person import Person
from engine.workbench.sources import from_uploads, load_model
from engine.workbench.workspace import MEASURING, Workspace
from tests.views.models import hostile_model
from tests.workbench.people import opened, settled

PATIENCE = 60


@pytest.fixture
def space(empty_home):
    """On numpy and the described NPU."""
    return opened("mobilenet_int8")


def test_a_change_can_be_undone(space):
    before = space.plan
    space.change("pin", pins={0: "npu"})
    assert settled(space).plan.lowered.backends[0].name == "npu"
    space.undo()
    assert space.plan is before


def test_a_second_change_adds_to_one_that_is_still_being_planned(space):
    space.change("pin", pins={0: "npu"})
    space.change("pin", pins={1: "numpy"})
    assert settled(space).plan.options.pins == {0: "npu", 1: "numpy"}
    assert len(space.history.past) == 2


def test_advice_keeps_the_scheduler_optimal(space):
    space.change("optimal", scheduler="optimal")
    advice = advise(settled(space).plan)[0]
    space.change("advice", **advice.changes)
    assert (settled(space).plan.options.scheduler, list(space.setup.chips)) == ("optimal", ["npu"])
    assert space.plan.predicted_us <= advice.predicted_us * (1 + 1e-9)


def test_the_table_can_include_optimal_and_delegate_follows_the_backends_order(space):
    assert "optimal" in [entry.scheduler for entry in compare_schedulers(space.plan, with_optimal=True)]
    for order in (["npu", "dsp"], ["dsp", "npu"]):
        space.edit("order", space.setup.with_backends(order).replace(scheduler="delegate"))
        assert settled(space).plan.lowered.backends[0].name == order[0]


def test_the_baseline_on_numpy_is_on_numpy_even_if_that_is_off(space):
    space.choose_backends(["npu"])
    plan = space.plan_of(baselines(settled(space).history, None)["as much as possible on numpy"])
    assert {backend.name for backend in plan.placement.backends.values()} == {"numpy"}


def test_an_ethos_u_is_off_in_the_baseline_on_numpy_and_has_no_rival_schedulers(empty_home):
    space = opened("keypoints_int8")
    assert compare_schedulers(space.plan) == ()
    plan = space.plan_of(baselines(space.history, None)["as much as possible on numpy"])
    assert {backend.name for backend in plan.placement.backends.values()} == {"numpy"}


def test_a_plan_from_python_keeps_its_own_backends_and_times():
    plan = engine.compile(engine.example("diamond"), ["numpy", engine.backends.resolve("gpu").replace(name="mine")])
    space = Workspace.of(plan)
    space.change("pin", pins={0: "mine"})
    assert settled(space).plan.to_dict() == plan.replan(pins={0: "mine"}).to_dict()
    space.undo()
    assert space.plan is plan


def test_a_change_that_fails_says_why_and_keeps_the_plan(space):
    before = space.plan
    space.change("set a budget", budgets={"numpy": 16})
    assert settled(space).plan is before
    assert "budget" in space.error
    assert not space.history.past


def test_a_bad_file_says_why_and_keeps_the_model(space):
    controls.open_files(space, {"model.onnx": b""})
    assert settled(space).source.example == "mobilenet_int8"
    assert "model.onnx" in space.error
    assert "empty" in space.error


def test_what_names_a_backend_returns_when_it_is_switched_on_again(space):
    slow = space.plan.options.backends[1].replace(link_gbps=0.25)
    space.change("edit", backends=["numpy", slow], pins={0: "npu"}, scheduler="npu")
    settled(space).choose_backends(["numpy"])
    assert (settled(space).plan.options.pins, space.plan.options.scheduler) == ({}, "best")
    space.choose_backends(["numpy", "npu"])
    assert settled(space).plan.options.backends[1] == slow
    assert (space.plan.options.pins, space.plan.options.scheduler) == ({0: "npu"}, "npu")


def test_a_selected_permute_is_let_go_when_the_placement_changes(space):
    space.change("delegate", scheduler="delegate")
    space.focus.selection = str(settled(space).plan.lowered.permutes[0])
    space.change("pin", pins={0: "numpy"})
    assert settled(space).focus.selection is None


@pytest.mark.parametrize("example", ["mobilenet_int8", "diamond"])  # the second is not fused
def test_measuring_replaces_estimates(empty_home, example):
    space = opened(example)
    space.choose_backends(["numpy", "npu"])
    settled(space)
    controls.measure(space)
    assert "estimated" not in {time["numpy"].source for time in settled(space).plan.candidates.times.values()}


def test_a_run_belongs_to_its_plan(space):
    space.execute()
    assert len(settled(space).trace.events) == len(space.plan.timeline)
    space.change("pin", pins={0: "npu"})
    assert settled(space).trace is None
    space.undo()
    assert space.trace is not None


def test_inputs_of_another_shape_bring_their_plan_on_screen(space):
    space.choose_backends(["numpy"])
    controls.open_files(settled(space), {"m.onnx": hostile_model().SerializeToString()})
    np.save(file := io.BytesIO(), np.ones((3, 4), np.float32))
    controls.use_inputs(settled(space), {"x.npy": file.getvalue()})
    assert settled(space).run.plan.graph.operands[space.plan.graph.outputs[0]].shape == (3, 4)


def test_cancelled_work_stops_and_changes_nothing(space):
    started, stopped, results = Event(), Event(), []

    def endless(progress):
        try:
            while True:
                progress(0.5, "working")
                started.set()
        finally:
            stopped.set()

    space.start(MEASURING, "Working", endless, results.append)
    assert started.wait(PATIENCE)
    space.cancel(MEASURING)
    assert stopped.wait(PATIENCE)
    settled(space)
    assert results == []


def test_an_internal_error_is_logged_and_not_shown(caplog):
    job = Job("Dividing", lambda progress: 1 / 0)
    job.start()
    assert job.finished(PATIENCE)
    assert "internal error" in job.error
    assert "division by zero" in caplog.text


def test_what_is_remembered_is_bounded(space):
    made = []
    for key in [*range(1000), 999, 0]:
        space.remembered(partial(made.append, key))
    assert made == [*range(1000), 0]


def test_external_weights_are_uploaded_with_their_model_whatever_it_is_called(tmp_path):
    onnx.save(hostile_model(), tmp_path / "m", save_as_external_data=True, location="w.bin", size_threshold=0)
    graph = load_model(
        from_uploads({name: (tmp_path / name).read_bytes() for name in ("w.bin", "m")}, Person().upload)
    ).graph
    assert [list(operand.data) for operand in graph.operands.values() if operand.constant] == [[0, 1, 2, 3]]


def test_two_models_at_once_are_refused():
    with pytest.raises(ModelError, match="both models"):
        from_uploads({"a.onnx": b"", "b.TFLITE": b""}, Person().upload)


def test_tensors_are_captured_before_their_bytes_are_reused(monkeypatch):
    plan = engine.compile(engine.example("diamond"), ["numpy"], policy="debug")
    x = np.linspace(-1, 1, 256, dtype=np.float32)[None]
    monkeypatch.setattr(runs, "KEPT_BYTES", 2 * x.nbytes)
    run = runs.observed_run(plan, Inputs({"x": x}, ()), 3, silent)
    assert set(run.values) == {0, 1, 3}  # what fits, and the one that was asked for
    np.testing.assert_array_equal(run.values[1], np.maximum(x, 0))
    assert (run.statistics[1].zeros, run.statistics[2].minimum) == (128, 0.5)


@pytest.mark.parametrize(
    "values",
    [[np.nan, np.inf, 1], [np.nan], [], 7, np.linspace(-1, 1, 999) * 3e38, np.ones((2, 3, 200, 1))],
    ids=range(6),
)
def test_any_tensor_can_be_pictured(values):
    value = np.asarray(values, np.float32)
    operand = engine.GraphBuilder().constant(value)
    assert sum(tensor_panels.histogram_figure(operand, value, "numpy").data[0].y) == np.isfinite(value).sum()
    assert runs.statistics_of(operand, value).nans == np.isnan(value).sum()
    maps = tensor_panels.channels(operand, value)
    assert maps.size == value.size
    if len(maps):
        assert tensor_panels.heat_map_figure(maps, 0).data[0].z.size
