import numpy as np
import pytest

import engine
from engine.frontend.builder import GraphBuilder
from engine.timing import Source, Time


def product_time(rows, side):
    times = engine.ExecTime.load(
        "\n".join(["backend,operation,size,us", *(f"dsp,MatMul,{row}" for row in rows)]).encode()
    )
    builder = GraphBuilder()
    graph = builder.finish(builder.op("MatMul", builder.input("x", (side, side)), np.ones((side, side), np.float32)))
    plan = engine.compile(graph, times=times)
    return plan.times[0]


@pytest.mark.parametrize(
    ("rows", "side", "expected"),
    [
        (["1200,5"], 10, Time(5, Source.IMPORTED)),
        (["1200,5"], 100, Time(500, Source.EXTRAPOLATED)),
        (["1200,5"], 12, Time(5, Source.EXTRAPOLATED)),
        (["1200,5"], 2, Time(5, Source.EXTRAPOLATED)),
        (["600,5", "1200,5"], 100, Time(500, Source.EXTRAPOLATED)),
        (["600,9", "1200,5"], 100, Time(500, Source.EXTRAPOLATED)),
        (["600,4", "1200,5"], 100, Time(203, Source.EXTRAPOLATED)),
        (["600,4", "1800,6"], 10, Time(5, Source.IMPORTED)),
    ],
)
def test_a_time_beyond_the_records_is_marked_and_grows(rows, side, expected):
    assert product_time(rows, side) == expected
