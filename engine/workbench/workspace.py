"""One user's state in the app: a plan, its history, the selection and the running jobs."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from engine.backends import Backend, resolve, resolve_all
from engine.backends.choose import with_host_backends
from engine.backends.described import described_among
from engine.backends.opencl.install import install_driver
from engine.common.progress import Progress
from engine.compiler.blueprint import make_blueprint
from engine.inputs import Inputs, random_inputs
from engine.ir import Graph
from engine.measure.profiler import profile
from engine.passes import infer_shapes
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.plan.saving import open_plan
from engine.runtime.trace import Trace
from engine.timing import ExecTime, imported_backends, stored_times
from engine.timing.imported import updated_backends
from engine.views.parts.runs import Run, observed_run
from engine.views.parts.subject import operand_in
from engine.views.parts.what_if import with_backend, with_backends
from engine.workbench.focus import Focus
from engine.workbench.jobs import Job
from engine.workbench.sources import SUGGESTED_BACKENDS, UNFUSED, ModelSource

MOST_UNDOS = 30
MOST_REMEMBERED = 24
PLANNING, MEASURING, INSTALLING = "planning", "measuring", "installing"  # one job of each kind at a time

Value = TypeVar("Value")


@dataclass(frozen=True)
class UndoEntry:
    plan: Plan
    what: str  # the change that replaced this plan


@dataclass(frozen=True)
class Body:
    title: str
    graph: Graph
    focus: Focus


class Workspace:
    """Jobs compute changes and `settle` applies them, so a failed or cancelled job changes nothing."""

    # These are reset when a model is opened.
    source: ModelSource
    plan: Plan
    history: list[UndoEntry]
    runs: list[Run]  # the last two
    inputs: Inputs | None  # None for random ones
    kept: Plan | None  # to compare with
    focus: Focus
    bodies: list[Body]  # the nested control-flow bodies that the user has entered, outermost first

    def __init__(self, source: ModelSource) -> None:
        self.error: str | None = None
        self.jobs: dict[str, tuple[Job[Any], Callable[[Any], None]]] = {}
        self.analyses: dict[Hashable, Job[Any]] = {}
        self.imported = ExecTime()
        self.described: dict[str, Backend] = {}  # with the user's edits, kept even while they are switched off
        self._chose_backends = False
        self._switch_model((source, self._first_plan(source)))

    @property
    def trace(self) -> Trace | None:
        return self.run.trace if self.run else None

    @property
    def run(self) -> Run | None:
        """The last run of the present plan."""
        return next((run for run in reversed(self.runs) if run.plan is self.plan), None)

    def open(self, title: str, read: Callable[[], ModelSource]) -> None:
        def work(progress: Progress) -> tuple[ModelSource, Plan]:
            source = read()
            progress(0.5, "Planning")
            return source, self._first_plan(source)

        self.start(PLANNING, f"Opening {title}", work, self._switch_model)

    def change(self, what: str, **changes: Any) -> None:
        """`changes` are arguments of `compile`."""
        plan = self.plan
        self._plan_again(what, lambda: plan.replan(**changes))

    def choose_backends(self, names: Iterable[str]) -> None:
        plan, known = self.plan, imported_backends(self.plan.options.times) | self.described
        self._chose_backends = True

        def work() -> Plan:
            backends = resolve_all(names, known)
            return plan.replan(**with_backends(plan, backends), times=_stored(backends).merged(plan.options.times))

        self._plan_again("change the backends", work)

    def use_device(self, backend: Backend) -> None:
        """Replace the backend of the same name, and drop its times, which belong to another device."""
        changes = with_backend(self.plan, backend)
        backends = (*(other for other in self.plan.options.backends if other.name != backend.name), backend)
        self._chose_backends = True
        self.change("change the device", **changes, times=_stored(backends).merged(self.imported))

    def install_opencl(self, on_installed: Callable[[], None]) -> None:
        """Install a driver, then add opencl to the plan that is current then. The job's thread calls `on_installed`."""

        def work(progress: Progress) -> Backend:
            install_driver(progress)
            on_installed()
            return resolve("opencl")

        def finish(backend: Backend) -> None:
            times = _stored([*self.plan.options.backends, backend]).merged(self.plan.options.times)
            self.change("add opencl", **with_backend(self.plan, backend), times=times)

        self.start(INSTALLING, "Installing an OpenCL driver", work, finish)

    def reshape(self, shapes: dict[str, Any]) -> None:
        plan, self.inputs = self.plan, None
        self._plan_again(
            "change the shapes", lambda: Plan(make_blueprint(infer_shapes(plan.model, shapes), plan.options))
        )

    def restore(self, saved: bytes) -> None:
        model = self.plan.model
        self._plan_again("open a saved set-up", lambda: open_plan(saved, model))

    def import_times(self, times: ExecTime) -> None:
        self.imported = self.imported.merged(times)
        merged = self.plan.options.times.merged(times)
        self.described = {
            chip.name: chip for chip in described_among(updated_backends(self.described.values(), merged))
        }
        self.change("import times", times=merged, backends=updated_backends(self.plan.options.backends, merged))

    def undo(self) -> None:
        self.cancel(PLANNING)
        if self.history:
            earlier = self.history.pop().plan
            self.focus.follow(self.plan, earlier)
            self._show(earlier)

    def measure(self) -> None:
        plan, arrays = self.plan, self.inputs.arrays if self.inputs else None

        def work(progress: Progress) -> ExecTime:
            return profile(plan.model, plan.options.backends, progress, inputs=arrays, policy=plan.options.policy)

        def finish(times: ExecTime) -> None:
            self.change("measure", times=self.plan.options.times.merged(times))

        self.start(MEASURING, "Measuring every operation", work, finish)

    def execute(self) -> None:
        plan, wanted = self.plan, operand_in(self.focus.selection)

        def finish(run: Run) -> None:
            self.runs = [*(replace(earlier, values={}) for earlier in self.runs[-1:]), run]
            if run.plan is not plan and self.plan is plan:
                self._advance("plan for the inputs' shapes", run.plan)
            self._remembered.clear()

        self.start(MEASURING, "Running", lambda progress: observed_run(plan, self.fed(), wanted, progress), finish)

    def fed(self) -> Inputs:
        return self.inputs or Inputs(random_inputs(self.plan.model), ("The inputs are seeded random data.",))

    def start(self, kind: str, title: str, work: Callable[[Progress], Value], finish: Callable[[Value], None]) -> None:
        self.cancel(kind)
        self._drop_unfinished_analyses()  # they would slow the job down, and distort its measurements
        self.error = None
        self.jobs[kind] = (job := Job(title, work), finish)
        job.start()

    def cancel(self, kind: str) -> None:
        if kind in self.jobs:
            self.jobs.pop(kind)[0].cancel()

    def settle(self, wait: float = 0) -> None:
        """Apply the results of finished jobs. Wait up to `wait` seconds for a planning job to finish."""
        for kind in (MEASURING, PLANNING, INSTALLING):
            if kind == INSTALLING and len(self.jobs) > 1:
                break  # adding opencl now would cancel the user's own change
            if kind in self.jobs and self.jobs[kind][0].finished(wait if kind == PLANNING else 0):
                job, finish = self.jobs.pop(kind)
                if job.error is None:
                    finish(job.result)
                else:
                    self.error = job.error

    def remembered(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Caches the result of `make` until the plan or its run changes."""
        value = self._remembered.pop(key) if key in self._remembered else make()
        self._remembered[key] = value
        if len(self._remembered) > MOST_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return value

    def analysis(self, key: Hashable, title: str, work: Callable[[Progress], Value]) -> Job[Value]:
        """A job for a slow analysis of the current plan. The page starts it after drawing everything else."""
        if key not in self.analyses:
            if len(self.analyses) >= MOST_REMEMBERED:
                self.analyses.pop(next(iter(self.analyses))).cancel()
            self.analyses[key] = Job(title, work)
        return self.analyses[key]

    def _first_plan(self, source: ModelSource) -> Plan:
        if self._chose_backends:
            backends = self.plan.options.backends
        else:
            backends = resolve_all(SUGGESTED_BACKENDS.get(source.example or ""), self.described)
        policy = "debug" if source.example in UNFUSED else "fusion"
        return compile(source.graph, backends, _stored(backends).merged(self.imported), policy=policy)

    def _switch_model(self, opened: tuple[ModelSource, Plan]) -> None:
        self.cancel(MEASURING)
        self.source, plan = opened
        self.history, self.runs, self.bodies = [], [], []
        self.inputs = self.kept = None
        self.focus = Focus()
        self._show(plan)

    def _plan_again(self, what: str, work: Callable[[], Plan]) -> None:
        self.start(PLANNING, f"Planning again to {what}", lambda _: work(), lambda plan: self._advance(what, plan))

    def _advance(self, what: str, plan: Plan) -> None:
        self.history = [*self.history[1 - MOST_UNDOS :], UndoEntry(self.plan, what)]
        self.focus.follow(self.plan, plan)
        self._show(plan)

    def _show(self, plan: Plan) -> None:
        self.plan = plan
        self.described |= {b.name: b for b in described_among(plan.options.backends)}
        self._drop_unfinished_analyses()
        self.analyses = {}
        self._remembered: dict[Hashable, Any] = {}
        self.focus.offers.clear()

    def _drop_unfinished_analyses(self) -> None:
        for key in [key for key, job in self.analyses.items() if not job.finished()]:
            self.analyses.pop(key).cancel()


def _stored(backends: Iterable[Backend]) -> ExecTime:
    return stored_times(with_host_backends(backends))
