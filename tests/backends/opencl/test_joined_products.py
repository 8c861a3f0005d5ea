"""Units with two products, against onnxruntime."""

import numpy as np
import pytest

import engine
from engine.compiler.blueprint import make_blueprint
from engine.compiler.candidates import find_candidates
from engine.plan.plan import Plan
from tests.backends.opencl.cases import LANES, Net, Results, assert_close, oracle, with_shapes


def attention(n, stack=(2, 3), queries=19, keys=45, size=8, adjust=None, clear=False, value_size=None):
    scores = n.MatMul(n.input(*stack, queries, size), n.input(*stack, size, keys))
    weights = n.Softmax(adjust(scores) if adjust else scores)
    if clear:
        weights = n.Where(n.IsNaN(weights), 0.0, weights)
    return n.MatMul(weights, n.input(*stack, keys, value_size or size))


def like_bert(n):
    mask = n.input(value=np.where(n.weights(2, 1, 1, 45) > 0, np.finfo("f").min, 0).astype("f"))
    mixed = attention(n, adjust=lambda scores: n.Add(n.Div(scores, 2.5), mask))
    return n.Reshape(n.Transpose(mixed, perm=(0, 2, 1, 3)), [2, 19, 24])


def with_odd_rows(clear):
    def case(n):
        mask = np.where(np.tri(17, 70, -1), 0, -np.inf).astype("f")  # the first row sees no key
        mask[3, 40], mask[5, 2] = np.nan, np.inf
        return attention(n, (2,), 17, 70, 3, lambda scores: n.Add(scores, n.input(value=mask)), clear, value_size=5)

    return case


def separable(n, image=(2, 19, 9, 13), filters=37, taps=(3, 3), **attributes):
    channels = image[1]
    x = n.Conv(n.input(*image), n.weights(channels, 1, *taps), n.weights(channels), group=channels, **attributes)
    return n.Conv(n.Relu(x), n.weights(filters, channels, 1, 1), n.weights(filters))


SEPARABLE = {
    "padded, with a residual": lambda n: n.Add(separable(n, pads=(1, 1, 1, 1)), n.input(2, 37, 9, 13)),
    "strided, uneven pads": lambda n: separable(n, (1, 32, 7, 8), 16, (5, 2), strides=(2, 3), pads=(2, 0, 1, 1)),
}
CASES = {
    "scaled and masked, with an epilogue": like_bert,
    "a mask of zeros": lambda n: attention(n, (1, 2), 50, 9, 16, lambda s: n.Add(np.zeros((50, 9)), s), clear=True),
    "capped, with booleans": lambda n: attention(n, adjust=lambda s: n.Where(np.tri(19, 45, 0, bool), n.Tanh(s), -9.0)),
    "rows without a softmax are NaN": with_odd_rows(clear=False),
    "rows without a softmax are cleared": with_odd_rows(clear=True),
}
KINDS = {"gpu": CASES, **dict.fromkeys(LANES, CASES | SEPARABLE)}


@pytest.fixture(scope="module")
def results(opencl):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engine.ops.separable.LEAST_BETWEEN_BYTES", 0)
        yield {kind: Results(cases, with_shapes(opencl, kind)) for kind, cases in KINDS.items()}


@pytest.mark.parametrize(("kind", "case"), [(kind, case) for kind, cases in KINDS.items() for case in cases])
def test_matches_onnxruntime(results, kind, case):
    results[kind].check(case)


@pytest.mark.parametrize("kind", KINDS)
def test_each_case_is_one_kernel_on_the_device(results, kind):
    lowered = results[kind].plan.lowered
    assert results[kind].left_to_numpy() == []
    assert len(lowered.units) == len(KINDS[kind])
    for index, unit in lowered.units.items():
        assert unit.pattern in ("attention", "separable")
        assert lowered.backends[index].source(unit).count("const int item = ") == 1


def model_of(case):
    net = Net()
    net.outputs["y"] = list(np.atleast_1d(case(net)))
    return net.model(), net.inputs


def patterns(plan):
    return [unit.pattern for unit in plan.lowered.units.values()]


def weights_as_an_output(n):
    weights = n.Softmax(n.MatMul(n.input(2, 20, 4), n.input(2, 4, 20)))
    return [weights, n.MatMul(weights, n.input(2, 20, 4))]


@pytest.mark.parametrize(
    "case",
    [
        weights_as_an_output,
        lambda n: attention(n, queries=1),
        lambda n: attention(n, keys=19, adjust=lambda scores: n.Transpose(scores, perm=(0, 1, 3, 2))),
        lambda n: n.MatMul(n.Softmax(n.MatMul(n.input(2, 20, 4), n.input(2, 4, 20)), axis=1), n.input(2, 20, 4)),
        lambda n: n.MatMul(n.Softmax(n.MatMul(n.input(2, 20, 4), n.input(1, 4, 20))), n.input(2, 20, 4)),
    ],
)
def test_what_only_looks_like_attention_stays_apart(opencl, case):
    assert "attention" not in patterns(engine.compile(engine.load(model_of(case)[0]), backends=[opencl]))


def test_only_a_backend_with_such_a_kernel_joins_products():
    assert "attention" not in patterns(engine.compile(engine.load(model_of(like_bert)[0]), backends=["numpy"]))


def test_attention_over_a_bounded_length(opencl):
    model, inputs = model_of(lambda n: attention(n, (1, 2), 70, 70, 8, lambda s: n.Add(s, n.input(1, 1, 1, 70))))
    for value in model.graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value == 70:
                dimension.dim_param = "tokens"
    plan = engine.compile(engine.load(model, bounds={"tokens": 70}), backends=["numpy", opencl], scheduler="opencl")
    assert patterns(plan) == ["attention"]
    for tokens in (70, 1, 37):
        cut = {name: x[tuple(slice(tokens if n == 70 else n) for n in x.shape)] for name, x in inputs.items()}
        assert_close(*plan.run(cut, poison=True).values(), *oracle(model, cut).values())


def test_convolutions_are_joined_only_on_a_cpu(opencl):
    graph = engine.load(model_of(lambda n: separable(n, (1, 32, 80, 80)))[0])
    assert patterns(engine.compile(graph, backends=[with_shapes(opencl, "8 lanes")])) == ["separable"]
    assert patterns(engine.compile(graph, backends=[with_shapes(opencl, "gpu")])) == ["epilogue", "single"]


def test_numpy_runs_a_joined_unit_and_a_pin_splits_it(opencl):
    model, inputs = model_of(like_bert)
    plan = engine.compile(engine.load(model), backends=["numpy", opencl], scheduler="numpy")
    assert patterns(plan) == ["attention"]
    assert_close(*plan.run(inputs).values(), *oracle(model, inputs).values())
    assert patterns(plan.replan(pins={3: "opencl"})) == ["epilogue", "single", "epilogue"]


def test_a_plan_that_was_saved_with_the_products_apart_opens_whole(opencl, tmp_path):
    graph = engine.load(model_of(like_bert)[0])
    joined = engine.compile(graph, backends=["numpy", "opencl"], pins={4: "opencl"})
    apart = Plan(make_blueprint(graph, joined.options, find_candidates(graph, joined.options, joins=False)))
    assert patterns(apart) == ["epilogue", "single", "epilogue"]
    for plan in (joined, apart):
        plan.save(tmp_path / "plan.json")
        opened = engine.open_plan(tmp_path / "plan.json", graph)
        assert opened.model.notes == ()
        assert patterns(opened) == patterns(plan)
