"""`rewrite --for`: the changes that leave fewer of a model's operations off an accelerator."""

from dataclasses import dataclass

from engine.backends import BackendChoice
from engine.common.quantities import counted
from engine.diffing.outputs import Agreement, compare_outputs
from engine.formats.tflite.editing import EditableModel
from engine.formats.tflite.writer import write
from engine.frontend.loading import load
from engine.plan.compiling import compile
from engine.reasons import fallbacks
from engine.reasons.rewriting import Adapted, Offer, offers, outcome, substituted
from engine.rewrites import boundary


@dataclass(frozen=True)
class Adaptation:
    before: Adapted
    after: Adapted
    offers: tuple[Offer, ...]  # what would leave fewer still, if the caller's code changed too
    # At the tensors that were rewritten. An ARG_MAX after them would hide their differences from the outputs.
    inner: Agreement | None
    failures: tuple[str, ...]

    @property
    def sentences(self) -> list[str]:
        after = self.after
        if after is not self.before:
            sentences = [outcome(self.before, after)]
        elif after.refused:
            sentences = [f"No rewrite that keeps the inputs and outputs moves an operation onto {after.backend}."]
        else:
            sentences = [f"Every operation runs on {after.backend} already."]
        if self.inner and not self.inner.failure:
            gap = f"differ by at most {counted(self.inner.steps, 'step')}" if self.inner.steps else "are the same"
            sentences.append(f"On random inputs, the values of the rewritten tensors {gap}.")
        refused = (each for each in fallbacks(after.plan) if each.backend == after.backend)
        sentences += [f"  {counted(len(each.units), 'operation')} left: {each.reason}." for each in refused]
        for offer in self.offers:
            sentences.append(f"Offered, but not made: {offer.options}")
            sentences += [f"  {change.summary} {change.caller}" for change in offer.changes]
            sentences.append(f"  {outcome(after, offer.result)}")
        return [*sentences, *self.failures]


def adapt(original: bytes, edited: EditableModel, backend: BackendChoice) -> tuple[EditableModel, Adaptation]:
    """`edited` is the original with the changes that the user asked for."""
    plan = compile(load(original), [backend])
    before = Adapted(edited, plan, plan.options.backends[0].name)
    failures: list[str] = []
    after = substituted(before.edited(edited) if edited.changes else before, failures)
    inner = None
    if rewritten := sorted(after.inexact.intersection(after.model.producers())):
        probe = boundary.cut(after.model, rewritten)
        inner = compare_outputs(original, write(probe), edited=probe)
    return after.model, Adaptation(before, after, tuple(offers(after, failures)), inner, tuple(failures))
