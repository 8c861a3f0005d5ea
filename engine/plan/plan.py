"""A Plan: every decision about how a model runs, and the means to run just that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from threading import Lock
from typing import Any

import numpy as np

from engine.common.display import Displayed
from engine.common.files import write_file
from engine.common.progress import Progress, silent
from engine.compiler.arenas.allocation import MemoryPlan
from engine.compiler.candidates import Candidates
from engine.compiler.lowering import Lowered
from engine.compiler.options import Options
from engine.compiler.placement import Placement
from engine.compiler.simulation import Span
from engine.inputs import check_inputs
from engine.inputs.checking import model_inputs
from engine.ir import Array, Graph, OperationIndex, Shape
from engine.partition import Partition
from engine.runtime.executable import Executable, Observer, States
from engine.runtime.trace import Trace

MOST_RESHAPED_PLANS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """Made by `compile`. It touches no device and allocates nothing until it first runs."""

    model: Graph  # as it was loaded
    candidates: Candidates
    placement: Placement
    lowered: Lowered
    timeline: Mapping[OperationIndex, Span]  # predicted, in execution order
    memory: MemoryPlan

    _states: States = field(default_factory=dict, init=False)
    _lock: Lock = field(default_factory=Lock, init=False)
    _executables: list[Executable] = field(default_factory=list, init=False)
    _reshaped: dict[tuple[Shape, ...], "Plan"] = field(default_factory=dict, init=False)

    @property
    def options(self) -> Options:
        return self.candidates.options

    @property
    def graph(self) -> Graph:
        """Units and Permutes, in execution order."""
        return self.lowered.graph

    @cached_property
    def predicted_us(self) -> float:
        return max((span.end_us for span in self.timeline.values()), default=0.0)

    @property
    def arena_bytes(self) -> int:
        return self.memory.nbytes

    @cached_property
    def partitions(self) -> tuple[Partition, ...]:
        return self.candidates.units.partitions(self.placement.backends)

    def replan(self, **changes: Any) -> "Plan":
        """Another plan with some arguments of `compile` changed. Only what follows from them is computed again."""
        from engine.plan.compiling import changed_options, make_plan

        return make_plan(self.model, changed_options(self.options, changes), self.candidates)

    def prepare(self, progress: Progress = silent) -> Executable:
        """Allocate the arenas and compile the kernels now, rather than in the first run."""
        with self._lock:
            if not self._executables:
                executable = Executable(self.lowered, self.memory, self.options.executor, progress, self._states)
                self._executables.append(executable)
            return self._executables[0]

    def run(
        self, inputs: Mapping[str, Array], *, observer: Observer | None = None, poison: bool = False
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order. Other sizes of symbolic dimensions are planned for afresh.

        For debugging, `observer` is shown each tensor as it is made, and `poison` overwrites dead arena bytes.
        Either makes the run go one step at a time.
        """
        checked = check_inputs(self.model, inputs)
        executable = self.fitting(checked).prepare()
        return executable.inspect(checked, observer, poison) if observer or poison else executable.run(checked)

    def trace(self, inputs: Mapping[str, Array]) -> Trace:
        """Run, timing every operation."""
        checked = check_inputs(self.model, inputs)
        return self.fitting(checked).prepare().trace(checked)

    def reset(self) -> None:
        """Put every state, such as an LSTM's, back to its first value."""
        for plan in (self, *self._reshaped.values()):
            for executable in plan._executables:
                executable.reset()

    def fitting(self, inputs: Mapping[str, Array]) -> "Plan":
        """The plan that runs these inputs: this one, unless their shapes differ from those it was made for."""
        from engine.passes import infer_shapes
        from engine.plan.compiling import make_plan

        sized = [operand for operand in model_inputs(self.model) if not operand.dtype.hasobject]
        shapes = tuple(np.shape(inputs[operand.name]) for operand in sized)
        if shapes == tuple(operand.shape for operand in sized):
            return self
        with self._lock:
            plan = self._reshaped.pop(shapes, None)
            if plan is None:
                by_name = {operand.name: shape for operand, shape in zip(sized, shapes, strict=True)}
                plan = make_plan(infer_shapes(self.model, by_name), self.options)
                object.__setattr__(plan, "_states", self._states)
            self._reshaped[shapes] = plan
            if len(self._reshaped) > MOST_RESHAPED_PLANS:
                del self._reshaped[next(iter(self._reshaped))]
            return plan

    def to_dict(self) -> dict[str, Any]:
        """The whole plan as JSON values; docs/python.md lists the keys."""
        from engine.plan.plan_dict import plan_dict

        return plan_dict(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the set-up and its decisions, for `engine.open_plan`."""
        from engine.plan.saving import plan_text

        write_file(path, plan_text(self))

    def __repr__(self) -> str:
        counts = f"{len(self.lowered.units)} units, {len(self.lowered.permutes)} Permutes"
        return f"<Plan {self.model.name!r}: {counts}, {self.predicted_us:.0f} µs predicted, {self.arena_bytes:,} bytes>"
