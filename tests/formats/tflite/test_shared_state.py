"""What a file leaves to the run: the shape of a condition, and the variables of its signatures."""

from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.errors import OptionError
from engine.formats.tflite.records import Model, Operator, Signature, Subgraph
from engine.formats.tflite.serialize import serialize
from tests.tflite_models import constant, file_of, invoke, litert, tensor


def named(*tensors):
    return [replace(each, name=f"t{number}") for number, each in enumerate(tensors)]


@pytest.mark.parametrize("shape", [(3,), (3, 3)])
def test_a_select_whose_condition_declares_no_shape(shape):
    tensors = named(tensor(shape, bool), tensor((), bool), *[tensor((3, 3))] * 3)
    operators = [Operator("LOGICAL_NOT", (0,), (1,)), Operator("SELECT", (1, 2, 3), (4,))]
    data = file_of(Subgraph("main", tensors, operators, (0, 2, 3), (4,)))
    values = np.arange(9, dtype=np.float32).reshape(3, 3)
    inputs = {"t0": np.resize([True, False, False, True], shape), "t2": values, "t3": -values}
    (ours,) = engine.compile(engine.load(data), ["numpy"]).run(inputs).values()
    np.testing.assert_array_equal(ours, *invoke(litert(data), inputs.values()))


def counters():
    """`add` adds 1, 2 to the variable `sum`. `keep` copies that to `last`, and `read` gives `last`."""
    x, handle, step = tensor((2,)), tensor((), object), constant([1, 2], np.float32)

    def variable(name, index):
        return Operator("VAR_HANDLE", (), (index,), {"container": "", "shared_name": name})

    once, read = Operator("CALL_ONCE", (), (), {"init_subgraph_index": 3}), Operator("READ_VARIABLE", (0,), (1,))
    add = [variable("sum", 0), read, Operator("ADD", (1, 2), (3,)), Operator("ASSIGN_VARIABLE", (0, 3), ())]
    keep = [variable("sum", 0), read, variable("last", 2), Operator("ASSIGN_VARIABLE", (2, 1), ())]
    first = [variable("sum", 0), variable("last", 1), *(Operator("ASSIGN_VARIABLE", (n, 2), ()) for n in (0, 1))]
    subgraphs = [
        Subgraph("add", named(handle, x, step, x), [once, *add], (), (3,)),
        Subgraph("keep", named(handle, x, handle), keep, (), (1,)),
        Subgraph("read", named(handle, x), [variable("last", 0), read], (), (1,)),
        Subgraph("first", named(handle, handle, constant([10, 20], np.float32)), first),
    ]
    signatures = [Signature(each.name, n, {"y": each.outputs[0]}) for n, each in enumerate(subgraphs[:3])]
    return serialize(Model(subgraphs, signatures=tuple(signatures)))


def test_signatures_share_their_variables_as_in_litert():
    data = counters()
    plan, interpreter = engine.compile(engine.load(data), ["numpy"]), litert(data)
    for name in ("add", "read", "add", "keep", "add", "read", "keep", "read"):
        (ours,) = plan.signature(name).run({}).values()
        np.testing.assert_array_equal(ours, interpreter.get_signature_runner(name)()["y"], name)
    plan.reset()
    assert [each.tolist() for each in plan.signature("read").run({}).values()] == [[10, 20]]


def test_a_signature_by_itself_starts_from_the_first_values_and_says_how_to_share_them():
    graph = engine.load(counters(), signature="read")
    assert [each.tolist() for each in engine.compile(graph, ["numpy"]).run({}).values()] == [[10, 20]]
    assert "plan.signature('keep')" in " ".join(graph.notes)
    with pytest.raises(OptionError, match="no signature 'other'"):
        engine.compile(graph, ["numpy"]).signature("other")
