"""What TensorFlow's converter writes for ordinary Keras models and tf.functions, rebuilt in small."""

from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.errors import ModelError, OptionError, RunError, UnimplementedError
from engine.export.micro import export_micro
from engine.formats.tflite.records import Model, Operator, Signature, Subgraph
from engine.formats.tflite.serialize import serialize
from engine.ir import Quantization
from tests.formats.tflite.cases import lstm_weights
from tests.tflite_models import assert_agrees, constant, file_of, invoke, litert, single, tensor

F = np.float32
HANDLE, NAMED = tensor((), object), {"container": "", "shared_name": "v"}
PLAIN = {"fused_activation_function": 0}


def on_numpy(data, **options):
    return engine.compile(engine.load(data, **options), ["numpy"])


def run(plan, inputs, **options):
    names = [plan.model.operands[index].name for index in plan.model.inputs]
    return list(plan.run(dict(zip(names, inputs, strict=True)), **options).values())


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(F)


def assert_follows_litert(data, inputs, runs=1):
    plan, peer = on_numpy(data), litert(data)
    expected = [invoke(peer, inputs) for _ in range(runs)]
    for poison in (False, True):
        for outputs in expected:
            for ours, theirs in zip(run(plan, inputs, poison=poison), outputs, strict=True):
                assert_agrees(ours, theirs)
        plan.reset()


def scaled(shape, dtype, scale, zero_point=0):
    return tensor(shape, dtype, Quantization((float(F(scale)),), (zero_point,)))


@pytest.mark.parametrize("seed", range(4))
def test_a_16_bit_product_is_exact_for_any_scales(seed):
    random = np.random.default_rng(seed)
    a, b, y = (scaled((50_000,), np.int16, scale) for scale in random.uniform(0.5, 2, 3) / 32767)
    inputs = random.integers(-32767, 32767, (2, 50_000), np.int16)
    assert_follows_litert(file_of(single("MUL", [a, b], [y], **PLAIN)), inputs)


@pytest.mark.parametrize("reach", [0.3, 2, 7, 90])
@pytest.mark.parametrize("type", ["HARD_SWISH", "LEAKY_RELU"])
def test_a_rectifier_is_exact_for_every_byte_in_narrow_and_wide_ranges(type, reach):
    x, y = scaled((256,), np.int8, reach / 120, 7), scaled((256,), np.int8, reach / 230, -103)
    graph = single(type, [x], [y], **({"alpha": 0.1} if type == "LEAKY_RELU" else {}))
    assert_follows_litert(file_of(graph), [np.arange(-128, 128, dtype=np.int8)])


def test_a_16_bit_exponential_saturates_upwards():
    graph = single("EXP", [scaled((3,), np.int16, 0.002)], [scaled((3,), np.int16, 0.25)])
    assert_follows_litert(file_of(graph), [np.int16([-30_000, 20_000, 32_000])])


def test_one_hot_copies_its_values_whatever_their_scales():
    on, off = (constant(value, np.int8, Quantization((scale,), (0,))) for value, scale in ((127, 0.01), (0, 1e-9)))
    inputs = [tensor((3,), np.int32), constant(4), on, off]
    graph = single("ONE_HOT", inputs, [scaled((3, 4), np.int8, 1 / 255, -128)], axis=-1)
    assert_follows_litert(file_of(graph), [np.int32([2, 0, 3])])


def test_hybrid_filters_whose_scales_are_all_equal_count_as_having_one():
    filters = constant(np.eye(4).reshape(4, 1, 1, 4), np.int8, Quantization((0.5,) * 4, (0,) * 4))
    inputs = [tensor((1, 3, 3, 4)), filters, constant(np.zeros(4), F)]
    graph = single("CONV_2D", inputs, [tensor()], stride_w=1, stride_h=1)
    assert_follows_litert(file_of(graph), [noise(1, 3, 3, 4) + 0.5])


