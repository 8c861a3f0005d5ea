"""One plan for every size up to a bound gives what the plan for each exact shape gives."""

import random
import weakref
from itertools import product

import numpy as np
import pytest

import engine
from engine.backends.opencl.codegen.target import Target
from engine.common.collector import collector_paused
from engine.errors import GraphError, InputError, OptionError
from engine.ir import Symbol
from engine.ir.extent import extent_at, greatest, highest, least, lowest
from engine.runtime import changing, session
from tests.onnx_models import assert_close, floats, model, oracle
from tests.plans import Chip, randomly_placed

WIDTH = 20
END = 2**63 - 1


def _dimension(net, x, axis):
    return net.op("Gather", net.op("Shape", x), [axis])


def _attend(net, x):
    scores = net.op("MatMul", x, net.op("Transpose", x, perm=(0, 2, 1)))
    steps = net.op("Range", np.int64(0), net.op("Squeeze", _dimension(net, x, 1), [0]), np.int64(1))
    seen = net.op("LessOrEqual", steps, net.op("Unsqueeze", steps, [1]))
    return net.op("MatMul", net.op("Softmax", net.op("Where", seen, net.op("Mul", scores, 0.1), -1e9)), x)


def _as_rows(net, x):
    rows = net.op("Tanh", net.op("Gemm", net.op("Reshape", x, [-1, WIDTH]), net.weights(WIDTH, WIDTH)))
    return net.op("Reshape", rows, net.op("Shape", x))


def _heads(net, x):
    heads = net.op("Transpose", net.op("Reshape", x, [0, 0, 4, 5]), perm=(0, 2, 1, 3))
    stacked = net.op("Softmax", net.op("Reshape", heads, [0, 4, -1]))
    return net.op("Reshape", stacked, [0, -1, WIDTH])


def _by_length(net, x):
    ones = net.op("ConstantOfShape", net.op("Shape", x), value=np.ones(1, np.float32))
    return net.op("Add", x, net.op("Div", ones, net.op("Cast", _dimension(net, x, 1), to=1)))


def _convolve(net, x):
    image = net.op("Transpose", x, perm=(0, 2, 1))
    return net.op(
        "Transpose", net.op("Conv", image, net.weights(WIDTH, WIDTH, 3), pads=(1, 1), strides=(2,)), perm=(0, 2, 1)
    )


# Each takes and gives [batch, some length, WIDTH].
BLOCKS = (
    _attend,
    _as_rows,
    _heads,
    _by_length,
    _convolve,
    lambda net, x: net.op("Relu", net.dense(x, WIDTH)),
    lambda net, x: net.op("LayerNormalization", x, net.weights(WIDTH)),
    lambda net, x: net.op("Sub", x, net.op("ReduceMean", x, [1])),
    lambda net, x: net.op("Concat", net.op("Neg", x), net.op("Slice", x, [1], [END], [1]), axis=1),
    lambda net, x: net.op("Concat", *net.op_with_outputs("Split", [x, [8, 12]], ["", ""], axis=2)[::-1], axis=2),
    lambda net, x: net.op("Slice", x, [-1], [-END], [1], [-2]),
    lambda net, x: net.op("Slice", x, [-5], [END], [1]),
    lambda net, x: net.op("Add", x, net.op("Slice", net.weights(1, 400, WIDTH), [0], _dimension(net, x, 1), [1])),
    lambda net, x: net.op("Mul", x, net.op("Gather", x, [-1], axis=1)),
    lambda net, x: net.op("Pad", x, [0, 1, 0, 0, 2, 0]),
    lambda net, x: net.op("Transpose", net.op("Exp", net.op("Transpose", net.op("Tanh", x))), perm=(2, 1, 0)),
)


