"""What would make a plan faster. Ideas are cheap; each figure comes from really planning again."""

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
    parts: tuple[str, ...]  # all the skills that it adds or the pins that it drops; the sentence may name only some


def advise(plan: Blueprint, progress: Progress = silent) -> tuple[Advice, ...]:
    """The changes that save time, the greatest saving first. Each stands alone: savings do not add up."""
    ideas = list(ideas_for(plan))
    found: list[tuple[Idea, Advice]] = []
    for done, idea in enumerate(ideas):
        progress(done / len(ideas), f"Planning again {idea.condition}")
        advice = _try(plan, idea)
        # It is worth telling only if it does more than any of its parts alone.
        to_beat = max((earlier.saved_us for part, earlier in found if idea.includes(part)), default=0.0)
        if advice and advice.saved_us > to_beat + LEAST_GAIN * plan.predicted_us:
            found.append((idea, advice))
    return tuple(sorted((advice for _, advice in found), key=lambda advice: -advice.saved_us))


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
    return Advice(idea.kind, sentence, saved_us, other.predicted_us, changes, tuple(sorted(map(str, idea.parts))))
