"""Bounded models and decoders are measured at several sizes. A kernel's made-up time follows its arrays."""

from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.analysis.decoding import first_token_time, token_time
from engine.backends import base, resolve
from engine.errors import ModelError
from engine.examples.decoder import decoder as tiny_decoder
from engine.ir import Role
from engine.measure import measuring
from engine.plan.evidence import latency_objections
from engine.shapes import infer_shapes
from engine.timing import ExecTime, Source

pytestmark = pytest.mark.usefixtures("empty_home")


@pytest.fixture
def elapsed(monkeypatch):
    """Gives a function that times an action. Units differ in what an element costs, even units of one type."""
    now, host = [0], resolve("numpy")
    compile = host.compile

    def slowed(call, kernel):
        extends = any(operand and operand.role is Role.CACHE for operand in call.unit.inputs)
        output = call.unit.inputs[1] if extends else call.unit.outputs[0]  # a cache gets only its new rows

        def launch():
            kernel.launch()
            elements = call.tensors[output.index].read().size
            now[0] += 2000 + elements * 10 * len(output.shape)

        return replace(kernel, launch=launch)

    def timed(action):
        start = now[0]
        action()
        return now[0] - start

    monkeypatch.setattr(base, "perf_counter_ns", lambda: now[0] * 1000)
    monkeypatch.setattr(measuring, "lost_share", lambda before, after, on_host: 0.0)
    monkeypatch.setattr(measuring, "FEWEST_SAMPLES", 1)
    monkeypatch.setattr(host, "compile", lambda calls, progress: list(map(slowed, calls, compile(calls, progress))))
    return timed


def attention(bound):
    net = engine.GraphBuilder()
    x = net.op("MatMul", net.input("x", (1, "seq", 8)), net.weights(8, 8))
    scores = net.op("Softmax", net.op("MatMul", x, net.op("Transpose", x, perm=(0, 2, 1))))
    return infer_shapes(net.finish(net.op("MatMul", scores, x), shapes={"seq": 4}), {}, {"seq": bound})


def test_a_bounded_model_is_predicted_between_its_measured_lengths_and_under_another_bound(elapsed):
    times = engine.profile(attention(256), ["numpy"])
    plan = engine.compile(attention(200), ["numpy"], times)
    for length in (10, 40, 150):
        real_us = elapsed(lambda n=length: plan.run({"x": np.ones((1, n, 8), np.float32)}))
        assert plan.at({"seq": length}).predicted_us == pytest.approx(real_us, rel=0.05)
    assert {time.source for time in plan.at({"seq": 64}).times.values()} == {Source.MEASURED}
    assert {time.source for time in plan.times.values()} == {Source.INTERPOLATED}
    assert not latency_objections(plan)


def test_profiling_a_decoders_graph_predicts_its_tokens_and_its_prompts(elapsed):
    graph = tiny_decoder(layers=1)
    engine.profile(graph, ["numpy"], context=400)
    decoder = engine.decoder(graph, 400, backends=["numpy"])
    for length in (50, 300):
        decoder.reset()
        prompt_us, token_us = (elapsed(lambda n=n: decoder.feed([1] * n)) for n in (length, 1))
        assert first_token_time(decoder, length).us == pytest.approx(prompt_us, rel=0.1)
        assert token_time(decoder, length + 1).us == pytest.approx(token_us, rel=0.02)
        assert token_time(decoder, length + 1).source is Source.INTERPOLATED
    assert {time.source for time in engine.compile(graph, ["numpy"]).times.values()} == {Source.MEASURED}


def test_a_decoder_is_timed_in_its_own_plans_and_no_size_plans_again(elapsed, monkeypatch):
    monkeypatch.setattr("engine.runtime.session.make_blueprint", lambda *_: pytest.fail("a run planned again"))
    times = engine.profile(engine.decoder(tiny_decoder(layers=1), 64, backends=["numpy"]))
    assert len({record.signature for record in times if " in place " in record.signature}) > 1


def test_a_context_for_a_model_that_is_no_decoder_is_refused():
    with pytest.raises(ModelError, match="not a decoder"):
        engine.profile(engine.example("diamond"), ["numpy"], context=64)


@pytest.mark.parametrize("backend", ["numpy", "gpu"])
def test_a_view_costs_nothing_unless_views_are_off(backend):
    net = engine.GraphBuilder()
    rows = net.op("Reshape", net.op("Softmax", net.input("x", (64, 64))), [16, 256])
    graph = net.finish(net.op("Softmax", net.op("Transpose", net.op("Softmax", rows))))
    plan = engine.compile(graph, [backend], ExecTime(), scheduler=backend, policy="debug")
    free = {index for index, time in plan.times.items() if not time.us}
    assert free == plan.memory.elided == {1}
    assert all(time.us for time in plan.replan(views=False).times.values())
