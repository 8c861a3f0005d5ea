"""The parts of a lesson. Their text is trusted Markdown, and never comes from a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import msgspec


class Attempt(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a student has done in one lesson. Each lesson adds the state of its experiment."""

    prediction: str | None = None
    finished: bool = False  # it stays true when the student goes on experimenting

    def conclusion(self) -> str:
        """What the experiment shows as it stands now. It is empty until the student has done the task."""
        return ""

    def predicting(self, choice: str) -> Self:
        """The first prediction stands, since the student has then seen the answer."""
        return self if self.prediction else self.changed(prediction=choice)

    def changed(self, **changes: Any) -> Self:
        attempt = msgspec.structs.replace(self, **changes)
        return msgspec.structs.replace(attempt, finished=attempt.finished or bool(attempt.conclusion()))


@dataclass(frozen=True)
class Question:
    prompt: str
    choices: tuple[str, ...]
    answer: Callable[[], str]  # one of the choices, found by running the engine
    explanation: str


@dataclass(frozen=True)
class Lesson:
    name: str
    tab: str  # a short title
    title: str
    introduction: str
    question: Question
    task: str  # what to try next
    attempt: type[Attempt]
    code: str = ""  # what the question is about
