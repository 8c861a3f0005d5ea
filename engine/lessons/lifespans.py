"""Lesson: lifespans, views and extend."""

from engine.common.glossary import define
from engine.lessons.lesson import Lesson, Question
from engine.memory import TensorPool

SIZE = 256  # float32 elements
LAST_STEP = 3

CODE = f"""\
pool = engine.TensorPool()
pool.create("a", [{SIZE}], orders=[0, 1])
pool.create("b", [{SIZE}], orders=[1, 2])
pool.create("c", [{SIZE}], orders=[2, 3])
pool.view("head", "a", [16], orders=[1])
"""


def planned_pool(head_used_at: int, head_is_view: bool = True) -> TensorPool:
    """The pool of `CODE`, with `head` extended to a step, as a view or as a copy of its own."""
    pool = TensorPool()
    for first, name in enumerate("abc"):
        pool.create(name, [SIZE], [first, first + 1])
    if head_is_view:
        pool.view("head", "a", [16], [1])
    else:
        pool.create("head", [16], [1])
    pool.extend("head", [head_used_at])
    pool.finalize()
    return pool


LESSON = Lesson(
    "lifespans",
    "Lifespans",
    "Lifespans, views and extend",
    f"{define('lifespan')} Tensors whose lifespans do not overlap can use the same bytes. {define('view', 'arena')} "
    "Here each tensor takes 1,024 bytes, and `c` reuses those of `a`, so the arena takes 2,048.",
    Question(
        'How many bytes does the arena take after `pool.extend("head", [3])`?',
        ("2,048", "2,112", "3,072", "3,136"),
        lambda: f"{planned_pool(LAST_STEP).allocation.size:,}",
        "Extending a view extends its *source*. All of `a` stays alive to keep 64 bytes, so `c` can no "
        "longer reuse its memory.",
    ),
    "Move the last use of `head`. When is a copy cheaper than a view?",
    CODE,
)
