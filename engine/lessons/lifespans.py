"""Lesson: lifespans, views and extend."""

import numpy as np

from engine.lessons.lesson import Lesson, Question
from engine.memory import TensorPool

SIZE = 1024
LAST_STEP = 3

CODE = f"""\
pool = engine.TensorPool()
pool.create("a", [{SIZE}], orders=[0, 1], dtype="uint8")
pool.create("b", [{SIZE}], orders=[1, 2], dtype="uint8")
pool.create("c", [{SIZE}], orders=[2, 3], dtype="uint8")
pool.view("head", "a", [64], orders=[1])
"""


def planned_pool(head_used_at: int, head_is_view: bool = True) -> TensorPool:
    """The pool of `CODE`, with `head` extended to a step, as a view or as a copy of its own."""
    pool = TensorPool()
    for first, name in enumerate("abc"):
        pool.create(name, [SIZE], [first, first + 1], dtype=np.uint8)
    if head_is_view:
        pool.view("head", "a", [64], [1])
    else:
        pool.create("head", [64], [1], dtype=np.uint8)
    pool.extend("head", [head_used_at])
    pool.finalize()
    return pool


LESSON = Lesson(
    "lifespans",
    "Lifespans, views and extend",
    "A tensor needs its bytes from its first use to its last: its **lifespan**. Tensors whose lifespans do not meet "
    "can take turns in the same bytes. A **view** has no bytes of its own: it names a part of its source. "
    "Here `c` reuses the bytes of `a`, so the arena takes 2,048 bytes."
    f"\n\n```python\n{CODE}```",
    Question(
        'How many bytes does the arena take after `pool.extend("head", [3])`?',
        ("2,048", "2,112", "3,072", "3,136"),
        lambda: f"{planned_pool(LAST_STEP).allocation.size:,}",
        "Extending a view extends its *source*. For the sake of 64 bytes all of `a` stays alive, and `c` can no "
        "longer take its place.",
    ),
    "Move the last use of `head`. When is a copy cheaper than a view?",
)