def random_model(seed):
    """Every few seeds use each block once."""
    blocks = random.Random(seed // 4).sample(BLOCKS, len(BLOCKS))[seed % 4 :: 4]
    net = engine.GraphBuilder(seed=seed)
    x = net.input("x", ("batch", "seq", WIDTH))
    for block in blocks:
        x = net.op("Reshape", block(net, x), [0, 0, WIDTH])  # which tells the builder the width again
    return net.finish(x)


def assert_equal_at_every_length(seed, backends, bound):
    exact = random_model(seed)
    graph = engine.shapes.infer_shapes(exact, {}, {"batch": 3, "seq": bound})
    assert not any(operand.dynamic for operand in graph.operands.values())
    plan = engine.compile(graph, backends, executor=("linear", "dataflow", "parallel")[seed % 3])
    plan = randomly_placed(plan, seed) if len(backends) > 1 else plan
    reference = engine.compile(exact, ["numpy"])
    for length in random.Random(seed).sample(range(1, bound + 1), bound):
        inputs = {"x": floats(1 + length % 3, length, WIDTH)}
        assert_close(plan.run(inputs, poison=length % 2 == 0), reference.fitting(inputs).run(inputs))
        assert plan.session.running(inputs) is plan.session


@pytest.mark.parametrize("seed", range(8))
def test_a_bounded_plan_equals_the_exact_one_at_every_length(seed):
    assert_equal_at_every_length(seed, ["numpy", Chip("chip")] if seed % 2 else ["numpy"], 7)


@pytest.mark.parametrize("seed", range(4))
def test_also_on_opencl_with_kernels_for_a_cpu_and_for_a_gpu(seed, opencl):
    backend = type(opencl)(opencl.device, Target.for_gpu(2)) if seed == 3 else opencl
    assert_equal_at_every_length(seed, [backend], 21)


@pytest.mark.parametrize("seed", range(40))
def test_a_formula_has_the_value_and_the_range_of_its_arithmetic(seed):
    new = Symbol("new", 0, 1, 5, 1).extent
    symbols = {"new": new, "past": Symbol("past", 1, 0, 12 - new, 0).extent}

    def computed(values):
        choose, terms = random.Random(seed), [*values.values(), 3]
        for _ in range(5):
            a, b, n = choose.choice(terms), choose.choice(terms), choose.randint(2, 4)
            results = a + b, a - b, a * b, least(a, b), greatest(a, b), greatest(a, 0) // n, greatest(a, 0) % n
            terms.append(choose.choice(results))
        return terms

    formulas = computed(symbols)
    for sizes in ({"new": n, "past": p} for n, p in product(range(1, 6), range(12)) if n + p <= 12):
        for formula, value in zip(formulas, computed(sizes), strict=True):
            assert lowest(formula) <= extent_at(formula, sizes) == value <= highest(formula)
    assert highest(symbols["past"] + new) == 12


GROWING = """(float[1, 2, past, 8] past_k, float[1, 2, 1, 8] x) => (float[1, 2, 1, 8] y, float[1, 2, ?, 8] present) {
    present = Concat<axis=2>(past_k, x)  keys = Transpose<perm=[0,1,3,2]>(present)
    scores = MatMul(x, keys)  shares = Softmax(scores)  y = MatMul(shares, present)
}"""


def growing(past):
    return {"past_k": floats(1, 2, past, 8), "x": floats(1, 2, 1, 8)}


@pytest.fixture
def planned(monkeypatch):
    """The graphs that runs have planned."""
    graphs, make = [], session.make_blueprint
    for module in (session, changing):
        monkeypatch.setattr(module, "make_blueprint", lambda graph, *rest: graphs.append(graph) or make(graph, *rest))
    return graphs


def test_a_dimension_that_changes_gets_a_bound_which_doubles(planned):
    plan, expected = engine.compile(engine.load(model(GROWING)), ["numpy"]), oracle(model(GROWING))
    for past in (7, 7, 7, 8, 0, 300, 512, 513, 600, 1024, 3):
        assert_close(plan.run(growing(past)), expected(growing(past)))
    assert [[symbol.bound for symbol in graph.symbols] for graph in planned] == [[], [512], [1024]]
    assert not plan.session._reshaped


@pytest.mark.parametrize("backend", ["numpy", "opencl"])
def test_an_outgrown_plan_frees_its_arenas_at_once(backend, request):
    plan = engine.compile(
        engine.load(model(GROWING)), [request.getfixturevalue(backend) if backend == "opencl" else backend]
    )
    with collector_paused():
        plan.run(growing(7))
        blocks = [weakref.ref(block) for block in plan.session.running(growing(7)).prepare()._blocks.values()]
        plan.run(growing(8))
        assert [block() for block in blocks] == [None] * len(blocks)


def test_a_model_that_gains_nothing_from_a_bound_keeps_few_exact_plans(planned, monkeypatch):
    text = (
        "(float[n] x) => (float[?] y) { s = Shape(x) f = Cast<to=1>(s) h = Sqrt(f) e = Cast<to=7>(h) y = Tile(x, e) }"
    )
    monkeypatch.setattr(session, "RESHAPED_BYTES", 1000)
    plan = engine.compile(engine.load(model(text)), ["numpy"])
    for size in range(100, 105):
        assert plan.run({"x": floats(size)})["y"].shape == (10 * size,)
    assert not any(graph.symbols for graph in planned)
    assert len(plan.session._reshaped) == 1


def test_memory_is_planned_at_the_bound_and_times_at_the_chosen_length(tmp_path):
    def plan_of(shapes, bounds=None):
        return engine.compile(
            engine.load(model(GROWING), shapes, bounds=bounds), ["numpy"], engine.ExecTime(), policy="debug"
        )

    plan = plan_of({"past": 10}, {"past": 5000})
    assert plan.arena_bytes == plan_of({"past": 5000}).arena_bytes
    assert plan.predicted_us == pytest.approx(plan_of({"past": 10}).predicted_us)
    assert plan.at({"past": 4000}).predicted_us == pytest.approx(plan_of({"past": 4000}).predicted_us)
    assert engine.random_inputs(plan.model)["past_k"].shape == (1, 2, 10, 8)

    plan.save(tmp_path / "plan.json")
    opened = engine.open_plan(tmp_path / "plan.json", engine.load(model(GROWING)))
    assert opened.to_dict() == plan.to_dict()
    assert opened.session.running(growing(77)) is opened.session
    with pytest.raises(InputError, match="past = 5001, which is above its bound of 5000"):
        opened.run(growing(5001))


def test_shape_arithmetic_is_left_out_of_the_plan():
    text = """(float[b, ?, 6] x) => (float[?, ?] y) {
        s = Shape(x)  lead = Slice(s, zero, two)  rows = ReduceProd(lead)  twice = Mul(rows, two)
        shape = Concat<axis=0>(twice, three)  flat = Reshape(x, shape)  y = Relu(flat)
    }"""
    proto = model(text, zero=[0], two=[2], three=[3])
    plan = engine.compile(engine.load(proto, bounds={"b": 4, "x[1]": 9}), ["numpy"])
    assert [unit.label for unit in plan.lowered.units.values()] == ["Reshape", "Relu"]
    assert plan.graph.operands[plan.graph.outputs[0]].type_text == "float32[≤72,3]"
    assert_close(plan.run({"x": floats(3, 5, 6)}, poison=True), oracle(proto)({"x": floats(3, 5, 6)}))


@pytest.mark.parametrize(
    ("shapes", "bounds", "message"),
    [
        ({}, {"seq": 4}, "no such free dimension. Choose from past"),
        ({}, {"past": 0}, "must be a whole number from 1"),
        ({}, {"past": 2.5}, "must be a whole number from 1"),
        ({}, [4], "Give the bounds as a dict"),
        ({"past": 9}, {"past": 4}, "has the size 9, which its bound of 4 does not allow"),
    ],
)
def test_bad_bounds(shapes, bounds, message):
    with pytest.raises(OptionError, match=message):
        engine.load(model(GROWING), shapes, bounds=bounds)


def test_a_bound_that_the_model_cannot_take_is_refused():
    text = "(float[n] x) => (float[?] y) { s = Shape(x)  part = Slice(table, zero, s)  y = Add(x, part) }"
    with pytest.raises(GraphError, match=r"Add.* cannot take float32\[20\], float32\[16\]"):
        engine.load(model(text, table=floats(16), zero=[0]), {"n": 4}, bounds={"n": 20})


@pytest.mark.parametrize("in_place", [True, False])
def test_a_static_cache_is_updated_in_place_on_opencl(in_place, opencl):
    extra = "" if in_place else ", float[2, 3, 9, 20] old"
    text = f"""(float[2, 3, 9, 20] past, float[2, 3, 2, 20] x, int64[2] at) => (float[2, 3, 9, 20] present{extra}) {{
        present = TensorScatter(past, x, at)  old = Add(past, present)
    }}"""
    plan = engine.compile(engine.load(model(text, 24)), [opencl])
    inputs = {"past": floats(2, 3, 9, 20), "x": floats(2, 3, 2, 20), "at": np.array([7, 0])}
    assert_close(plan.run(inputs, poison=True), oracle(model(text, 24))(inputs))
    assert plan.lowered.backends[0] is opencl
    assert any(view.operation == 0 for view in plan.memory.views.values()) == in_place
    with pytest.raises(engine.errors.RunError, match="writes outside a cache of 9 rows"):
        plan.run(inputs | {"at": np.array([8, 0])})


def test_a_bounded_batch_of_images_stays_on_opencl(opencl):
    net = engine.GraphBuilder()
    stem = net.op("Relu", net.conv(net.input("x", ("batch", 16, 12, 12)), 16))
    statistics = [net.op("Exp", net.input(name, (16,))) for name in "ab"]  # these are the same for every image
    stem = net.op("BatchNormalization", stem, *statistics, *statistics)
    pooled = net.op("MaxPool", net.op("Add", net.conv(stem, 16, group=16), stem), kernel_shape=(2, 2), strides=(2, 2))
    joined = net.op("Concat", net.conv(pooled, 8, kernel=1), net.op("Sigmoid", net.conv(pooled, 4)), axis=1)
    exact = net.finish(net.op("Gemm", net.op("Flatten", net.op("GlobalAveragePool", joined)), net.weights(12, 5)))
    plan = engine.compile(engine.shapes.infer_shapes(exact, {}, {"batch": 5}), [opencl])
    assert {plan.lowered.backends[index] for index in plan.lowered.units} == {opencl}
    for batch in (3, 1, 5):
        inputs = {"x": floats(batch, 16, 12, 12), "a": floats(16), "b": floats(16, seed=1)}
        assert_close(plan.run(inputs, poison=True), engine.compile(exact, ["numpy"]).run(inputs))


def test_what_runs_outside_a_plan_takes_the_planned_sizes():
    graph = engine.load(model(GROWING), {"past": 3}, bounds={"past": 50})
    (partition,) = engine.compile(graph, ["numpy"]).partitions
    assert partition.infer_shape() == ((1, 2, 4, 8), (1, 2, 1, 8))
    given = growing(3)
    _, y = partition.compile()(*(given[port.name] for port in partition.fed_ports))
    np.testing.assert_allclose(y, oracle(model(GROWING))(given)["y"], atol=1e-6)
    assert engine.diff(graph, graph).samples == 1
