"""The advice on screen: the best piece as one short sentence, and the others behind a click."""

from collections.abc import Sequence

from engine.common.quantities import counted, duration, percent
from engine.compiler.blueprint import Blueprint
from engine.formats.tflite.editing import Change
from engine.reasons import Advice
from engine.reasons.wording import sources_of
from engine.schedule import SCHEDULERS
from engine.timing import Source
from engine.views.parts import text
from engine.views.parts.sheets import Cell, Replan, SheetPart, fold, muted


def best_first(plan: Blueprint, advice: Sequence[Advice]) -> list[Advice]:
    """What needs another chip comes last. Where a board's CPU has no times, fallbacks count before time."""

    def rank(piece: Advice) -> tuple[bool, int, float]:
        return piece.needs_another_chip, -piece.fewer_fallbacks if _has_stand_ins(plan) else 0, -piece.saved_us

    return sorted(advice, key=rank)


def leading_advice(plan: Blueprint, piece: Advice) -> SheetPart:
    reason = "" if piece.rewrites else piece.outcome
    if _has_stand_ins(plan) and piece.fewer_fallbacks:
        gain = f"the CPU gets {counted(piece.fewer_fallbacks, 'fewer operation')}"
        reason = "The board's CPU is far slower than the times that stand in for it here."
    else:
        would = "would take" if piece.needs_another_chip else "takes"
        gain = f"the model {would} {percent(piece.saved_us, plan.predicted_us)} less time"
    sentence = f"{_capitalised(piece.condition)}, {gain}."
    return SheetPart(sentence, [f"{reason} {_price(piece)}".strip()], buttons=[_apply(piece)], is_lead=True)


def advice_details(plan: Blueprint, piece: Advice) -> list[SheetPart]:
    """What the piece changes. Its leading sentence has the figures of all but a rewrite."""
    if piece.rewrites:
        return [SheetPart(paragraphs=[piece.outcome]), *change_parts(piece.rewrites)]
    if piece.kind == "scheduler" and (now := plan.options.scheduler) in SCHEDULERS:
        return [SheetPart(paragraphs=[f"Now, {now}: {SCHEDULERS[now]}", f"Then, best: {SCHEDULERS['best']}"])]
    return []


def other_advice(plan: Blueprint, piece: Advice) -> SheetPart:
    gain = text.signed(-piece.saved_us, duration)
    if _has_stand_ins(plan) and piece.fewer_fallbacks:
        gain = f"{text.MINUS}{counted(piece.fewer_fallbacks, 'fallback')}"
    figures = [] if piece.rewrites else [SheetPart(paragraphs=[f"{piece.outcome} {_price(piece)}"])]
    answer = muted(gain) if piece.needs_another_chip else Cell(gain, tone="good")
    return fold(_capitalised(piece.condition), answer, [*figures, *advice_details(plan, piece)], [_apply(piece)])


def change_parts(changes: Sequence[Change]) -> list[SheetPart]:
    """What rewrites did to a model, and what that asks of the code that runs it."""
    duties = [change.caller for change in changes if change.caller]
    return [
        SheetPart("The changes to the model", [change.summary for change in changes]),
        SheetPart("What your code must do", duties or ["Nothing. The inputs and outputs are the same."]),
    ]


def _has_stand_ins(plan: Blueprint) -> bool:
    return Source.STAND_IN in sources_of(plan)


def _price(piece: Advice) -> str:
    if piece.needs_another_chip:
        return "This needs another chip."
    if piece.kind == "interface":
        return "This makes a changed copy of the model, and your code must change with it."
    return "This makes a changed copy of the model, which your code runs as before." if piece.rewrites else ""


def _apply(piece: Advice) -> Cell:
    if piece.rewrites:
        return Cell("Apply", action=Replan("rewrite the model", {**piece.changes, "rewrites": piece.rewrites}))
    return Cell("Apply", action=Replan(f"apply the advice on the {piece.kind}", piece.changes))


def _capitalised(words: str) -> str:
    return words[0].upper() + words[1:]
