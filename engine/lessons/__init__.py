"""Six lessons on the real engine. Each asks for a prediction, whose answer the engine works out, and then lets one try."""

from engine.lessons import exec_time, greedy, heft, lifespans, permutes, use_def
from engine.lessons.lesson import Lesson, Question

LESSONS = (use_def.LESSON, permutes.LESSON, exec_time.LESSON, heft.LESSON, lifespans.LESSON, greedy.LESSON)

__all__ = ["LESSONS", "Lesson", "Question"]
