"""Advice on what would make a plan faster. Each figure comes from planning again with the change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from engine.common.progress import Progress, silent
from engine.common.quantities import counted, duration
from engine.compiler.blueprint import Blueprint
from engine.errors import BudgetError, LimitError
from engine.reasons.ideas import Idea, ideas_for
from engine.reasons.wording import listed, sources_of

LEAST_GAIN = 0.005  # as a share of the latency


@dataclass(frozen=True)
class Advice:
    kind: str  # "support", "link", "scheduler", "executor", "pin", "backend" or "policy"
    sentence: str
    saved_us: float
    predicted_us: float  # once it is applied
    changes: Mapping[str, Any]  # `plan.replan(**changes)` applies it
    parts: tuple[str, ...]  # the operators that it adds or the pins that it drops; the sentence may name only some


def advise(plan: Blueprint, progress: Progress = silent) -> tuple[Advice, ...]:
    """The changes that save time, the greatest saving first. Each stands alone: savings do not add up."""
    ideas = list(ideas_for(plan))
    useful: list[tuple[Idea, Advice]] = []
    for done, idea in enumerate(ideas):
        progress(done / len(ideas), f"Planning again {idea.condition}")
        advice = _try(plan, idea)
        # A combined change is shown only if it saves more than each of its parts.
        to_beat = max((earlier.saved_us for part, earlier in useful if idea.includes(part)), default=0.0)
        if advice and advice.saved_us > to_beat + LEAST_GAIN * plan.predicted_us:
            useful.append((idea, advice))
    return tuple(sorted((advice for _, advice in useful), key=lambda advice: -advice.saved_us))


def _try(plan: Blueprint, idea: Idea) -> Advice | None:
    changes = dict(idea.changes)
    if plan.options.scheduler == "optimal":
        changes.setdefault("scheduler", "best")  # a long search for every idea would take minutes
    try:
        other = plan.replan(**changes)
    except (BudgetError, LimitError):
        return None
    saved_us = plan.predicted_us - other.predicted_us
    before, after = len(plan.partitions), len(other.partitions)
    joined = f"{counted(before, 'partition')} would become {after:,} and " if after < before else ""
    sentence = (
        f"{idea.condition[0].upper()}{idea.condition[1:]}, {joined}{duration(saved_us)} would be saved: "
        f"{duration(other.predicted_us)} instead of {duration(plan.predicted_us)}, "
        f"going by {listed(sources_of(other))} times."
    )
    if changes != idea.changes:
        sentence += " That was planned with the scheduler 'best'; 'optimal' may save more."
    return Advice(idea.kind, sentence, saved_us, other.predicted_us, idea.changes, tuple(sorted(map(str, idea.parts))))
