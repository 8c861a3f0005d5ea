"""The planners that decide each offset once, by a rule. They take buffers of positive, already padded sizes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from engine.memory.planners.best_fit import best_fit
from engine.memory.planners.bump import bump
from engine.memory.planners.first_fit import first_fit
from engine.memory.planners.tflite_micro import tflite_micro
from engine.memory.planners.v1 import v1
from engine.memory.planners.wic import wic
from engine.memory.problem import Buffer


class Rule(NamedTuple):
    place: Callable[[Sequence[Buffer]], list[int]]
    description: str


RULES = {
    "bump": Rule(bump, "One buffer after another, with no reuse."),
    "first-fit": Rule(first_fit, "In order of birth, each in the lowest gap that fits (onert's FirstFit)."),
    "wic": Rule(wic, "Largest first, each in the lowest gap that fits (onert's default)."),
    "v1": Rule(v1, "A stack that reuses only dead blocks of exactly the same size (nntrainer's default)."),
    "tflite-micro": Rule(tflite_micro, "Largest first, the later of equals first (TFLite Micro's default)."),
    "best-fit": Rule(best_fit, "Largest first, each in the tightest gap that fits."),
}
