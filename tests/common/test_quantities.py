import random

import numpy as np
import pytest

from engine.common.quantities import factor, percent, typed_size
from engine.common.text import parse_size
from engine.errors import OptionError
from engine.ir import Operand, OperandIndex
from engine.views.panels.tensor_panels import statistics_sentence
from engine.views.parts.runs import Statistics
from engine.views.parts.spread import with_spread


def test_a_size_is_read_back_as_it_was_written():
    rng = random.Random(0)
    for nbytes in (0, 1, 1000, *(rng.randrange(5000) << rng.randrange(32) for _ in range(300))):
        assert parse_size(typed_size(nbytes), "RAM") == nbytes
    assert [typed_size(262144), typed_size(55300)] == ["256 KiB", "55,300 bytes"]


@pytest.mark.parametrize("text", ["1,5K", "1,500K", "0,500", "12,34"])
def test_a_comma_that_may_be_a_decimal_point_is_refused(text):
    with pytest.raises(OptionError, match="RAM takes a whole number of bytes"):
        parse_size(text, "RAM")


def test_a_share_is_not_rounded_to_nothing_or_to_all():
    assert [percent(part, 1000) for part in (0, 1, 500, 999, 1000)] == ["0%", "<1%", "50%", ">99%", "100%"]


def test_a_spread_beyond_the_time_and_a_huge_ratio_are_said_in_words():
    assert [with_spread(100, 10), with_spread(100, 6374)] == ["100 µs ± 5%", "100 µs, unsteady"]
    assert [factor(12.34), factor(1168119)] == ["12.3 times", "over 1,000 times"]


def test_statistics_say_only_what_the_values_allow():
    operand = Operand(OperandIndex(0), "x", (4,), np.dtype("float32"))
    assert statistics_sentence(operand, Statistics(*[np.nan] * 4, 0, 3, 1, 4)) == "4 values: 3 NaN, 1 infinite."
    assert statistics_sentence(operand, Statistics(0, 0.83, 0.001, 0.02, 999, 0, 0, 1000)).endswith(">99% zero.")
