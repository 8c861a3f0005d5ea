"""A Plan: a Blueprint that can run, in a Session of its own."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import Any

from engine.backends.compilation import Compilation
from engine.common.display import Displayed, live_view
from engine.common.files import write_file
from engine.common.progress import Progress, silent
from engine.compiler.blueprint import Blueprint, make_blueprint
from engine.errors import OptionError
from engine.formats.tflite.parse import parse
from engine.formats.tflite.signatures import entry_point
from engine.frontend.loading import load
from engine.inputs import check_inputs
from engine.ir import Array
from engine.runtime.executable import Executable, Observer, require_room
from engine.runtime.session import Session
from engine.runtime.trace import Trace


class Plan(Blueprint, Displayed):
    """Made by `compile`. It touches no device and allocates nothing until it first runs."""

    def __init__(self, blueprint: Blueprint, session: Session | None = None) -> None:
        super().__init__(*(getattr(blueprint, field.name) for field in fields(Blueprint)))
        self.session = session or Session(blueprint)

    @property
    def vela(self) -> Compilation | None:
        """Vela's answer, if it placed the operations. It is the only compiler that Glassrun asks."""
        return self.compilation

    def replan(self, **changes: Any) -> "Plan":
        """Another plan with some arguments of `compile` changed. Only what follows from them is computed again."""
        return Plan(super().replan(**changes))

    def prepare(self, progress: Progress = silent) -> Executable:
        """Allocate the arenas and compile the kernels now, rather than in the first run."""
        return self.session.prepare(progress)

    def require_room(self) -> None:
        """Raise LimitError now if a run's arenas, inputs and outputs are too large, before any input is made."""
        ports = self.graph.inputs + self.graph.outputs
        require_room(self.lowered, self.session.memory, sum(self.graph.operands[index].nbytes for index in ports))

    def run(
        self, inputs: Mapping[str, Array], *, observer: Observer | None = None, poison: bool = False
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order. A free dimension that changes between runs gets a bound.

        For debugging, `observer` is shown each tensor as it is made, and `poison` overwrites dead arena bytes.
        Either makes the run go one step at a time.
        """
        checked = check_inputs(self.model, inputs)
        if observer or poison:
            session = self.session.running(checked)
            return session.attempt(lambda executable: executable.inspect(checked, observer, poison))
        return self.session.branch(checked).running(checked).attempt(lambda executable: executable.run(checked))

    def trace(self, inputs: Mapping[str, Array]) -> Trace:
        """Run, timing every operation."""
        checked = check_inputs(self.model, inputs)
        return self.session.fitting(checked).attempt(lambda executable: executable.trace(checked))

    def reset(self) -> None:
        """Put every state, such as an LSTM's, back to its first value."""
        self.session.reset()

    def fitting(self, inputs: Mapping[str, Array]) -> "Plan":
        """The plan that runs these inputs: this one, unless their shapes differ from those it was made for.

        If a size depends on data, it runs the model once, and gives the plan whose times are for that size.
        """
        checked = check_inputs(self.model, inputs)
        session = self.session.fitting(checked).with_sizes_found(checked)
        return self if session is self.session else Plan(session.blueprint, session)

    def branch(self, inputs: Mapping[str, Array]) -> "Plan":
        """The plan that `run` uses if scalar inputs decide an If: it has only the branch taken. Otherwise this one."""
        session = self.session.branch(check_inputs(self.model, inputs))
        return self if session is self.session else Plan(session.blueprint, session)

    def signature(self, name: str) -> "Plan":
        """The plan of another signature of this TFLite file, with the same options but no pins by index.

        The two share the file's variables, as in LiteRT. The same name always gives the same session.
        """
        if self.model.file is None:
            raise OptionError(f"Only TFLite and Circle files have signatures, and {self.model.name} is not one.")
        number = entry_point(parse(self.model.file), name)
        if number not in self.session.signatures:
            model = load(self.model.file, signature=name).replace(name=self.model.name)
            pins = {key: backend for key, backend in self.options.pins.items() if isinstance(key, str)}
            self.session.share_variables(Session(make_blueprint(model, self.options.changed({"pins": pins}))))
        session = self.session.signatures[number]
        return Plan(session.blueprint, session)

    def widget(self) -> Any:
        """The live view for Jupyter: click, pin, apply advice and undo. Its `plan` is the plan now shown."""
        return live_view(self)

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
