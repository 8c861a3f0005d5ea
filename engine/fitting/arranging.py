"""The rewrites that change no operator: their order, and where their tensors lie in the arena."""

from dataclasses import replace

from engine.backends.micro.head import best_plan, current_plan, leanest_order
from engine.fitting.pricing import Liveness
from engine.formats.tflite.editing import EditableModel


def reorder(model: EditableModel) -> EditableModel:
    edited = replace(model, operators=[model.operators[n] for n in leanest_order(model)])
    before, after = (max(Liveness(each).during, default=0) for each in (model, edited))
    summary = f"Another order of the operations lowers the peak from {before:,} to {after:,} bytes."
    return edited.changed("reorder", summary) if after < before else model


def plan_arena(model: EditableModel) -> EditableModel:
    """Gives each tensor an offset, unless the runtime's own planner does as well."""
    plan, greedy = best_plan(model, reorder=False), current_plan(model, ()).allocation.size
    if plan.allocation.size >= greedy:
        dropped = "The file's memory plan is gone, since the runtime's own is as small."
        return replace(model, offsets={}).noted("plan", dropped) if model.offsets else model
    offsets = {int(name[1:]): offset for name, offset in plan.offsets.items() if name.startswith("%")}
    summary = f"A memory plan in the file packs the head into {plan.allocation.size:,} bytes, instead of {greedy:,}."
    return replace(model, offsets=offsets).noted("plan", summary)
