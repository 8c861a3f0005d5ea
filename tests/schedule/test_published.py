"""The figures of the HEFT paper (Topcuoglu, Hariri, Wu) and the PEFT paper (Arabnejad, Barbosa)."""

import pytest

from engine.schedule import read_tasks, schedule, violations
from engine.schedule.examples import heft_paper


def slots(result):
    return " ".join(f"{slot.processor}:{slot.start:g}-{slot.end:g}" for slot in sorted(result.slots))


def order(result):
    return [step.task + 1 for step in result.steps]


def ranks(result):
    return [step.rank for step in sorted(result.steps)]


def test_heft_slot_for_slot():
    result = schedule(heft_paper(), "heft")
    assert slots(result) == "P3:0-9 P1:27-40 P3:9-28 P2:18-26 P3:28-38 P2:26-42 P3:38-49 P1:57-62 P2:56-68 P2:73-80"
    assert order(result) == [1, 3, 4, 2, 5, 6, 9, 7, 8, 10]
    assert ranks(result) == pytest.approx([108, 77, 80, 80, 69, 63.333, 42.667, 35.667, 44.333, 14.667], abs=1e-3)
    assert [(option.processor, option.finish) for option in result.steps[1].candidates] == [
        ("P1", 32),
        ("P2", 34),
        ("P3", 28),
    ]
    assert not result.optimal


def test_cpop_slot_for_slot():
    result = schedule(heft_paper(), "cpop")
    assert slots(result) == "P2:0-16 P2:16-35 P1:28-39 P3:25-42 P2:35-48 P3:42-51 P1:39-46 P3:54-68 P2:65-77 P2:79-86"
    assert order(result) == [1, 2, 3, 7, 4, 5, 9, 6, 8, 10]
    assert [step.task + 1 for step in result.steps if "critical path" in step.note] == [1, 2, 9, 10]


@pytest.mark.parametrize(("scheduler", "makespan"), [("peft", 85), ("P1", 127), ("optimal", 73)])
def test_other_makespans_of_the_heft_example(scheduler, makespan):
    result = schedule(heft_paper(), scheduler)
    assert (result.makespan, result.optimal) == (makespan, scheduler == "optimal")
    assert violations(heft_paper(), result) == []


def test_the_built_in_example_is_the_papers(shared_data):
    assert read_tasks(shared_data / "tasks" / "heft-paper.json") == heft_paper()


def test_the_peft_example(shared_data):
    problem = read_tasks(shared_data / "tasks" / "peft-paper.json")
    result = schedule(problem, "peft")
    assert slots(result) == "P1:0-22 P1:29-51 P1:51-83 P1:22-29 P3:35-70 P2:29-46 P1:83-97 P2:54-77 P3:81-89 P2:106-122"
    assert order(result) == [1, 4, 6, 2, 3, 5, 8, 7, 9, 10]
    assert ranks(result) == pytest.approx([72.67, 41, 37, 43.67, 31, 41.67, 17, 20.67, 16.33, 0], abs=0.01)
    makespans = {name: schedule(problem, name).makespan for name in ("heft", "cpop", "optimal")}
    assert makespans == {"heft": 133, "cpop": 167, "optimal": 113}