def lstm():
    """The graph, and the tensors of its two states."""
    state = tensor((2, 5), variable=True)
    inputs = [tensor((2, 3, 4)), *lstm_weights(F), state, state, *[None] * 4]
    graph = single("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [tensor((2, 3, 5))], fused_activation_function=4)
    return graph, graph.operators[0].inputs[18:20]


def test_a_float16_lstm_gets_its_first_state_once():
    graph, states = lstm()
    for state in states:
        first = graph.add(constant(noise(2, 5, seed=state), np.float16))
        graph.operators.insert(0, Operator("DEQUANTIZE", (first,), (state,)))
    assert_follows_litert(file_of(graph), [noise(2, 3, 4)], runs=3)


@pytest.mark.parametrize("policy", ["fusion", "debug"])
def test_a_given_first_state_stays_as_it_is_for_its_other_readers(policy):
    graph, states = lstm()
    graph.inputs += states
    inputs = [noise(2, 3, 4), noise(2, 5, seed=1), noise(2, 5, seed=2)]
    (expected,) = invoke(litert(file_of(graph)), inputs)
    graph.outputs += (graph.add(tensor((2, 5))),)
    graph.operators.append(Operator("MUL", states, graph.outputs[1:], PLAIN))
    plan = engine.compile(engine.load(file_of(graph)), ["numpy"], policy=policy)
    for _ in range(2):
        sequence, product = run(plan, inputs)
        assert_agrees(sequence, expected)
        assert_agrees(product, inputs[1] * inputs[2])


def with_variable(first, tensors, operators, inputs, outputs, *bodies):
    """A file whose tensor 0 is the handle of a variable. `bodies` are the subgraphs from 2 on."""
    start = [Operator("CALL_ONCE", (), (), {"init_subgraph_index": 1}), Operator("VAR_HANDLE", (), (0,), NAMED)]
    main = Subgraph("main", [HANDLE, *tensors], [*start, *operators], inputs, outputs)
    setting = [Operator("VAR_HANDLE", (), (0,), NAMED), Operator("ASSIGN_VARIABLE", (0, 1), ())]
    return file_of(main, Subgraph("initialiser", [HANDLE, constant(first, F)], setting), *bodies)


def updating(type):
    """A branch from (handle, x) that combines the variable with x, and gives its former value."""
    x = tensor((4,))
    operators = [
        Operator("READ_VARIABLE", (0,), (2,)),
        Operator(type, (2, 1), (3,), PLAIN),
        Operator("ASSIGN_VARIABLE", (0, 3), ()),
    ]
    return Subgraph(type, [HANDLE, x, x, x], operators, (0, 1), (2,))


def test_a_variable_is_updated_inside_loops_and_branches():
    x, count, flag = tensor((4,)), tensor((), np.int32), tensor((), bool)
    test = [Operator("LESS", (1, 3), (4,))]
    condition = Subgraph("condition", [HANDLE, count, x, constant(3), flag], test, (0, 1, 2), (4,))
    turn = [
        Operator("EQUAL", (1, 3), (4,)),
        # Nothing reads this one's result, so only its effect keeps it.
        Operator("IF", (4, 0, 2), (5,), {"then_subgraph_index": 4, "else_subgraph_index": 5}),
        Operator("ADD", (1, 3), (6,), PLAIN),
    ]
    body = Subgraph("body", [HANDLE, count, x, constant(1), flag, x, count], turn, (0, 1, 2), (0, 6, 2))
    operators = [
        Operator("READ_VARIABLE", (0,), (6,)),
        Operator("WHILE", (0, 2, 1), (3, 4, 5), {"cond_subgraph_index": 2, "body_subgraph_index": 3}),
        Operator("READ_VARIABLE", (3,), (7,)),  # through the handle that the loop gives back
    ]
    tensors = [x, constant(0), HANDLE, count, x, x, x]
    bodies = condition, body, updating("MUL"), updating("ADD")
    plan = on_numpy(with_variable([1, 2, 3, 4], tensors, operators, (1,), (6, 7), *bodies))
    given, value = noise(4), F([1, 2, 3, 4])
    for _ in range(3):
        before, after = run(plan, [given])
        assert_agrees(before, value)
        value = (value + given) * given + given
        assert_agrees(after, value)
    plan.reset()
    assert run(plan, [given])[0].tolist() == [1, 2, 3, 4]


def test_a_stream_keeps_its_state_through_pieces_of_any_length():
    operators = [
        Operator("READ_VARIABLE", (0,), (2,)),
        Operator("SUM", (1, 3), (4,), {"keep_dims": False}),
        Operator("ADD", (2, 4), (5,), PLAIN),
        Operator("ASSIGN_VARIABLE", (0, 5), ()),
    ]
    tensors = [tensor((1,), signature=(-1,)), tensor(), constant([0]), tensor(), tensor()]
    plan = on_numpy(with_variable(10, tensors, operators, (1,), (5,)))
    assert [run(plan, [np.ones(length, F)])[0] for length in (2, 1, 3, 2)] == [12, 13, 16, 18]
    plan.reset()
    assert run(plan, [np.ones(3, F)]) == [13]


def test_a_variable_that_grows_is_planned_and_named_when_run():
    operators = [
        Operator("READ_VARIABLE", (0,), (2,)),
        Operator("CONCATENATION", (2, 1), (3,), {"axis": 0}),
        Operator("ASSIGN_VARIABLE", (0, 3), ()),
    ]
    plan = on_numpy(with_variable([0], [tensor((1,)), tensor((1,)), tensor((2,))], operators, (1,), (3,)))
    with pytest.raises(UnimplementedError, match="AssignVariable"):
        run(plan, [noise(1)])


def test_a_value_of_another_shape_is_not_spread_over_a_variable():
    operators = [Operator("RESHAPE", (1, 2), (3,)), Operator("ASSIGN_VARIABLE", (0, 3), ())]
    tensors = [tensor((1,)), tensor((1,), np.int32), tensor((1,), signature=(-1,))]
    plan = on_numpy(with_variable([0, 0], tensors, operators, (1, 2), (3,)))
    with pytest.raises(RunError, match="cannot change its shape"):
        run(plan, [noise(1), np.int32([1])])


def two_signatures(second=1):
    x = tensor((3,))
    split = Subgraph("split", [x, replace(x, name="call:1"), replace(x, name="call:0")], [], (0,), (1, 2))
    split.operators = [Operator("ABS", (0,), (1,)), Operator("SIGN", (0,), (2,))]
    signatures = Signature("negate", 0), Signature("split", second, {"sign": 2, "size": 1})
    return serialize(Model([single("NEG", [x], [x]), split], signatures=signatures))


def test_each_signature_can_be_opened():
    data, x = two_signatures(), noise(3)
    first, second = on_numpy(data), on_numpy(data, signature="split")
    assert np.array_equal(*run(first, [x]), -x)
    assert np.array_equal(run(second, [x]), [np.abs(x), np.sign(x)])
    assert "signature 'negate'. It also has 'split'" in first.model.notes[0]
    assert "'sign' is 'call:0', 'size' is 'call:1'" in second.model.notes[1]


def test_a_signature_that_is_not_there():
    with pytest.raises(OptionError, match=r"no signature 'other'\. Choose from 'negate', 'split'"):
        engine.load(two_signatures(), signature="other")
    with pytest.raises(OptionError, match="Only TFLite and Circle files have signatures"):
        engine.load(b"input x: float32[1]", signature="other")
    with pytest.raises(ModelError, match="names subgraph 7"):
        engine.load(two_signatures(second=7))


def test_a_free_sequence_length_gets_a_default_that_a_layer_can_work_on():
    x = tensor((1, 1, 4), signature=(-1, -1, 4))
    graph = engine.load(file_of(single("ABS", [x], [x])))
    assert graph.operands[graph.inputs[0]].shape == (1, 128, 4)


@pytest.mark.parametrize(
    ("type", "inputs", "dtype"),
    [
        ("RANDOM_UNIFORM", [constant([2, 20_000])], F),
        ("RANDOM_STANDARD_NORMAL", [constant([2, 20_000])], F),
        ("MULTINOMIAL", [constant([[0, 1, 2], [1, 0, -1]], F), constant(20_000)], np.int64),
    ],
)
def test_random_numbers_are_fresh_in_each_run_and_spread_as_litert_spreads_them(type, inputs, dtype):
    data = file_of(single(type, inputs, [tensor((), dtype)], seed=1, seed2=2))
    plan = on_numpy(data)
    (ours,), (again,), (theirs,) = run(plan, []), run(plan, []), invoke(litert(data), [])
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert not np.array_equal(ours, again)
    for moment in (np.mean, np.std):
        assert np.abs(moment(ours, 1) - moment(theirs, 1)).max() < 0.07


@pytest.mark.parametrize(("declared", "warned"), [((1, 2, 2, 1), True), ((4, 2, 2, 1), False)])
def test_the_micro_export_warns_of_declared_shapes_that_are_placeholders(declared, warned):
    """A dilated convolution with a free batch starts so."""
    x, y = tensor((1, 4, 4, 1), signature=(-1, 4, 4, 1)), tensor(declared, signature=(-1, 2, 2, 1))
    data = file_of(single("SPACE_TO_BATCH_ND", [x, constant([2, 2]), constant([[0, 0], [0, 0]])], [y]))
    assert ("is a placeholder for" in export_micro(data, check=False).notes[-1]) == warned
