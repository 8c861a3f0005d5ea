"""A Session: all that changes when a blueprint runs."""

from collections.abc import Callable, Mapping
from functools import cached_property
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from engine.backends.base import Block
from engine.backends.host import state_tensor
from engine.backends.lengths import OutgrownError
from engine.common.progress import Progress, silent
from engine.compiler.arenas.allocation import plan_memory
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.blueprint import Blueprint, make_blueprint
from engine.errors import GlassrunError
from engine.formats.tflite.parse import parse
from engine.formats.tflite.variables import Key, handles
from engine.inputs.checking import is_tensor, model_inputs
from engine.ir import Array, Graph, OperandIndex, Role, Shape, Sizes
from engine.runtime.changing import bounded_blueprint, changed_axes
from engine.runtime.executable import Executable, States
from engine.runtime.switches import Outcome, Switches
from engine.shapes import infer_shapes
from engine.shapes.bounds import MOST_BOUND, InputShapes, require_within_bounds, sizes_for

MOST_RESHAPED = 8
RESHAPED_BYTES = 64 << 20  # the most that the plans for earlier shapes may keep, beside the latest
MOST_SEEN = 16

Result = TypeVar("Result")


class Session:
    """Owns a blueprint's arenas and kernels, the model's states, and the sessions for other input shapes."""

    def __init__(self, blueprint: Blueprint, states: States | None = None) -> None:
        self.blueprint = blueprint
        self._states = {} if states is None else states
        self._lock = Lock()
        self._executable: Executable | None = None
        self._reshaped: dict[tuple[Shape, ...], Session] = {}  # the least recently used comes first
        self._bounded: Session | None = None  # for the dimensions that runs have been seen to change
        self._seen: list[InputShapes] = []  # of the first run, and of those that no plan took
        self._unboundable: set[frozenset[tuple[str, int]]] = set()  # the axes for which bounding was no gain
        self._grown: Session | None = None  # it takes over once a size that depends on data has passed its bound
        self._branches: dict[Outcome, Session] = {}
        self._last_branch: tuple[list[Any], Session] | None = None  # with the inputs' values that chose it
        self._signatures: dict[int, Session] = {}

    @property
    def signatures(self) -> dict[int, "Session"]:
        """Those that share a file's variables, by subgraph. Alone it is in no cycle, so it is freed at once."""
        return self._signatures or {self.blueprint.model.subgraph: self}

    @cached_property
    def memory(self) -> MemoryPlan:
        """The arenas that a run uses. Host kernels cannot work in those that a device laid out, so they get others."""
        blueprint = self.blueprint
        if blueprint.candidates.device_memory:
            return plan_memory(blueprint.lowered, blueprint.options)
        return blueprint.memory

    def prepare(self, progress: Progress = silent, blocks: Mapping[str, Block] | None = None) -> Executable:
        with self._lock:
            if self._executable is None:
                self._executable = Executable(self.blueprint, self.memory, self._states, progress, blocks)
            return self._executable

    def fitting(self, inputs: Mapping[str, Array]) -> "Session":
        """This session, or one that shares its states and whose times are for the shapes of these inputs."""
        shapes = {name: np.shape(inputs[name]) for name in self._planned}
        if shapes == self._planned and not self.blueprint.model.caches:
            return self
        with self._lock:
            return self._exact(shapes)

    def running(self, inputs: Mapping[str, Array]) -> "Session":
        """The session to run these inputs in. Once a dimension has changed between runs, it is a bounded one."""
        shapes = {name: np.shape(inputs[name]) for name in self._planned}
        with self._lock:
            self._seen = self._seen or [shapes]
            for session in (self, *self._reshaped.values(), self._bounded):
                if session and session._takes(shapes):
                    return session
            require_within_bounds(self.blueprint.model, shapes)
            self._seen = [*self._seen[-MOST_SEEN:], shapes]
            axes = changed_axes(self._seen)
            if axes and axes not in self._unboundable and not self.blueprint.model.caches:
                if blueprint := bounded_blueprint(self.blueprint, self._seen):
                    self._bounded = Session(blueprint, self._states)
                    self._reshaped.clear()
                    return self._bounded
                self._unboundable.add(axes)
            return self._exact(shapes)

    def branch(self, inputs: Mapping[str, Array]) -> "Session":
        """This session, or one that holds only the branches that these inputs' scalars choose."""
        switches = self._switches
        if switches is None:
            return self
        values, last = [inputs[name].tolist() for name in switches.inputs], self._last_branch
        if last and last[0] == values:
            return last[1]
        if any(np.shape(inputs[name]) != self._planned[name] for name in switches.inputs):
            return self
        with self._lock:
            outcome = switches.outcome(inputs)
            if outcome not in self._branches and len(self._branches) < MOST_RESHAPED:
                blueprint = make_blueprint(switches.decided(outcome), self.blueprint.options)
                self._branches[outcome] = Session(blueprint, self._states)
            session = self._branches.get(outcome, self)
        self._last_branch = values, session
        return session

    @cached_property
    def _switches(self) -> Switches | None:
        switches = Switches(self.blueprint)
        return switches if switches.inputs else None

    def attempt(self, run: Callable[[Executable], Result]) -> Result:
        """Does a run. If a size that depends on data passes its bound, the bound grows and the run starts again."""
        session = self._grown or self
        while True:
            try:
                return run(session.prepare())
            except OutgrownError as error:
                session = self._roomier(session, error)

    def with_sizes_found(self, inputs: Mapping[str, Array]) -> "Session":
        """The session whose times are for the sizes that depend on these inputs' data. It takes a run to find them."""
        planned = {symbol.name: symbol.size for symbol in self.blueprint.graph.symbols}
        if len(planned) == len(self.blueprint.model.symbols):
            return self

        def find(executable: Executable) -> Sizes:
            executable.run(inputs)
            return executable.found_sizes

        found = self.attempt(find)
        if not found:
            return self._unbounded
        return self if found.items() <= planned.items() else self._sized(found)

    def _roomier(self, outgrown: "Session", error: OutgrownError) -> "Session":
        if not error.symbol.low <= error.size <= MOST_BOUND // 4:
            return self._unbounded
        try:
            grown = self._sized({**(outgrown.blueprint.model.found_sizes or {}), error.symbol.name: error.size})
            grown.prepare()
        except GlassrunError:  # a budget or a limit allows no such arena
            return self._unbounded
        self._grown, self._executable = grown, None
        return grown

    @cached_property
    def _unbounded(self) -> "Session":
        """For the sizes that no bound takes, such as 0. Its tensors of those sizes lie outside the arenas."""
        return self._sized(None)

    def _sized(self, found: Sizes | None) -> "Session":
        model = self.blueprint.model.replace(found_sizes=found)
        return Session(make_blueprint(model, self.blueprint.options), self._states)

    @cached_property
    def _planned(self) -> InputShapes:
        return {operand.name: operand.shape for operand in model_inputs(self.blueprint.model) if is_tensor(operand)}

    def _takes(self, shapes: InputShapes) -> bool:
        model = self.blueprint.model
        if model.caches:  # only its decoder knows what they hold, so a run that brings its own needs another plan
            return False
        return shapes == self._planned or (bool(model.symbols) and sizes_for(model, shapes) is not None)

    def _exact(self, shapes: InputShapes) -> "Session":
        model, key = self.blueprint.model, tuple(shapes.values())
        session = self._reshaped.pop(key, None)
        if session is None:
            require_within_bounds(model, shapes)
            reshaped = infer_shapes(model, shapes, model.bounds)
            reshaped = reshaped.replace(caches={}) if model.caches else reshaped
            session = Session(make_blueprint(reshaped, self.blueprint.options), self._states)
        earlier = self._reshaped
        while len(earlier) >= MOST_RESHAPED or sum(each.memory.nbytes for each in earlier.values()) > RESHAPED_BYTES:
            del earlier[next(iter(earlier))]
        earlier[key] = session
        return session

    def share_variables(self, session: "Session") -> None:
        """Gives a new session, for another signature of the file, the variables of the earlier ones."""
        indices = variables_of(session.blueprint.model)
        for earlier in self.signatures.values():
            model = earlier.blueprint.model
            for key, index in variables_of(model).items():
                if key in indices:
                    state = earlier._states.setdefault(index, state_tensor(model.operands[index]))
                    session._states[indices[key]] = state
        session._signatures = self._signatures = self.signatures
        self._signatures[session.blueprint.model.subgraph] = session

    def reset(self) -> None:
        for signature in self.signatures.values():
            signature._reset_own()

    def _reset_own(self) -> None:
        """Any of the sessions that it has made may be the only one that has run."""
        if self._executable:
            self._executable.reset()
        made = self._bounded, self._grown, vars(self).get("_unbounded")
        for session in (*filter(None, made), *self._reshaped.values(), *self._branches.values()):
            session._reset_own()


def variables_of(model: Graph) -> dict[Key, OperandIndex]:
    """The state operand of each resource variable of a TFLite file."""
    assert model.file is not None
    keys = handles(parse(model.file).subgraphs[model.subgraph])
    return {keys[index]: index for index, x in model.operands.items() if x.role is Role.STATE and index in keys}
