"""The opening example, its background measuring, the choice of a target, and the mark of a changed model."""

import pytest

from engine.backends.choose import Availability, availability
from engine.errors import RunError
from engine.examples import DEFAULT, EXAMPLES
from engine.reasons import advise
from engine.reasons.wording import sources_of
from engine.timing import Source
from engine.views.panels.findings import findings_sheet
from engine.workbench import controls, first_times, second_model, setup
from engine.workbench.sharing import COMPARED, TWO_MODELS, shared_names
from engine.workbench.targets import choose_target, chosen_target, targets
from tests.workbench.people import Tab, opened, settled


@pytest.fixture
def profiles(monkeypatch, empty_home):
    """Measuring is on, for numpy alone, which is quick. Each profile is listed."""
    real, taken = first_times.profile, []

    def profile(graph, progress):
        taken.append(graph.name)
        return real(graph, ["numpy"], progress)

    monkeypatch.delenv(first_times.SWITCH)
    monkeypatch.setattr(first_times, "profile", profile)
    return taken


def measured_at_first(space):
    job = first_times.first_measuring(space)
    job.start()
    assert job.finished(120)
    first_times.use_first_times(space, job)
    return settled(space)


def test_the_first_start_measures_once_and_moves_only_a_plan_that_nobody_touched(profiles):
    untouched, touched, undone = (opened(DEFAULT) for _ in range(3))
    for space in (touched, undone):
        space.change("use heft", scheduler="heft")
        settled(space)
    undone.undo()
    assert Source.MEASURED in sources_of(measured_at_first(untouched).plan)
    assert first_times.first_measuring(untouched) is None
    for space in (touched, undone):
        plan = settled(space).plan
        assert measured_at_first(space).plan is plan
        assert controls.has_newer_times(space)
    assert profiles == [DEFAULT]
    assert first_times.first_measuring(opened(DEFAULT)) is None
    assert first_times.first_measuring(opened("diamond")) is None


def test_a_first_measuring_that_is_cancelled_or_fails_is_not_tried_again(profiles, monkeypatch):
    space = opened(DEFAULT)
    job = first_times.first_measuring(space)
    job.cancel()
    first_times.use_first_times(space, job)
    assert (space.error, space.cancelled_analyses, first_times.first_measuring(space)) == (None, [], None)

    def failing(*_, **__):
        raise RunError("The driver is gone.")

    monkeypatch.setattr(first_times, "profile", failing)
    space = measured_at_first(opened(DEFAULT))
    assert "times stay estimates. The driver is gone." in space.error
    assert first_times.first_measuring(space) is None


def test_without_opencl_a_fictional_chip_makes_the_point_until_a_driver_comes(monkeypatch, empty_home, opencl):
    real = setup.resolve_all
    monkeypatch.setattr(setup, "resolve_all", lambda _: real(["numpy"]))
    space = opened(DEFAULT)
    assert space.setup.backends == ("numpy", "gpu")
    assert advise(space.plan)[0].kind == "scheduler"
    assert opened("diamond").setup.backends == ("numpy",)
    monkeypatch.setattr(controls, "install_driver", lambda _: None)
    controls.install_opencl(space, lambda: None)
    assert settled(space).setup.backends == ("numpy", "opencl")


def test_a_target_is_chosen_and_recognised():
    space = opened("keypoints_int8")
    offered = {target.title: target for target in targets(space, availability())}
    assert chosen_target(space.setup, [*offered.values()]).title == "Arm Ethos-U55-128"
    for title in ("A fictional NPU", "Arm Ethos-U55-128", "LiteRT's GPU delegate", "This computer"):
        choose_target(space, offered[title])
        assert settled(space).error is None
        assert chosen_target(space.setup, [*offered.values()]).title == title
        assert {backend.name for backend in space.plan.options.backends} == {*offered[title].backends}
    assert chosen_target(space.setup.with_backends(["gpu", "dsp"]), [*offered.values()]) is None
    bare = [*targets(space, [Availability("numpy", True, "")])]
    assert bare[0].backends == ("numpy",)
    assert not [target for target in bare if "Ethos" in target.title]


def test_a_rewritten_model_knows_its_changes_and_its_original_which_a_link_keeps_private(empty_home):
    tab = Tab().upload("pose.tflite", EXAMPLES["keypoints_int8"].file())
    space, original = tab.space, tab.space.setup.model
    space.choose_backends(["ethos-u55-128", "numpy"])
    for _ in range(2):  # the substitutes, then the cut
        first = advise(settled(space).plan)[:1]
        action = findings_sheet(space.plan, first).blocks[0].buttons[0].action
        space.change(action.what, **action.changes)
    space = tab.done().reload().space
    assert space.setup.original == original
    assert [change.name for change in space.setup.changes] == ["merge-cast", "split-resize", "cut"]
    assert shared_names(space.setup, space.view, "Overview") == ["pose-rewritten.tflite"]

    second_model.compare_with_original(space)
    assert (settled(space).setup.second.model, space.setup.second.is_a) == (original, True)
    assert space.get(COMPARED, "") == TWO_MODELS
    controls.open_model(space, original)
    assert (settled(space).setup.original, space.setup.changes) == (None, ())
