import numpy as np
import pytest

import engine
from engine.backends import resolve
from engine.frontend.builder import GraphBuilder
from engine.plan.saving import plan_text
from engine.reasons.caveats import assumptions

MIB = 1 << 20
ROOMY = resolve("gpu").replace(name="chip", memory_bytes=None, link_gbps=1, link_us=10, gflops=1e6, memory_gbps=1e6)


def products(count):
    """Each has 4 MiB of weights."""
    builder = GraphBuilder()
    x = builder.input("x", (1, 1024))
    for number in range(count):
        x = builder.op("MatMul", x, np.full((1024, 1024), number, np.float32))
    return builder.finish(x)


@pytest.mark.parametrize(("count", "memory_bytes"), [(1, 16384), (3, 9 * MIB)])
def test_weights_that_do_not_fit_beside_the_arena_cross_the_link(count, memory_bytes):
    graph = products(count)
    roomy, small = (engine.compile(graph, [chip]) for chip in (ROOMY, ROOMY.replace(memory_bytes=memory_bytes)))
    over = count * 4 * MIB + small.arena_sizes["chip"] - memory_bytes
    assert small.predicted_us - roomy.predicted_us == pytest.approx(over / 1000 + count * 10)
    assert "cross its link in every run" in " ".join(assumptions(small))
    assert small.replan(executor="dataflow").predicted_us == small.predicted_us


def test_weights_that_just_fit_are_free():
    roomy = engine.compile(products(2), [ROOMY])
    exact = roomy.replan(backends=[ROOMY.replace(memory_bytes=8 * MIB + roomy.arena_sizes["chip"])])
    assert (exact.predicted_us, assumptions(exact)) == (roomy.predicted_us, [])


def test_the_scheduler_avoids_a_chip_that_streaming_makes_slower():
    def used(chip):
        plan = engine.compile(products(1), ["numpy", chip], engine.ExecTime())
        return {plan.lowered.backends[index].name for index in plan.lowered.units}

    assert (used(ROOMY), used(ROOMY.replace(memory_bytes=16384))) == ({"chip"}, {"numpy"})


def test_a_saved_plan_opens_with_its_weights_streamed():
    graph = products(2)
    plan = engine.compile(graph, [ROOMY.replace(memory_bytes=5 * MIB)])
    assert engine.open_plan(plan_text(plan).encode(), graph).to_dict() == plan.to_dict()
