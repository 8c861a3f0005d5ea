"""Lesson: lifespans, views and extend."""

from typing import Annotated

from msgspec import Meta

from engine.common.glossary import define
from engine.lessons.lesson import Attempt, Lesson, Question
from engine.memory import TensorPool

SIZE = 256  # float32 elements
PREFIX = 16
FIRST_STEP, LAST_STEP = 1, 3

CODE = f"""\
pool = engine.TensorPool()
pool.create("a", [{SIZE}], orders=[0, 1])
pool.create("b", [{SIZE}], orders=[1, 2])
pool.create("c", [{SIZE}], orders=[2, 3])
pool.view("prefix", "a", [{PREFIX}], orders=[1])
"""


def planned_pool(prefix_used_at: int, is_view: bool = True) -> TensorPool:
    """The pool of `CODE`, with `prefix` extended to a step, as a view or as a copy of its own."""
    pool = TensorPool()
    for first, name in enumerate("abc"):
        pool.create(name, [SIZE], [first, first + 1])
    if is_view:
        pool.view("prefix", "a", [PREFIX], [FIRST_STEP])
    else:
        pool.create("prefix", [PREFIX], [FIRST_STEP])
    pool.extend("prefix", [prefix_used_at])
    pool.finalize()
    return pool


class Prefix(Attempt, frozen=True):
    last_use: Annotated[int, Meta(ge=FIRST_STEP, le=LAST_STEP)] = LAST_STEP
    is_view: bool = True

    def sizes(self) -> tuple[int, int]:
        """The arena's bytes with `prefix` as a view, and as a copy."""
        view, copy = (planned_pool(self.last_use, is_view).allocation.size for is_view in (True, False))
        return view, copy

    def conclusion(self) -> str:
        view, copy = self.sizes()
        if self.is_view or copy >= view:
            return ""
        return f"Here the copy is cheaper: {copy:,} bytes, against {view:,} for a view, which keeps all of `a` alive."


LESSON = Lesson(
    "lifespans",
    "Lifespans",
    "Lifespans, views and extend",
    f"{define('step', 'lifespan')} Tensors whose lifespans do not overlap can use the same bytes. "
    f"{define('arena', 'offset', 'view')}\n\n"
    "The code asks a *pool* for three tensors of 1,024 bytes, and `orders` lists the steps that use each. `prefix` is "
    "a view of the first 64 bytes of `a`, its source. `c` reuses the bytes of `a`, so the arena takes 2,048.",
    Question(
        '`pool.extend("prefix", [3])` says that step 3 uses `prefix` too. How many bytes does the arena take then?',
        ("2,048", "2,112", "3,072", "3,136"),
        lambda: f"{planned_pool(LAST_STEP).allocation.size:,}",
        "Extending a view extends its *source*. All of `a` stays alive to keep 64 bytes, so `c` can no "
        "longer reuse its memory.",
    ),
    "Move the last use of `prefix`, and make it a copy. When is a copy cheaper than a view?",
    Prefix,
    CODE,
)
