import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from engine.backends.opencl.codegen.index import Index, ravel, unravel

A, B = Index.of("a", 0, 6), Index.of("b", 0, 11)
STEP = st.tuples(st.sampled_from(["add", "scale", "divide", "remainder", "a", "b"]), st.integers(1, 24))


def evaluated(index, **variables):
    """C's division and Python's agree wherever nothing is negative."""
    return eval(str(index).replace("/", "//"), {"least": min}, variables)


def apply(value, step, a, b):
    name, n = step
    if name in ("a", "b"):
        return value + (a if name == "a" else b * -1 + 11) * n
    return {"add": value + n, "scale": value * n, "divide": value // n, "remainder": value % n}[name]


@given(st.lists(STEP, max_size=7))
def test_simplifying_keeps_the_value_and_the_bounds_hold_it(steps):
    index = A
    for step in steps:
        index = apply(index, step, A, B)
    for a, b in itertools.product(range(7), range(12)):
        value = a
        for step in steps:
            value = apply(value, step, a, b)
        assert index.low <= evaluated(index, a=a, b=b) == value <= index.high


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.sampled_from([1, 4, 8]), st.integers(0, 7))
def test_a_position_survives_the_trip_through_coordinates_in_its_simplest_form(extents, width, lane):
    count = int(np.prod(extents)) // width
    if count and lane < width:
        position = Index.of("i", 0, count - 1) * width + lane
        point = unravel(position, extents)
        assert ravel(point, extents) == position
        last = (count - 1) * width + lane
        assert tuple(evaluated(at, i=count - 1) for at in point) == np.unravel_index(last, extents)
