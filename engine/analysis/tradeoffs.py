"""The plans that trade latency against memory, found by planning again in other ways."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from engine.common.progress import Progress, silent
from engine.compiler.blueprint import Blueprint
from engine.compiler.options import VIEWS
from engine.errors import BudgetError


@dataclass(frozen=True)
class Tradeoff:
    label: str
    changes: Mapping[str, Any]  # `plan.replan(**changes)` gives it; empty for the plan itself
    predicted_us: float
    arenas: Mapping[str, int]  # bytes by backend
    on_frontier: bool = False  # no other is at least as fast and as small

    @property
    def arena_bytes(self) -> int:
        return sum(self.arenas.values())


def tradeoffs(plan: Blueprint, progress: Progress = silent) -> list[Tradeoff]:
    """Lists each distinct outcome once, with the fewest changes that give it. The fastest comes first.

    Pins and budgets stay as they are, and a plan that breaks a budget is left out.
    """
    outcomes: dict[tuple[float, int], Tradeoff] = {}
    variations = [(_label(changes), changes) for changes in _variations(plan)]
    for name, backend in plan.candidates.backends.items():
        variations += [(each.words, plan.options.swapping(name, each.backend)) for each in backend.tradeoff_variants()]
    for done, (label, changes) in enumerate(variations):
        progress(done / len(variations), f"Planning: {label}")
        try:
            other = plan.replan(**changes) if changes else plan
        except BudgetError:
            continue
        arenas = other.arena_sizes
        outcome = (round(other.predicted_us, 3), other.arena_bytes)
        outcomes.setdefault(outcome, Tradeoff(label, changes, other.predicted_us, arenas))
    points: list[Tradeoff] = []
    smallest = float("inf")
    for outcome in sorted(outcomes):
        points.append(replace(outcomes[outcome], on_frontier=outcome[1] < smallest))
        smallest = min(smallest, outcome[1])
    return points


def _variations(plan: Blueprint) -> list[dict[str, Any]]:
    options = plan.options
    if plan.memory.fixed:
        return [{}]
    names = [backend.name for backend in options.backends if not backend.fallback]
    overlap = len({backend.resource for backend in (plan.lowered.default, *options.backends)}) > 1
    schedulers = [options.scheduler, "best", *names] if len(names) > 1 else [options.scheduler]
    executors = [options.executor, "linear", "parallel"] if overlap else [options.executor]
    # Every variation uses all views and a good planner, since these cost no run time.
    lean = {"views": VIEWS, "planner": "optimal" if options.planner == "optimal" else "best"}
    variations: list[dict[str, Any]] = [{}]
    for scheduler, executor, reorder in product(schedulers, executors, (False, True)):
        choices = {"scheduler": scheduler, "executor": executor, "reorder": reorder, **lean}
        changes = {name: value for name, value in choices.items() if value != getattr(options, name)}
        if changes not in variations:
            variations.append(changes)
    return sorted(variations, key=len)


def _label(changes: Mapping[str, Any]) -> str:
    return ", ".join(_words(*change) for change in changes.items()) or "as planned"


def _words(option: str, value: Any) -> str:
    if option == "reorder":
        return "reordered" if value else "not reordered"
    return "all views" if option == "views" else f"{option} {value}"
