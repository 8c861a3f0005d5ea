"""The parts of a lesson. Their text is trusted Markdown, and never comes from a model."""

from collections.abc import Callable
from dataclasses import dataclass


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
    code: str = ""  # what the question is about
