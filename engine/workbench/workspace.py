"""One person's state: a Setup with its history and its plan, the view of it, and the running jobs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec

from engine.common.progress import Progress
from engine.compiler.blueprint import make_blueprint
from engine.errors import InputError, OptionError
from engine.inputs import Inputs, random_inputs, read_inputs
from engine.ir import Graph
from engine.plan.plan import Plan
from engine.runtime.trace import Trace
from engine.timing import imported_backends
from engine.views.graph.diagram import Detail
from engine.views.parts.runs import Run, observed_run
from engine.views.parts.sheets import Enter
from engine.views.parts.subject import bodies_of, operand_in
from engine.workbench.background import INSTALLING, MEASURING, PLANNING, Background
from engine.workbench.building import Built, Decide, Times, build, stand_in, with_options
from engine.workbench.focus import Focus
from engine.workbench.history import History
from engine.workbench.jobs import message_for
from engine.workbench.setup import Setup
from engine.workbench.sources import LoadedModel, ModelSource, from_uploads
from engine.workbench.uploads import File, MissingFileError

__all__ = ["INSTALLING", "MEASURING", "PLANNING", "ShownBody", "Workspace"]

REWRITTEN = "-rewritten"
MOST_PLANS = 12  # kept for Undo; older ones are planned again

Value = TypeVar("Value")


@dataclass(frozen=True)
class ShownBody:
    title: str
    graph: Graph
    focus: Focus


class Workspace(Background):
    """`edit`, `undo` and `redo` are the only ways in which the set-up changes. `controls.py` has the larger edits."""

    def __init__(self, history: History, paths: bool = False, built: Built | None = None) -> None:
        """With `paths`, a set-up may name a file on this machine."""
        super().__init__()
        self.history, self.paths = history, paths
        self.built = built or self._build_or_stand_in(history.setup, None)
        self.view: dict[str, Any] = {}  # see `put`
        self.focus = Focus()
        self.bodies: list[ShownBody] = []  # the nested control-flow bodies that the user has entered, outermost first
        self.runs: list[Run] = []  # the last two
        self._run_inputs: object = None
        self._wanted = history
        self._plans = {history.setup.plan_key: self.built}

    @classmethod
    def of(cls, plan: Plan) -> "Workspace":
        """For a plan that was made in Python. Its graph, times and backend objects stay in memory."""
        setup = with_options(Setup(ModelSource(plan.model.name)), plan.options)
        backends = imported_backends(plan.options.times) | {b.name: b for b in plan.options.backends}
        return cls(
            History(setup), built=Built(setup, LoadedModel(plan.model), Times(plan.options.times, backends), plan)
        )

    @property
    def latest(self) -> History:
        """A change that is still being planned counts, so that a second quick change adds to it."""
        return self._wanted if PLANNING in self.jobs else self.history

    @property
    def setup(self) -> Setup:
        """The newest set-up, from which widgets are drawn. While it is being planned, `plan` is an older one's."""
        return self.latest.setup

    @property
    def plan(self) -> Plan:
        return self.built.plan

    @property
    def source(self) -> LoadedModel:
        return self.built.model

    @property
    def plan_before(self) -> Plan | None:
        """The plan that the last change replaced, if it is at hand and is of the same model."""
        earlier = self._plans.get(self.history.past[-1].setup.plan_key) if self.history.past else None
        return earlier.plan if earlier and earlier.model is self.source and not earlier.problem else None

    def edit(self, what: str, setup: Setup, then: Callable[[], object] | None = None) -> None:
        """Goes to another set-up, if it can be planned. `what` completes "Undo: …"."""
        self.go(self.latest.after(what, setup), f"Planning to {what}", then)

    def change(self, what: str, **changes: Any) -> None:
        """`changes` are arguments of `replan`, other than `times`."""
        if self.setup.model != self.built.setup.model:  # they are for a model that is being replaced
            return
        setup = self.setup
        if rewritten := changes.pop("model", None):
            name = f"{rewritten.name.removesuffix(REWRITTEN)}{REWRITTEN}.tflite"
            setup = setup.replace(model=from_uploads({name: rewritten.file}), shapes={}, inputs=())
        self.edit(what, setup.changed(self.plan.options, changes))

    def undo(self) -> None:
        self.go(self.latest.undone(), "Undoing", lenient=True)

    def redo(self) -> None:
        self.go(self.latest.redone(), "Redoing", lenient=True)

    def go(
        self,
        history: History,
        title: str,
        then: Callable[[], object] | None = None,
        lenient: bool = False,
        decide: Decide = make_blueprint,
    ) -> None:
        """A set-up that cannot be planned is refused, unless `lenient`. One whose model is gone is never refused."""
        setup, earlier = history.setup, self.built

        def work(_: Progress) -> Built:
            if lenient or (earlier.problem and setup.model == earlier.setup.model):
                return self._build_or_stand_in(setup, earlier)
            try:
                return build(setup, earlier, self.paths, decide)
            except MissingFileError as error:
                return stand_in(setup, str(error))

        def finish(built: Built) -> None:
            self._show(history, built)
            if then and not built.problem:
                then()

        self._wanted = history
        known = self._plans.get(setup.plan_key)
        if known and not known.problem and decide is make_blueprint:
            self.cancel(PLANNING)
            self.error = None
            finish(known)
        else:
            self.start(PLANNING, title, work, finish)

    def plan_of(self, setup: Setup) -> Plan:
        """Any set-up's plan, such as an earlier one to compare with."""
        known = self._plans.get(setup.plan_key)
        return (known if known and not known.problem else build(setup, self.built, self.paths)).plan

    def forget(self, file: File) -> None:
        """Removes an upload from the server, and the plans that were made from it."""
        file.forget()
        self._plans = {key: built for key, built in self._plans.items() if file.id.encode() not in key}
        if self.history.setup.plan_key not in self._plans:
            self.cancel(PLANNING)
            self._show(self.history, self._build_or_stand_in(self.history.setup, None))
        self._clear_results()

    def put(self, key: str, value: Any, what: str | None = None) -> None:
        """Keeps a page's own state, so that it is in links and saved set-ups, and survives a reload.

        `value` is anything that msgspec can write: JSON values, dataclasses, a `File`, a `ModelSource` or a `Setup`.
        With `what` it is a change that Undo takes back. Without, it is part of the view, as a tab or a draft is.
        None removes it.
        """
        values = {other: kept for other, kept in (self.setup.pages if what else self.view).items() if other != key}
        if value is not None:
            values[key] = msgspec.json.decode(msgspec.json.encode(value))
        if what:
            self.edit(what, self.setup.replace(pages=values))
        else:
            self.view = values

    def get(self, key: str, default: Value, kind: Any = None) -> Value:
        """What was `put`, as a `kind`: by default, the type of `default`. A link may hold anything, so this checks."""
        try:
            return msgspec.convert({**self.view, **self.setup.pages}[key], kind or type(default))
        except (KeyError, msgspec.ValidationError):
            return default

    def enter(self, entry: Enter, source: Focus) -> None:
        """Opens a body of the graph that `source` is the focus of."""
        outer = [] if source is self.focus else self.bodies
        self.bodies = [*outer, *(ShownBody(title, graph, Focus()) for title, graph in entry.path)]
        self.bodies[-1].focus.select(entry.selection, self.bodies[-1].graph)

    def written_view(self) -> dict[str, Any]:
        """The view, with the selection and the graph's level of detail."""
        detail = replace(self.focus.detail, around=None)
        self.put("detail", None if detail == Detail() else detail)
        self.put("select", self.focus.selection)
        self.put("bodies", [(body.title, body.focus.selection) for body in self.bodies] or None)
        return self.view

    def restore_view(self, view: dict[str, Any]) -> None:
        self.view = view
        self.focus.detail = replace(self.get("detail", Detail()), around=None)
        self.focus.select(self.get("select", "")[:16] or None, self.plan.graph)
        self.bodies, graph = [], self.plan.graph
        for title, selection in self.get("bodies", list[Any](), list[tuple[str, str | None]]):
            body = next(filter(None, (bodies_of(graph, index).get(title) for index in graph.operations)), None)
            if body is None:
                break
            self.bodies.append(ShownBody(title, body, Focus(selection)))
            graph = body

    @property
    def inputs(self) -> Inputs | None:
        """The set-up's inputs, or None for random ones."""
        return self.remembered("inputs", lambda: inputs_of(self.history.setup, self.plan.model))

    def fed(self) -> Inputs:
        return self.inputs or _random(self.plan.model)

    @property
    def run(self) -> Run | None:
        """The last run, if it was of the present plan and inputs."""
        is_current = self.runs and self._run_inputs == _input_choices(self.history.setup)
        return self.runs[-1] if is_current and self.runs[-1].plan is self.plan else None

    @property
    def trace(self) -> Trace | None:
        return self.run.trace if self.run else None

    def execute(self) -> None:
        plan, setup, wanted = self.plan, self.history.setup, operand_in(self.focus.selection)

        def work(progress: Progress) -> Run:
            return observed_run(plan, inputs_of(setup, plan.model) or _random(plan.model), wanted, progress)

        def finish(run: Run) -> None:
            if run.plan is not plan:
                self.error = "The inputs do not have the planned shapes. Give them again on the Tensors page."
                return
            self.runs = [*(replace(earlier, values={}) for earlier in self.runs[-1:]), run]
            self._run_inputs = _input_choices(setup)
            self._remembered.clear()

        self.start(MEASURING, "Running", work, finish)

    def choose_backends(self, names: Iterable[str]) -> None:
        before, after = self.setup.backends, list(names)
        if not after:
            raise OptionError("A plan needs a backend. Switch another one on first.")
        switched = [f"{name} on" for name in after if name not in before]
        switched += [f"{name} off" for name in before if name not in after]
        self.edit(
            f"switch {' and '.join(switched)}" if switched else "reorder the backends", self.setup.with_backends(after)
        )

    def _build_or_stand_in(self, setup: Setup, earlier: Built | None) -> Built:
        try:
            return build(setup, earlier, self.paths)
        except Exception as error:
            return stand_in(setup, message_for(error))

    def _show(self, history: History, built: Built) -> None:
        before, had_inputs = self.built, _input_choices(self.history.setup)
        self.history, self.built = history, built
        # Of other models, only the last plan is kept, because each holds its weights.
        plans = {key: kept for key, kept in self._plans.items() if kept.model is built.model or kept is before}
        plans.pop(history.setup.plan_key, None)
        self._plans = dict([*plans.items(), (history.setup.plan_key, built)][-MOST_PLANS:])
        if built.model is not before.model:
            self.cancel(MEASURING)
            self.runs, self.bodies = [], []
            self.focus = self.focus if before.problem else Focus()
        elif built is not before:
            self.focus.follow(before.plan, built.plan)
        if built is not before or had_inputs != _input_choices(history.setup):
            self._clear_results()
            self.focus.offers.clear()


def inputs_of(setup: Setup, model: Graph) -> Inputs | None:
    try:
        files = [(file.name, file.read()) for file in setup.inputs]
    except MissingFileError as error:
        raise InputError(f"The input {error} Upload it on the Tensors page, or run on random data there.") from None
    return read_inputs(model, files, setup.scaling, fill=True) if files else None


def _random(model: Graph) -> Inputs:
    return Inputs(random_inputs(model), ("The inputs are seeded random data.",))


def _input_choices(setup: Setup) -> object:
    return (setup.inputs, setup.scaling) if setup.inputs else None
