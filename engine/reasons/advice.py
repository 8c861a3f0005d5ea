"""Advice on what would make a plan faster. Each figure comes from planning again with the change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from engine.common.progress import Progress, silent
from engine.common.quantities import counted, duration
from engine.compiler.blueprint import Blueprint
from engine.errors import BackendError, BudgetError, LimitError, ModelError, OptionError
from engine.formats.tflite.declared_shapes import resized_input
from engine.formats.tflite.editing import Change, open_model
from engine.reasons.board import on_board
from engine.reasons.ideas import Idea, ideas_for
from engine.reasons.rewriting import Adapted, Offer, offers, outcome, refused_operators, substituted
from engine.reasons.wording import listed, sources_of

LEAST_GAIN = 0.005  # as a share of the latency
HARDWARE = ("support", "link", "chip")  # the kinds of advice that need another chip


@dataclass(frozen=True)
class Advice:
    kind: str  # "rewrite", "interface", "vela", "scheduler", "executor", "pin", "backend", "policy", or one of HARDWARE
    sentence: str
    saved_us: float
    predicted_us: float  # once it is applied
    changes: Mapping[str, Any]  # `plan.replan(**changes)` applies it
    parts: tuple[str, ...]  # the operators that it adds or the pins that it drops; the sentence may name only some
    fewer_fallbacks: int = 0  # if it changes the model: how many operations no longer fall back
    rewrites: tuple[Change, ...] = ()  # if it changes the model
    condition: str = ""  # the change in a few words, such as "with the parallel executor"
    outcome: str = ""  # the figures before and after, as a sentence

    @property
    def details(self) -> tuple[str, ...]:
        """What each rewrite does, and what the caller must do."""
        return tuple(f"{change.name}: {change.summary} {change.caller}".strip() for change in self.rewrites)

    @property
    def needs_another_chip(self) -> bool:
        return self.kind in HARDWARE


def advise(plan: Blueprint, progress: Progress = silent) -> tuple[Advice, ...]:
    """Changes to the model that remove fallbacks, then settings, then other chips; of these, the greatest saving first.

    Each stands alone: savings do not add up.
    """
    ideas = list(ideas_for(plan))
    useful: list[tuple[Idea, Advice]] = []
    for done, idea in enumerate(ideas):
        progress(done / len(ideas), f"Planning again {idea.condition}")
        advice = _try(plan, idea)
        # A combined change is shown only if it saves more than each of its parts.
        to_beat = max((earlier.saved_us for part, earlier in useful if idea.includes(part)), default=0.0)
        if advice and _is_gain(plan, advice, to_beat):
            useful.append((idea, advice))
    ranked = sorted((advice for _, advice in useful), key=lambda advice: (advice.needs_another_chip, -advice.saved_us))
    # A board's CPU is far slower than the times that stand in for it, so there every fallback counts.
    rewrites = (advice for advice in _model_changes(plan, progress) if on_board(plan) or _is_gain(plan, advice))
    return (*rewrites, *ranked)


def _is_gain(plan: Blueprint, advice: Advice, to_beat_us: float = 0) -> bool:
    return advice.saved_us > to_beat_us + LEAST_GAIN * plan.predicted_us


def _model_changes(plan: Blueprint, progress: Progress) -> Iterator[Advice]:
    """Each offer includes the substitutes, so one Apply gives the whole result."""
    chips = [backend.name for backend in plan.options.backends if backend.emulated and not backend.is_cpu]
    if plan.model.file is None or plan.model.subgraph or len(chips) != 1 or not refused_operators(plan, chips[0]):
        return
    try:
        start = Adapted(open_model(plan.model.file), plan, chips[0])
    except ModelError:  # a file that cannot be written again whole, such as Vela's own output
        return
    if plan.options.pins or resized_input(plan.model):
        return  # a changed model would be planned without them, so the figures could not be compared

    def advice(kind: str, condition: str, result: Adapted) -> Advice:
        changes, other = result.model.changes, result.plan
        names = tuple(change.name for change in changes)
        warning = ", which changes the inputs or outputs" if kind == "interface" else ""
        figures = outcome(start, result)
        sentence = f"Rewrite the model with {listed(names)}{warning}. {figures}"
        saved_us, fewer = plan.predicted_us - other.predicted_us, len(start.refused) - len(result.refused)
        return Advice(
            kind,
            sentence,
            saved_us,
            other.predicted_us,
            {"model": other.model},
            names,
            fewer,
            changes,
            condition,
            figures,
        )

    best = substituted(start, [], progress)
    found = [] if best is start else [("rewrite", "with substitutes for the refused operations", best)]
    found += [("interface", _condition(offer), offer.result) for offer in offers(best, [])]
    for kind, condition, result in found:
        if applied := _as_applied(plan, result):
            yield advice(kind, condition, applied)


def _as_applied(plan: Blueprint, result: Adapted) -> Adapted | None:
    """A rewrite is found with the best scheduler and no budget. Apply keeps the user's own, so its figures must too."""
    options = plan.options
    if options.scheduler in ("best", "optimal") and not options.budgets:
        return result
    try:
        return replace(result, plan=plan.replan(model=result.plan.model))
    except (BudgetError, OptionError):  # a manual schedule names the old operations
        return None


def _condition(offer: Offer) -> str:
    parts = {
        "substitutes": len(offer.result.model.changes) > len(offer.changes),
        "an integer interface": offer.integer_io,
        "the last steps in your own code": offer.cut,
    }
    return f"with {listed([words for words, applies in parts.items() if applies])}"


def _try(plan: Blueprint, idea: Idea) -> Advice | None:
    changes = dict(idea.changes)
    if plan.options.scheduler == "optimal":
        changes.setdefault("scheduler", "best")  # a long search for every idea would take minutes
    try:
        other = plan.replan(**changes)
    except (BackendError, BudgetError, LimitError):
        return None
    saved_us = plan.predicted_us - other.predicted_us
    before, after = len(plan.partitions), len(other.partitions)
    joined = f"{counted(before, 'partition')} would become {after:,} and " if after < before else ""
    times = f"{duration(other.predicted_us)} instead of {duration(plan.predicted_us)}"
    times += f", going by {listed(sources_of(other))} times."
    sentence = f"{idea.condition[0].upper()}{idea.condition[1:]}, {joined}{duration(saved_us)} would be saved: {times}"
    if idea.kind in HARDWARE:
        sentence += " This needs another chip."
    figures = f"That is {times}"
    if len(other.lowered.permutes) < len(plan.lowered.permutes):
        figures += f" It needs {counted(len(other.lowered.permutes), 'Permute')}, not {len(plan.lowered.permutes):,}."
    if changes != idea.changes:
        caveat = " That was planned with the scheduler 'best'; 'optimal' may save more."
        sentence, figures = sentence + caveat, figures + caveat
    parts = tuple(sorted(map(str, idea.parts)))
    return Advice(
        idea.kind,
        sentence,
        saved_us,
        other.predicted_us,
        idea.changes,
        parts,
        condition=idea.condition,
        outcome=figures,
    )
