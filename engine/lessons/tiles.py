"""Lesson: why tiling goes below the lower bound, and what it costs."""

from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from engine.backends.micro.head import best_head
from engine.backends.micro.tail import tail_bytes
from engine.common.glossary import define
from engine.fitting.shrinking import extra_compute
from engine.formats.tflite.editing import EditableModel, open_model
from engine.formats.tflite.records import FileTensor, Model, Operator, Subgraph
from engine.formats.tflite.serialize import serialize
from engine.formats.tflite.writer import write
from engine.lessons.lesson import Attempt, Lesson, Question
from engine.memory import Arena
from engine.rewrites.tiling import Tiling, tile
from engine.rewrites.windows import SAME

SIDE, NARROW, WIDE = 24, 4, 64
ROWS = SIDE // 2  # of the output
STRIPS = (1, 2, 3, 4, 6, 12)
RATIOS = {"It stays": 1, "It falls by a third": 2 / 3, "It nearly halves": 0.52, "It doubles": 2}

CODE = f"""\
x  int8[{SIDE},{SIDE},{NARROW}]    {SIDE * SIDE * NARROW:6,} bytes
h = Conv 1×1 (x)
h  int8[{SIDE},{SIDE},{WIDE}]   {SIDE * SIDE * WIDE:6,} bytes
y = Conv 3×3, stride 2 (h)
y  int8[{ROWS},{ROWS},{NARROW}]    {ROWS * ROWS * NARROW:6,} bytes
"""


class TiledModel(NamedTuple):
    model: EditableModel
    head: Arena
    tail: int
    extra_compute: float

    @property
    def total(self) -> int:
        return self.head.nbytes + self.tail


def _network() -> EditableModel:
    """Only its shapes matter, so its weights are zeros."""
    graph, int8 = Subgraph(), np.dtype(np.int8)
    x = graph.add(FileTensor("x", (1, SIDE, SIDE, NARROW), int8))
    graph.inputs = (x,)
    for name, channels, kernel, stride in (("h", WIDE, 1, 1), ("y", NARROW, 3, 2)):
        weights = np.zeros((channels, kernel, kernel, graph.tensors[x].shape[3]), int8)
        inputs = x, graph.add(FileTensor(f"{name} weights", weights.shape, int8, weights))
        x = graph.add(FileTensor(name, (1, SIDE // stride, SIDE // stride, channels), int8))
        options = {"padding": SAME, "stride_h": stride, "stride_w": stride}
        graph.operators.append(Operator("CONV_2D", inputs, (x,), options))
    graph.outputs = (x,)
    return open_model(serialize(Model([graph])))


@cache
def in_strips(count: int) -> TiledModel:
    whole = _network()
    tiled = tile(whole, Tiling(0, 2, tuple(ROWS * n // count for n in range(count + 1)), (0, ROWS)))
    model = open_model(write(tiled))
    return TiledModel(model, best_head(model), tail_bytes([model]), extra_compute(whole, model))


def _head_with_two_strips() -> str:
    ratio = in_strips(2).head.nbytes / in_strips(1).head.nbytes
    return min(RATIOS, key=lambda choice: abs(RATIOS[choice] - ratio))


class Strips(Attempt, frozen=True):
    count: Annotated[int, Meta(ge=1, le=ROWS)] = 1

    def figures(self) -> str:
        now, bound = in_strips(self.count), in_strips(1).head.allocation.lower_bound
        return (
            f"Head {now.head.nbytes:,} + tail {now.tail:,} = {now.total:,} bytes (computed), "
            f"for {now.extra_compute:.0%} more arithmetic. "
            f"The head is {now.head.nbytes / bound:.0%} of the original's lower bound."
        )

    def conclusion(self) -> str:
        if self.count != min(STRIPS, key=lambda count: in_strips(count).total):
            return ""
        return (
            f"This is the smallest arena: {in_strips(self.count).total:,} bytes, against {in_strips(1).total:,}. With "
            "more strips the head still shrinks, but the tail grows faster. The Fit page searches for this balance."
        )


LESSON = Lesson(
    "tiles",
    "Tiles",
    "Below the lower bound",
    f"{define('lower bound')} No planner can beat it, but it is a bound for *one graph*. {define('tile')}\n\n"
    "Here a convolution widens the image `x` into `h`, and a second narrows it into `y`. Each row of `y` needs only "
    f"three rows of `h`. {define('head', 'tail')}",
    Question(
        "We compute the top half of `y` from the top of `x`, and then the bottom half. What happens to the head?",
        tuple(RATIOS),
        _head_with_two_strips,
        "The two halves of `h` are never alive together, so they share their bytes. But the head does not halve: `x` "
        "stays whole beside its slice, and both strips compute the row of `h` on their border.",
    ),
    "Change the number of strips. Which gives the smallest head and tail together?",
    Strips,
    CODE,
)
