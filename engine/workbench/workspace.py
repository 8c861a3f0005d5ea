"""One tab's state: a Setup with its history and its plan, the View of it, its Person, and the running jobs."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from engine.common.progress import Progress
from engine.compiler.blueprint import make_blueprint
from engine.errors import OptionError
from engine.formats.tflite.editing import Change
from engine.inputs import Inputs
from engine.plan.plan import Plan
from engine.runtime.trace import Trace
from engine.timing import imported_backends
from engine.views.graph.diagram import Detail
from engine.views.graph.stages import LOWERED, stage_with, stages
from engine.views.parts.runs import Run, observed_run
from engine.views.parts.sheets import Enter
from engine.views.parts.subject import Subject, operand_in
from engine.workbench.background import INSTALLING, MEASURING, PLANNING, Background
from engine.workbench.building import Built, Decide, Times, build, stand_in, with_options
from engine.workbench.carrying import carried, left_behind
from engine.workbench.chips import Chip
from engine.workbench.focus import Focus, key_of
from engine.workbench.history import History, HistoryEntry
from engine.workbench.inputs import input_choices, inputs_of, seeded_inputs
from engine.workbench.jobs import message_for
from engine.workbench.person import Person
from engine.workbench.setup import Setup
from engine.workbench.sources import REWRITTEN, LoadedModel, ModelSource
from engine.workbench.uploads import File, MissingFileError, files_in
from engine.workbench.view import ShownBody, View, bodies_shown

__all__ = ["INSTALLING", "MEASURING", "PLANNING", "Workspace"]

MOST_STATES, LONGEST_STATE = 48, 2000
MOST_PLANS = 12  # kept for Undo; older ones are planned again

Value = TypeVar("Value")


class Workspace(Background):
    """`edit`, `undo` and `redo` are the only ways in which the set-up changes. `controls.py` has the larger edits.

    Its set-ups can read only the files that its person owns.
    """

    def __init__(
        self, history: History, paths: bool = False, built: Built | None = None, person: Person | None = None
    ) -> None:
        """With `paths`, a set-up may name a file on this machine."""
        super().__init__()
        self.person, self.paths = person or Person(), paths
        self.history = self._wanted = self.person.holding(history)
        self.built = built or self._build_or_stand_in(self.history.setup, None)
        self.notice: str | None = None  # about the last change, where it did more than its name says
        self.view = View()
        self.focus = Focus()
        self.bodies: list[ShownBody] = []  # the nested control-flow bodies that the user has entered, outermost first
        self.runs: list[Run] = []  # the last two
        self._run_inputs: object = None
        self._plans = {self.history.setup.plan_key: self.built}
        self._claims = self.person.own.claims  # as they were when the history last followed them
        self._untried: list[File] = []  # new uploads, which go again if they are refused

    @classmethod
    def of(cls, plan: Plan) -> "Workspace":
        """For a plan that was made in Python. Its graph, times and backend objects stay in memory."""
        setup = with_options(Setup(ModelSource(plan.model.name)), plan.options)
        backends = imported_backends(plan.options.times) | {b.name: b for b in plan.options.backends}
        built = Built(setup, LoadedModel(plan.model), Times(plan.options.times, backends), plan)
        space = cls(History(setup), built=built)
        weakref.finalize(space, space.person.leave)  # no browser will come back for its changed copies
        return space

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

    @property
    def chips(self) -> dict[str, Chip]:
        """The person's own, and the set-up's. Under one name, it is the set-up's."""
        return self.person.own.chips | self.setup.chips

    def edit(
        self,
        what: str,
        setup: Setup,
        then: Callable[[], object] | None = None,
        notice: str | None = None,
        deletes: str | None = None,
    ) -> None:
        """Goes to another set-up, if it can be planned. `what` completes "Undo: …".

        The person's own chips follow the set-up's copies of them. `deletes` names one that goes.
        """
        own = self.person.own
        switched_on = {
            name: chip for name, chip in own.chips.items() if name in {*setup.backends} - {*self.setup.backends}
        }
        setup = setup.replace(chips=switched_on | setup.chips)
        chips = own.chip_changes(self.chips, setup.chips | ({deletes: None} if deletes else {}))
        self.person.update(lambda own: own.with_chips(chips))
        history = self.person.holding(self.latest).after(what, setup, chips)
        self.go(history, f"Planning to {what}", then, notice=notice)

    def change(self, what: str, rewrites: tuple[Change, ...] = (), **changes: Any) -> None:
        """`changes` are arguments of `replan`, other than `times`. `rewrites` say how a new `model` was made."""
        if self.setup.model != self.built.setup.model:  # they are for a model that is being replaced
            return
        rewritten = changes.pop("model", None)
        setup, notice = self.setup.changed(self.plan.options, changes), None
        if rewritten:
            name = f"{rewritten.name.removesuffix(REWRITTEN)}{REWRITTEN}.tflite"
            copy = self.upload(name, rewritten.file, made_from=next(iter(setup.model.files), None))
            # Advice drops the plan's pins, which are by the old indices. The set-up's follow their operations.
            setup = setup.replace(pins=self.setup.pins)
            setup = carried(setup, self.source.graph, ModelSource(name, files=(copy,)), rewritten)
            notice = left_behind(self.setup, setup, "the changed model has no place for that")
            original = self.setup.original if self.setup.changes else self.setup.model
            setup = setup.replace(original=original, changes=(*self.setup.changes, *rewrites))
        self.edit(what, setup, notice=notice)

    def undo(self) -> None:
        self._step(self.latest.past, self.latest.undone(), "Undoing")

    def redo(self) -> None:
        self._step(self.latest.future, self.latest.redone(), "Redoing")

    def go(
        self,
        history: History,
        title: str,
        then: Callable[[], object] | None = None,
        lenient: bool = False,
        decide: Decide = make_blueprint,
        notice: str | None = None,
    ) -> None:
        """A set-up that cannot be planned is refused, unless `lenient`. One whose model is gone is never refused."""
        history = self.person.holding(history)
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
            self.notice = notice
            if then and not built.problem:
                then()

        self._wanted, self.notice = history, None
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

    def upload(self, name: str, data: bytes, made_from: File | None = None) -> File:
        """Keeps a file for the person. A new one goes again unless a set-up takes it."""
        owned = self.person.own.claims
        file = self.person.upload(name, data, made_from)
        if file.id not in owned:
            self._untried.append(file)
        elif any(job.error for job in self.analyses.values()):  # it may have been damaged
            self._clear_results()
        return file

    def settle(self, wait: float = 0) -> None:
        super().settle(wait)
        if self._untried and not self.jobs.keys() - {MEASURING, INSTALLING}:
            taken = {file.id for file in files_in(self.history)}
            refused, self._untried = [file for file in self._untried if file.id not in taken], []
            for file in refused:
                self.person.forget(file)
        if PLANNING not in self.jobs and self._claims != self.person.own.claims:
            self._follow_claims()

    def put(self, key: str, value: Any, per_model: bool = False) -> None:
        """Keeps a part of the view, such as a tab or a zoom. It survives a reload, and goes into links.

        None removes it. `per_model` is for what means nothing once another model is open. A choice that Undo takes
        back is a field of `Setup`, and what must stay out of links is given to `person.put`.
        """
        self.view = self.view.with_value(key, value, per_model)

    def get(self, key: str, default: Value, kind: Any = None) -> Value:
        """What was `put`, as a `kind`: by default, the type of `default`."""
        return self.view.get(key, default, kind)

    def enter(self, entry: Enter, source: Focus) -> None:
        """Opens a body of the graph that `source` is the focus of."""
        outer = [] if source is self.focus else self.bodies
        self.bodies = [*outer, *(ShownBody(title, graph, Focus()) for title, graph in entry.path)]
        self.bodies[-1].focus.select(entry.selection, Subject(self.bodies[-1].graph))
        if not outer:  # each stage has its own form of a body
            stage = stage_with(self.plan, self.bodies[0].graph, self.stage)
            self.put("stage", None if stage == LOWERED else stage)

    @property
    def stage(self) -> str:
        """The one that the Graph page shows."""
        stage = self.get("stage", LOWERED)
        return stage if stage in stages(self.plan) else LOWERED

    @property
    def subject(self) -> Subject:
        return self.remembered(partial(Subject.of, self.plan))

    def states(self, key: str) -> dict[str, Any]:
        return self.get(key, {}, dict[str, Any])

    def keep_states(self, key: str, sent: object) -> None:
        """Adds a viewer's zoom, tabs and the like to the view. The oldest go, so that a link stays short."""
        states = self.states(key)
        for name, state in sent.items() if isinstance(sent, dict) else ():
            states.pop(name, None)
            if len(name) + len(str(state)) <= LONGEST_STATE:
                states[name] = state
        self.put(key, dict(list(states.items())[-MOST_STATES:]) or None, per_model=True)

    def written_view(self) -> View:
        """The view, with the selection and the graph's level of detail. Without a detail, the selection decides."""
        focus, inner = self.focus, self.bodies[-1].focus.detail if self.bodies else Detail()
        is_implied = focus.detail == Detail() == focus.revealing(self.subject)
        return self.view.replace(
            selection=focus.selection,
            detail=None if is_implied else replace(focus.detail, around=None),
            bodies=tuple((body.title, body.focus.selection) for body in self.bodies),
            body_detail=None if inner == Detail() else inner,
        )

    def restore_view(self, view: View) -> None:
        self.view = view
        self.focus.selection, self.focus.detail = key_of(view.selection) or None, Detail()
        self.focus.detail = replace(view.detail, around=None) if view.detail else self.focus.revealing(self.subject)
        self.bodies = bodies_shown(view, stages(self.plan)[self.stage]) if view.bodies else []

    @property
    def inputs(self) -> Inputs | None:
        """The set-up's inputs, or None for random ones."""
        return self.remembered(partial(inputs_of, self.history.setup, self.plan.model))

    @property
    def run(self) -> Run | None:
        """The last run, if it was of the present plan and inputs."""
        is_current = self.runs and self._run_inputs == input_choices(self.history.setup)
        return self.runs[-1] if is_current and self.runs[-1].plan is self.plan else None

    @property
    def trace(self) -> Trace | None:
        return self.run.trace if self.run else None

    def execute(self) -> None:
        plan, setup, wanted = self.plan, self.history.setup, operand_in(self.focus.selection)

        def work(progress: Progress) -> Run:
            return observed_run(plan, inputs_of(setup, plan.model) or seeded_inputs(plan.model), wanted, progress)

        def finish(run: Run) -> None:
            if run.plan is not plan:
                self.error = "The inputs do not have the planned shapes. Give them again on the Tensors page."
                return
            self.runs = [*(replace(earlier, values={}) for earlier in self.runs[-1:]), run]
            self._run_inputs = input_choices(setup)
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

    def _step(self, entries: tuple[HistoryEntry, ...], history: History, title: str) -> None:
        if entries:
            self.person.update(lambda own: own.with_chips(entries[-1].chips))
            self.go(history, title, lenient=True)

    def _follow_claims(self) -> None:
        """Lets go of the files that the person has forgotten in any tab, and takes up those that are back."""
        self._claims = self.person.own.claims
        history = self.person.holding(self.history)
        if history != self.history:
            built = self._plans.get(history.setup.plan_key) or self._build_or_stand_in(history.setup, self.built)
            self._show(history, built)
            self.cancel(MEASURING)
            self._clear_results()
            self.runs = []
        self._plans = {key: built for key, built in self._plans.items() if self.person.has_all(built.setup.planned)}

    def _build_or_stand_in(self, setup: Setup, earlier: Built | None) -> Built:
        try:
            return build(setup, earlier, self.paths)
        except Exception as error:
            return stand_in(setup, message_for(error))

    def _show(self, history: History, built: Built) -> None:
        before, had_inputs = self.built, input_choices(self.history.setup)
        self.history, self.built = history, built
        # Of other models, only the last plan is kept, because each holds its weights.
        plans = {key: kept for key, kept in self._plans.items() if kept.model is built.model or kept is before}
        plans.pop(history.setup.plan_key, None)
        self._plans = dict([*plans.items(), (history.setup.plan_key, built)][-MOST_PLANS:])
        if built.model is not before.model:
            self.cancel(MEASURING)
            self.runs, self.bodies = [], []
            if not before.problem:
                self.focus, self.view = Focus(), self.view.for_another_model()
        elif built is not before:
            self.focus.follow(before.plan, built.plan)
        if built is not before or had_inputs != input_choices(history.setup):
            self._clear_results()
            self.focus.offers.clear()
