"""The rewrites that change no operator: their order, and where their tensors lie in the arena."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine.backends.micro.head import best_head, current_head, leanest_order
from engine.backends.micro.targets import HOST, MicroTarget
from engine.backends.micro.trials import Trial, runtime_name
from engine.common.limits import GIB, check_limit
from engine.diffing.outputs import RUNS, Agreement
from engine.fitting.pricing import Liveness
from engine.fitting.verdict import Verdict, computed, tried
from engine.formats.tflite.editing import Change, EditableModel
from engine.formats.tflite.offline_plan import names_operators_by_position, with_offline_plan
from engine.formats.tflite.records import Operator, Subgraph
from engine.memory import Arena


@dataclass(frozen=True)
class Arrangement:
    """A file with a memory plan spliced in."""

    verdict: Verdict  # on the copy
    changes: tuple[Change, ...] = ()
    agreement: Agreement | None = None  # None if the files were not run
    withheld: str = ""  # why the copy is the original, if it is


def reorder(model: EditableModel, target: MicroTarget = HOST) -> EditableModel:
    edited = replace(model, operators=_in_order(model, leanest_order(model)))
    before, after = (max(Liveness(each, target).during, default=0) for each in (model, edited))
    summary = f"Another order of the operations lowers the peak from {before:,} to {after:,} bytes."
    return edited.changed("reorder", summary) if after < before else model


def plan_arena(model: EditableModel, target: MicroTarget = HOST) -> EditableModel:
    """Gives each tensor an offset, unless the runtime's own planner does as well."""
    head, greedy = best_head(model, target), current_head(model, {}, target)
    if head.nbytes < greedy.nbytes:
        return replace(model, offsets=dict(head.tensor_offsets)).noted("plan", _packing(head, greedy))
    if not model.offsets:
        return model
    dropped = "The file's memory plan is gone, since the runtime's own is as small."
    return replace(model, offsets={}).noted("plan", dropped)


def arranged(original: Verdict, may_reorder: bool) -> Arrangement:
    """`plan` and `reorder` alone. They are spliced into the file's own bytes, so they suit a file of any schema.

    If TFLite Micro has loaded the original, the copy is tried too, and withheld if it is worse.
    """
    if original.unplannable:
        return Arrangement(original, withheld=original.unplannable)
    graph, target = original.graph, original.target
    given = tuple(range(len(graph.operators)))
    orders = {given: None}
    if may_reorder and not names_operators_by_position(original.data):
        orders[leanest_order(graph)] = None
    heads = {order: best_head(replace(graph, operators=_in_order(graph, order)), target) for order in orders}
    order, head = min(heads.items(), key=lambda each: each[1].nbytes)
    if original.has_plan and head.nbytes >= original.head.nbytes:
        return Arrangement(original, withheld="It has a plan of its own, and Glassrun found none with a smaller head.")

    check_limit("The arena's size in bytes", head.nbytes, 2 * GIB - 1)
    copy = computed(with_offline_plan(original.data, head.tensor_offsets, order), target)
    if len(copy.footprints) == 1:  # the search's own head says whether it is optimal
        copy = replace(copy, footprints=(replace(copy.footprint, head=head),))
    changes = [Change("plan", _packing(head, original.head))]
    if order != given:
        changes.insert(0, Change("reorder", "The operations run in another order, which needs less memory."))
    agreement = None
    if original.trial and original.trial.arena:
        copy = tried(copy, RUNS)
    if original.trial and copy.trial:
        if original.trial.outputs is not None and copy.trial.outputs is not None:
            agreement = Agreement.of(str(runtime_name()), zip(original.trial.outputs, copy.trial.outputs, strict=True))
        if harm := _harm(original.trial, copy.trial, agreement):
            return Arrangement(original, withheld=f"Glassrun's plan was tried in {runtime_name()}, and {harm}.")
    return Arrangement(copy, tuple(changes), agreement)


def _harm(before: Trial, after: Trial, agreement: Agreement | None) -> str:
    if after.arena is None or (after.outputs is None and before.outputs is not None):
        return f"the model failed with it ({after.failure})"
    if agreement and not agreement.identical:
        return "it changed the outputs"
    if before.arena and (after.arena.head > before.arena.head or after.arena.total > before.arena.total):
        return f"it needed a head of {after.arena.head:,} bytes and a total of {after.arena.total:,}"
    return ""


def _in_order(graph: Subgraph, order: Sequence[int]) -> list[Operator]:
    return [graph.operators[number] for number in order]


def _packing(head: Arena, before: Arena) -> str:
    return f"A memory plan in the file packs the head into {head.nbytes:,} bytes, instead of {before.nbytes:,}."
