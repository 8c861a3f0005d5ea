"""Changes to a TFLite model that move its operations onto an accelerator. Each is planned, and kept only if it does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from engine.common.progress import Progress, silent
from engine.common.quantities import counted, duration, size
from engine.compiler.blueprint import Blueprint, make_blueprint
from engine.errors import BackendError
from engine.formats.tflite.editing import Change, EditableModel
from engine.formats.tflite.writer import write
from engine.frontend.loading import load
from engine.rewrites import boundary
from engine.rewrites.postprocessing import postprocessing_cut
from engine.rewrites.substitutes import SUBSTITUTES, Substitute


@dataclass(frozen=True)
class Adapted:
    """A model, and its plan on the accelerator."""

    model: EditableModel
    plan: Blueprint
    backend: str
    inexact: frozenset[int] = frozenset()  # the tensors whose values a substitute may have changed

    @property
    def refused(self) -> frozenset[int]:
        return refused_operators(self.plan, self.backend)

    @property
    def elsewhere(self) -> int:
        """How many of the file's operators the plan runs on other backends, whether refused or only faster there."""
        if self.plan.compilation:
            return len(self.refused)
        lowered = self.plan.lowered
        units = (unit for index, unit in lowered.units.items() if lowered.backends[index].name != self.backend)
        return len({origin.index for unit in units for origin in unit.operation.origins})

    @property
    def is_idle(self) -> bool:
        """Whether the accelerator can do none of the work, as with a float model on an NPU for integers."""
        if self.plan.compilation:
            return not self.plan.compilation.total_cycles
        return not any(self.backend in times for times in self.plan.candidates.times.values())

    def edited(self, model: EditableModel) -> "Adapted":
        """Pins name the old operators, and a budget would hide what a change costs, so both are left out."""
        original = self.plan.model
        graph = load(write(model)).replace(name=original.name, copied_from=original.copied_from or original.digest)
        options = replace(self.plan.options, scheduler="best", pins={}, budgets={}).without_search()
        return Adapted(model, make_blueprint(graph, options), self.backend, self.inexact)


@dataclass(frozen=True)
class Offer:
    """A change of the inputs or outputs. It is never made unasked, since the caller's code must change with it."""

    integer_io: bool
    cut: tuple[int, ...]  # by the original file's indices
    changes: tuple[Change, ...]
    result: Adapted

    @property
    def options(self) -> str:
        """The options of `rewrite` that take it."""
        cuts = [f"--cut %{index}" for index in self.cut]
        return " ".join(["--integer-io", *cuts] if self.integer_io else cuts)


def refused_operators(plan: Blueprint, backend: str) -> frozenset[int]:
    """The indices of the file's operators that the backend cannot run."""
    if plan.compilation:
        return frozenset(plan.compilation.refused)
    refused = (
        op for op in plan.candidates.units.source.operations.values() if backend in plan.candidates.refusals(op.index)
    )
    return frozenset(origin.index for operation in refused for origin in operation.origins)


def substituted(start: Adapted, failures: list[str], progress: Progress = silent) -> Adapted:
    """The model with every substitute that leaves fewer operators refused. `failures` gains those that fail."""
    best = start
    for done, substitute in enumerate(SUBSTITUTES):
        progress(done / len(SUBSTITUTES), f"Trying {substitute.name}")
        best = _with_substitute(best, substitute, failures)
    return best


def offers(start: Adapted, failures: list[str]) -> Iterator[Offer]:
    """Integer inputs and outputs, a cut, then both. Each must leave fewer operators refused than those before."""
    if not start.refused:
        return
    fewest, cut = len(start.refused), postprocessing_cut(start.model, start.refused)
    for integer_io, ends in dict.fromkeys([(True, ()), (False, cut), (True, cut)]):
        model = boundary.cut(start.model, ends) if ends else start.model
        if integer_io:
            with_integers = boundary.integer_io(model)
            if with_integers is model:  # it has no float ports to replace
                continue
            model = with_integers
        result = None if model is start.model else _tried(start, model, failures)
        if result and len(result.refused) < fewest and not result.is_idle:
            fewest = len(result.refused)
            yield Offer(integer_io, ends, model.changes[len(start.model.changes) :], result)


def outcome(before: Adapted, after: Adapted) -> str:
    """What a change does to the plan, as a sentence."""
    old, new = before.plan, after.plan
    left = f"{counted(after.elsewhere, 'operation')} off {after.backend}, instead of {before.elsewhere:,}"
    was, now = old.compilation, new.compilation
    if was and now:
        return (
            f"{now.version} then leaves {left}. It estimates {duration(now.npu_us)} on the NPU and "
            f"{size(new.arena_bytes)} of tensors, instead of {duration(was.npu_us)} and {size(old.arena_bytes)}."
        )
    times = f"{duration(new.predicted_us)} instead of {duration(old.predicted_us)}"
    if after.elsewhere == len(after.refused):
        return f"That leaves {left}, and should take {times}."
    refused = f"{counted(len(after.refused), 'operation')}, instead of {len(before.refused):,}"
    return (
        f"{after.backend} then refuses {refused}. The scheduler puts {after.elsewhere:,} on other backends, and the "
        f"model should take {times}."
    )


def _with_substitute(start: Adapted, substitute: Substitute, failures: list[str]) -> Adapted:
    """Where the new operators are refused too, the old one stays."""
    refused, operators = start.refused, start.model.operators
    unwanted = {index for n in refused for index in operators[n].outputs}
    sites = {n for n, operator in enumerate(operators) if n in refused or unwanted.intersection(operator.inputs)}
    while True:
        model, new = substitute.applied(start.model, sorted(sites))
        if not new or (trial := _tried(start, model, failures)) is None:
            return start
        still_refused = {model.operators[n] for n in trial.refused}
        # A reader of a refused operator is replaced only to make that operator unnecessary.
        written = {index for operator in still_refused for index in operator.outputs}
        sites = {
            n
            for n, replacement in new.items()
            if still_refused.isdisjoint(replacement) and (n in refused or (unwanted - written) & {*operators[n].inputs})
        }
        if sites == new.keys():
            inexact = trial.inexact.union(*(operators[n].outputs for n in sites if not substitute.exact))
            return replace(trial, inexact=inexact) if len(trial.refused) < len(refused) else start


def _tried(start: Adapted, model: EditableModel, failures: list[str]) -> Adapted | None:
    try:
        return start.edited(model)
    except BackendError as error:  # Vela cannot compile every valid model
        failures.append(f"{model.changes[-1].name} was tried and left out. {error}")
        return None
