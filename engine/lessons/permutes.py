"""Lesson: why Permutes appear."""

from collections.abc import Collection
from functools import cache
from typing import Final, Literal

from engine.common.glossary import define
from engine.common.quantities import counted
from engine.frontend.text import parse
from engine.lessons.lesson import Attempt, Lesson, Question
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
ON_GPU: Final = ("left", "right", "total")


def placed(on_gpu: Collection[str]) -> Plan:
    """A plan with the named operations on the fictional GPU, and the rest on numpy."""
    pins: dict[int | str, str] = {index: "gpu" if name in on_gpu else "numpy" for index, name in enumerate(OPERATIONS)}
    return compile(parse(GRAPH), ["numpy", "gpu"], ExecTime(), pins=pins, policy="debug")


@cache
def fastest_us() -> float:
    return placed(()).replan(pins={}).predicted_us


class Permutes(Attempt, frozen=True):
    on_gpu: tuple[Literal["pool", "left", "right", "total"], ...] = ON_GPU

    def conclusion(self) -> str:
        plan = placed(self.on_gpu)
        if plan.predicted_us > fastest_us():
            return ""
        return (
            f"No placement is faster than this one, with {counted(len(plan.lowered.permutes), 'Permute')}. "
            "Permutes take time, so an operation belongs on the GPU only if it saves more than its Permutes cost."
        )


LESSON = Lesson(
    "permutes",
    "Permutes",
    "Why Permutes appear",
    f"{define('backend', 'host')} Here `numpy` runs on the host. `gpu` is a fictional graphics chip: it is faster, "
    "but it has a memory of its own.\n\n"
    f"{define('Permute', 'layout')} "
    "A Permute is inserted wherever a tensor is written in one memory and read in another.\n\n"
    "Below, `MaxPool` shrinks an image, and each `Conv` filters it with its *weights*, which are fixed numbers.",
    Question(
        "`pool` runs on the host; `left`, `right` and `total` run on the GPU. How many Permutes does the plan need?",
        ("1", "2", "3", "5"),
        lambda: str(len(placed(ON_GPU).lowered.permutes)),
        "`left` and `right` *share* one Permute of `pool`, and one more copies `total` to the host. "
        "Weights need none: they are loaded once, in the layout of the backend that uses them.",
    ),
    "Move operations to the GPU and back. The hexagons are the Permutes. Find the fastest placement.",
    Permutes,
    GRAPH,
)
