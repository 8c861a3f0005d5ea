"""Lesson: why Permutes appear."""

from collections.abc import Collection

from engine.common.glossary import define
from engine.frontend.text import parse
from engine.lessons.lesson import Lesson, Question
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.timing import ExecTime

GRAPH = """\
input image: float32[1,32,64,64]
pool = MaxPool(image, kernel_shape=[2,2], strides=[2,2])
left = Conv(pool, random[64,32,3,3], pads=[1,1,1,1])
right = Conv(pool, random[64,32,5,5], pads=[2,2,2,2])
total = Add(left, right)
output total
"""
OPERATIONS = ("pool", "left", "right", "total")
ON_GPU = ("left", "right", "total")


def placed(on_gpu: Collection[str]) -> Plan:
    """A plan with the named operations on the fictional GPU, and the rest on numpy."""
    pins: dict[int | str, str] = {index: "gpu" if name in on_gpu else "numpy" for index, name in enumerate(OPERATIONS)}
    return compile(parse(GRAPH), ["numpy", "gpu"], ExecTime(), pins=pins, policy="debug")


def fastest() -> Plan:
    return placed(()).replan(pins={})


LESSON = Lesson(
    "permutes",
    "Permutes",
    "Why Permutes appear",
    f"{define('Permute', 'layout', 'host')} This GPU has its own memory and keeps images in NHWC. "
    "A Permute is inserted wherever a tensor is written in one memory and read in another.",
    Question(
        "`pool` runs on the host; `left`, `right` and `total` run on the GPU. How many Permutes does the plan need?",
        ("1", "2", "3", "5"),
        lambda: str(len(placed(ON_GPU).lowered.permutes)),
        "`left` and `right` *share* one Permute of `pool`, and one more copies `total` to the host. "
        "Weights need none: they are loaded once, in the layout of the backend that uses them.",
    ),
    "Move operations to the GPU and back. Which placement needs the most Permutes, and which is the fastest?",
    GRAPH,
)
