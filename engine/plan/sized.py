"""A bounded plan that is run in its own arenas at one choice of sizes, in order to time or inspect it."""

from collections.abc import Mapping
from typing import Any

from engine.common.progress import Progress, silent
from engine.compiler.blueprint import Blueprint
from engine.ir import Array, Sizes
from engine.plan.plan import Plan
from engine.runtime.executable import Executable, Observer
from engine.runtime.session import Session
from engine.runtime.trace import Trace
from engine.shapes.bounds import checked_sizes


class SizedPlan(Plan):
    """Its inputs must have these sizes. A cache stays in place and holds zeros, whatever is given for it."""

    def __init__(self, blueprint: Blueprint, sizes: Sizes | None = None, session: Session | None = None) -> None:
        super().__init__(blueprint, session)
        self.sizes = checked_sizes(blueprint.model, sizes or {})
        self._all_sizes = {**{symbol.name: symbol.size for symbol in self.graph.symbols}, **self.sizes}
        self._executable: Executable | None = None

    def replan(self, **changes: Any) -> "SizedPlan":
        return SizedPlan(super().replan(**changes), self.sizes)

    def prepare(self, progress: Progress = silent) -> Executable:
        if self._executable is None:
            self._executable = super().prepare(progress)
            for past in self.lowered.caches:
                self._executable.fill_cache(past, 0)
        return self._executable

    def run(
        self, inputs: Mapping[str, Array], *, observer: Observer | None = None, poison: bool = False
    ) -> dict[str, Array]:
        if observer or poison:
            return self.prepare().inspect(inputs, observer, poison, self._all_sizes)
        return self.prepare().run(inputs, self._all_sizes)

    def trace(self, inputs: Mapping[str, Array]) -> Trace:
        return self.prepare().trace(inputs, self._all_sizes)
