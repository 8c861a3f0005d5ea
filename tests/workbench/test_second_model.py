"""The second model of a comparison."""

from engine.diffing.result import Status
from engine.examples import EXAMPLES
from engine.reasons import advise
from engine.workbench import ethos_u
from engine.workbench.second_model import compare_with_original, comparison
from tests.workbench.people import Tab


def test_a_changed_model_is_compared_with_its_original():
    tab = Tab().upload("pose.tflite", EXAMPLES["keypoints_int8"].file())
    ethos_u.choose_chip(tab.space, "ethos-u55-128")
    assert tab.done().space.setup.original is None
    rewrite = next(advice for advice in advise(tab.space.plan) if "model" in advice.changes)
    tab.space.change("rewrite", **rewrite.changes)
    compare_with_original(tab.done().space)
    job = comparison(tab.done().space)
    job.start()
    assert job.finished(120)
    assert [plan.model.name for plan in job.result.plans] == ["pose", "pose-rewritten"]
    assert job.result.with_status(Status.ADDED)
