from functools import partial

import numpy as np
import pytest

from engine.timing import ExecTime
from engine.workbench.background import Background
from engine.workbench.keys import ResultKey


def closure(value):
    def inner():
        return value

    return lambda: inner()


def in_a_page(value):
    script = {"__name__": "__main__", "value": value}
    exec("def inner(): return [value for _ in 'a'] or inner()\nmake = lambda: inner()", script)
    return script["make"]


@pytest.mark.parametrize("capturing", [closure, in_a_page, lambda value: partial(print, end=value)])
def test_every_captured_value_is_in_the_key(capturing):
    array = np.arange(3)
    for value, other in [("unit", "signed"), ({"a": [1]}, {"a": [2]}), (array, array + 1)]:
        assert ResultKey(capturing(value)) == ResultKey(capturing(value)) != ResultKey(capturing(other))


def test_other_code_has_another_key():
    assert ResultKey(lambda: 1) != ResultKey(lambda: 2)


def test_a_list_or_a_table_that_is_changed_in_place_gives_a_new_key():
    names, times = [], ExecTime()
    make = closure([names, times])
    first = ResultKey(make)
    names.append("npu")
    second = ResultKey(make)
    times.record("npu", "Conv", 8, 1)
    assert first != second != ResultKey(make)


def test_a_function_that_could_read_anything_from_the_workspace_is_refused():
    space = Background()
    with pytest.raises(TypeError, match="cannot capture a Background"):
        space.remembered(closure(space))
