import pytest

import engine
from engine.analysis.training import plan_training, trainable_operations
from engine.errors import OptionError
from engine.memory import Lifespan, violations
from engine.views.panels.memory_panels import training_panels


@pytest.fixture(scope="module")
def graph():
    """x -@0 MatMul-> h -@1 Relu-> r -@2 MatMul-> y, for a batch of 64."""
    net = engine.GraphBuilder()
    h = net.op("MatMul", net.input("x", (64, 4)), net.weights(4, 8, name="w0"), name="h")
    return net.finish(net.op("MatMul", net.op("Relu", h, name="r"), net.weights(8, 2, name="w2"), name="y"))


def lives(graph, plan):
    """Such as {"gradient w0": (first step, last step)}."""
    names = {str(index): operand.name for index, operand in graph.operands.items()}
    return {f"{plan.kinds[b.id]} {names[b.id.split()[1]]}": (b.lower, b.upper - 1) for b in plan.buffers}


def test_the_orders_and_what_each_keeps_alive(graph):
    plan = plan_training(graph)
    assert [f"{step.phase} {step.operation}" for step in plan.steps] == [
        *("forward @0", "forward @1", "forward @2", "loss None"),
        *("gradient @2", "derivative @2", "apply @2", "derivative @1", "gradient @0", "apply @0"),
    ]
    assert lives(graph, plan) == {
        "activation x": (0, 8),
        "activation h": (0, 1),
        "activation r": (1, 7),
        "activation y": (2, 3),
        "label y": (3, 3),
        "derivative y": (3, 5),
        "derivative r": (5, 7),
        "derivative h": (7, 8),
        "gradient w2": (4, 6),
        "gradient w0": (8, 9),
        "weight w0": (0, 9),
        "weight w2": (0, 9),
    }
    assert plan.lifespans[f"activation {graph.inputs[0]}"] == Lifespan.FORWARD_GRAD
    assert violations(plan.buffers, plan.allocation) == []
    assert plan.bytes_at_peak == {"derivative": 4096, "activation": 3072, "weight": 192}
    assert "not executed" in plan.label


def test_freezing_the_first_layer_ends_the_backward_pass_early(graph):
    assert trainable_operations(graph) == [0, 2]
    plan = plan_training(graph, [2])
    assert [step.phase for step in plan.steps[3:]] == ["loss", "gradient", "apply"]
    assert lives(graph, plan)["activation x"] == (0, 0)
    assert plan.inference_bytes < plan.allocation.size < plan_training(graph).allocation.size


def test_a_frozen_layer_still_passes_the_derivative_on(graph):
    found = lives(graph, plan_training(graph, [0]))
    assert "derivative r" in found
    assert not any(name.endswith("w2") for name in found)


def test_with_nothing_to_train_it_is_inference(graph):
    plan = plan_training(graph, [])
    inference = engine.compile(graph, ["numpy"], policy="debug", views=False)
    assert plan.allocation.size == plan.inference_bytes == inference.arena_bytes


def test_adam_keeps_two_more_values_a_weight(graph):
    assert plan_training(graph, optimizer="adam").bytes_at_peak["optimizer"] == 2 * 192


def test_a_derivative_with_two_sources_lives_from_the_first():
    net = engine.GraphBuilder()
    h = net.op("MatMul", net.input("x", (4, 4)), net.weights(4, 4), name="h")
    graph = net.finish(net.op("Add", h, net.op("Tanh", h)))
    assert lives(graph, plan_training(graph))["derivative h"] == (4, 6)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"trainable": [1]}, "@1 is not an operation with weights"), ({"optimizer": "x"}, "no optimizer 'x'")],
)
def test_bad_choices_are_named(graph, options, words):
    with pytest.raises(OptionError, match=words):
        plan_training(graph, **options)


@pytest.mark.parametrize("trained", [0, 1, 2])
def test_the_view_counts_all_weights_on_both_sides(trained):
    net = engine.GraphBuilder()
    graph = net.finish(net.dense(net.dense(net.input("x", (1, 256)), 256), 256))
    plan = plan_training(graph, trainable_operations(graph)[4 - 2 * trained :])
    layer = 4 * (256 * 256 + 256)
    assert (plan.weight_bytes, plan.frozen_bytes) == (2 * layer, (2 - trained) * layer)
    sentence = training_panels(plan)[1].blocks[0].paragraphs[0]
    assert f"{1.5 if trained else 1:.1f} times the 516 KiB of inference" in sentence
