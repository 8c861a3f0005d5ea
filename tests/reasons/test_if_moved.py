import pytest

import engine
from engine.compiler.options import EXECUTORS
from engine.reasons import explain
from tests.plans import Chip, random_graph


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(("seed", "scheduler"), [(0, "best"), (1, "best"), (2, "heft"), (3, "chip")])
def test_if_moved_is_what_the_pin_does(seed, scheduler, executor):
    backends = ["numpy", Chip(lacks=["MaxPool"])]
    plan = engine.compile(random_graph(seed, 7), backends, engine.ExecTime(), scheduler, executor)
    moves = [(i, option) for i in plan.lowered.units for option in explain(plan, i).options if option.changes]
    assert len(moves) > len(plan.lowered.units)
    for index, option in moves:
        if not option.chosen:
            pinned = plan.replan(pins={index: option.backend})
            assert option.change_us == pytest.approx(pinned.predicted_us - plan.predicted_us, abs=1e-9)


def test_a_move_that_would_not_fit_is_refused_with_the_bytes():
    plan = engine.compile(engine.example("diamond"), ["numpy", Chip()], budgets={"chip": 64})
    host, chip = explain(plan, 0).options
    assert (host.chosen, chip.changes) == (True, None)
    assert chip.refusal.endswith("bytes, and chip has 64")
