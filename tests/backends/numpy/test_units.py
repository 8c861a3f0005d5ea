"""A unit's members share its output's bytes only where that cannot change the result."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.backends.base import Call
from engine.backends.host import HostTensor
from engine.backends.numpy import NumpyBackend, evaluate, evaluate_unit
from engine.backends.numpy.units import members_in_output
from engine.common.progress import silent
from engine.frontend.builder import GraphBuilder
from engine.ir import Unit
from tests.backends.numpy.oracle import normal

SHAPE = (6, 6)
UNARY = ["Relu", "Sigmoid", "Erf", "Gelu", "HardSwish", "LeakyRelu", "Elu", "Softmax", "Identity", "Transpose", "Mish"]
BINARY = ["Add", "Mul", "Sub", "Max", "PRelu", "MatMul", "Sum"]


def unit_of(*steps):
    """Each step is a type and its inputs' numbers: 0 and 1 for the unit's inputs, then one for each result."""
    builder = GraphBuilder()
    values = [builder.input(name, SHAPE) for name in "ab"]
    for type, *numbers in steps:
        values.append(builder.op(type, *(values[number] for number in numbers)))
    members = tuple(builder.finish(values[-1]).nodes())
    return Unit(members, members[0])


@st.composite
def units(draw):
    steps = []
    for known in range(2, 2 + draw(st.integers(1, 5))):
        type = draw(st.sampled_from(UNARY + BINARY))
        source = st.just(known - 1) | st.integers(0, known - 1)
        steps.append((type, *(draw(source) for _ in range(1 if type in UNARY else 2))))
    return unit_of(*steps)


@settings(max_examples=300)
@given(units())
def test_a_unit_gives_what_its_members_give_apart_even_over_an_input(unit):
    inputs = {x.index: normal(*SHAPE, seed=x.index) for x in unit.inputs if x}
    values = dict(inputs)
    for member in unit.members:
        (values[member.output().index],) = evaluate(member, [values[x.index] for x in member.inputs])
    output = unit.outputs[0]
    np.testing.assert_allclose(evaluate_unit(unit, inputs)[0], values[output.index], atol=1e-5)

    for overwritten in (None, *NumpyBackend().overwritable(unit)):
        arrays = {index: array.copy() for index, array in inputs.items()}
        place = arrays.get(overwritten, np.full(SHAPE, np.nan, np.float32))
        tensors = {x.index: HostTensor(x, arrays.get(x.index, place)) for x in (*unit.inputs, output)}
        NumpyBackend().compile([Call(unit, tensors)], silent)[0].launch()
        np.testing.assert_allclose(place, values[output.index], atol=1e-5)
        for index in inputs.keys() - {overwritten}:
            np.testing.assert_array_equal(arrays[index], inputs[index])


def test_an_epilogue_works_in_the_output_and_overwrites_no_input():
    unit = unit_of(("MatMul", 0, 1), ("Add", 2, 0), ("Relu", 3))
    assert members_in_output(unit) == list(reversed(unit.members))
    assert NumpyBackend().overwritable(unit) == ()


def test_an_input_is_overwritable_unless_a_later_member_reads_it():
    unit = unit_of(("Add", 0, 1), ("Mul", 2, 1))
    assert NumpyBackend().overwritable(unit) == (unit.members[0].input(0).index,)
