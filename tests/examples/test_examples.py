import numpy as np
import onnx
import pytest

import engine
from engine.errors import OptionError
from engine.examples import EXAMPLES, architecture, architecture_model, transformer
from tests.onnx_models import run

SMALL = [name for name, example in EXAMPLES.items() if "random weights" not in example.title]


@pytest.mark.parametrize("name", SMALL)
def test_a_small_example_is_static_and_its_output_depends_on_its_input(name):
    graph = engine.example(name)
    assert graph.name == name
    assert not any(operand.dynamic for operand in graph.operands.values())
    one, other = (run(graph, engine.random_inputs(graph, seed))[graph.output_names[0]] for seed in (0, 1))
    assert np.isfinite(one).all()
    assert not np.allclose(one, other)


def test_an_architecture_is_the_same_as_a_graph_and_as_a_model():
    graph, proto = architecture("squeezenet", seed=3), architecture_model("squeezenet", seed=3)
    onnx.checker.check_model(proto)
    assert "seeded random" in graph.notes[0]
    assert graph.digest != architecture("squeezenet", seed=4).digest
    constants = [{x.name: x.data for x in g.operands.values() if x.constant} for g in (graph, engine.load(proto))]
    np.testing.assert_equal(*constants)


def test_the_transformer_has_the_size_asked_for_and_one_mask():
    graph = transformer(operations=600)
    assert abs(len(graph.operations) - 600) < 30
    assert max(len(users) for users in graph.uses.values()) == 20


def test_an_unknown_example_lists_the_known():
    with pytest.raises(OptionError, match=r"no example called 'resnet'\. Choose from keyword_spotter"):
        engine.example("resnet")
