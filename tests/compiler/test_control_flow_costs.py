"""If, Loop, Scan and While cost what their bodies cost."""

import numpy as np
import pytest

import engine
from engine.backends.body_arena import body_arena
from engine.ir import Builder, Role
from engine.ops.control_flow import trip_count
from engine.reasons import assumptions, outside_arenas
from engine.timing import Source
from engine.timing.keys import timing_key
from tests.onnx_models import floats, model

SQUARE = "float[64,64]"
NBYTES = 64 * 64 * 4
HEAVY = "a = MatMul({0}, {0}) b = Tanh(a) c = MatMul(b, a) {1} = Transpose(c)"


def planned(text, **constants):
    return engine.compile(engine.load(model(text, **constants)), ["numpy"], engine.ExecTime(), policy="debug")


def flat():
    return planned(f"({SQUARE} x) => (y) {{ {HEAVY.format('x', 'y')} }}")


def test_an_if_costs_its_costlier_branch_in_time_and_in_memory():
    branches = f"then_branch = t() => (u) {{ u = Neg(x) }}, else_branch = e() => (v) {{ {HEAVY.format('x', 'v')} }}"
    plan, inputs = planned(f"(bool k, {SQUARE} x) => (y) {{ y = If <{branches}> (k) }}"), {"x": floats(64, 64)}
    assert plan.predicted_us == pytest.approx(flat().predicted_us + plan.lowered.default.rates.launch_us)
    assert plan.arena_bytes == 64 + 2 * NBYTES + 3 * NBYTES
    assert assumptions(plan) == ["@0 If is priced by its else_branch, the costlier one."]
    np.testing.assert_array_equal(plan.run(inputs | {"k": np.array(False)}, poison=True)["y"], flat().run(inputs)["y"])


@pytest.mark.parametrize(
    ("count", "turns", "words"), [("n", 7, "7 turns, its limit"), ("m", 1, "1 turn, because only a run can tell")]
)
def test_a_loop_costs_its_turns(count, turns, words):
    body = f"body = b(int64 i, bool go, {SQUARE} s) => (go, {SQUARE} t) {{ {HEAVY.format('s', 't')} }}"
    plan = planned(f'(int64 m, {SQUARE} x) => (y) {{ y = Loop <{body}> ({count}, "", x) }}', n=np.array(7))
    assert plan.predicted_us == pytest.approx(turns * flat().predicted_us + plan.lowered.default.rates.launch_us)
    assert words in assumptions(plan)[0]
    expected = inputs = floats(64, 64) / 8
    for _ in range(7):
        expected = flat().run({"x": expected})["y"]
    np.testing.assert_array_equal(plan.run({"x": inputs, "m": np.array(7)}, poison=True)["y"], expected)


def test_a_scan_takes_one_turn_for_each_slice():
    body = "num_scan_inputs = 1, body = b(float[4] row) => (float[4] r) { r = Neg(row) }"
    plan = planned(f"(float[9,4] x) => (y) {{ y = Scan <{body}> (x) }}")
    assert assumptions(plan) == ["@0 Scan is priced at 9 turns."]


def test_a_counted_while_loop_has_its_count():
    def graph(type, step, keeps_limit):
        net = Builder()
        counter, limit, result = (net.add_operand(name, (), "int32") for name in ("i", "n", "r"))
        other = net.add_operand("step", (), "int32", role=Role.CONSTANT, data=np.int32(step)) if step else limit
        net.add_operation(type, [counter, other], [result])
        return net.finish([counter, limit], [result, limit][: 1 + keeps_limit])

    net = Builder()
    inputs = [net.add_operand("c", (), "int32", role=Role.CONSTANT, data=np.int32(value)) for value in (1, 10)]
    outputs = [net.add_operand(name, (), "int32") for name in "ab"]
    net.add_operation("tflite.While", inputs, outputs, {"cond": graph("Less", 0, False), "body": graph("Add", 2, True)})
    assert trip_count(net.finish([], outputs).node(0)) == 5


def test_a_body_s_tensors_share_bytes_once_they_are_dead():
    assert body_arena(flat().model).nbytes == 3 * NBYTES


def test_tensors_outside_the_arenas_are_mentioned():
    assert outside_arenas(flat()) == ""
    plan = planned("(float[8] x) => (y) { n = NonZero(x) y = Neg(n) }")
    assert plan.to_dict()["outside_arenas"] == "2 tensors of unknown size"
    assert assumptions(plan) == ["Tensors of unknown size count as empty in the times of 2 operations."]


def test_a_body_really_computes_in_its_part_of_the_arena():
    inner = "then_branch = t() => (u) { w = Neg(p) u = Abs(w) }, else_branch = e() => (v) { v = Identity(p) }"
    steps = f"p = Neg(s) q = If <{inner}> (go) t = Add(p, q)"
    body = f"body = b(int64 i, bool go, {SQUARE} s) => (go, {SQUARE} t) {{ {steps} }}"
    plan = planned(f'({SQUARE} x) => (y) {{ y = Loop <{body}> (n, "", x) }}', n=np.array(1))
    assert not plan.run({"x": np.full((64, 64), 3, np.float32)}, poison=True)["y"].any()
    executable, (held,) = plan.prepare(), plan.lowered.body_arenas.values()
    assert {3, -3} <= set(executable._tensors[held].read().view(np.float32).tolist())


def test_one_loop_s_measured_time_does_not_price_another_of_the_same_size():
    def scan(steps):
        body = f"num_scan_inputs = 1, body = b(float[4] row) => (float[4] r) {{ {steps} }}"
        return planned(f"(float[9,4] x) => (y) {{ y = Scan <{body}> (x) }}")

    short, long = scan("r = Neg(row)"), scan("a = Neg(row) r = Abs(a)")
    times = engine.ExecTime([timing_key(short.lowered.units[0]).record("numpy", [5.0], Source.MEASURED)])
    assert [plan.replan(times=times).times[0].source for plan in (short, long)] == [Source.MEASURED, Source.ESTIMATED]
