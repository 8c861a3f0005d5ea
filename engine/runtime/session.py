"""A Session: all that changes when a blueprint runs."""

from collections.abc import Mapping
from functools import cached_property
from threading import Lock

import numpy as np

from engine.backends.host import state_tensor
from engine.common.progress import Progress, silent
from engine.compiler.arenas.allocation import plan_memory
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.blueprint import Blueprint, make_blueprint
from engine.formats.tflite.parse import parse
from engine.formats.tflite.variables import Key, handles
from engine.inputs.checking import is_tensor, model_inputs
from engine.ir import Array, Graph, OperandIndex, Role, Shape
from engine.runtime.executable import Executable, States
from engine.shapes import infer_shapes

MOST_RESHAPED = 8


class Session:
    """Owns a blueprint's arenas and kernels, the model's states, and the sessions for other input shapes."""

    def __init__(self, blueprint: Blueprint, states: States | None = None) -> None:
        self.blueprint = blueprint
        self._states = {} if states is None else states
        self._lock = Lock()
        self._executable: Executable | None = None
        self._reshaped: dict[tuple[Shape, ...], Session] = {}  # the least recently used comes first
        self.signatures = {blueprint.model.subgraph: self}  # those that share a file's variables, by subgraph

    @cached_property
    def memory(self) -> MemoryPlan:
        """The arenas that a run uses. Host kernels cannot work in those that a device laid out, so they get others."""
        blueprint = self.blueprint
        if blueprint.candidates.device_memory:
            return plan_memory(blueprint.lowered, blueprint.options)
        return blueprint.memory

    def prepare(self, progress: Progress = silent) -> Executable:
        with self._lock:
            self._executable = self._executable or Executable(self.blueprint, self.memory, self._states, progress)
            return self._executable

    def fitting(self, inputs: Mapping[str, Array]) -> "Session":
        """This session, or one that shares its states and is planned for the shapes of these inputs."""
        model = self.blueprint.model
        planned = {operand.name: operand.shape for operand in model_inputs(model) if is_tensor(operand)}
        shapes = {name: np.shape(inputs[name]) for name in planned}
        if shapes == planned:
            return self
        with self._lock:
            key = tuple(shapes.values())
            session = self._reshaped.pop(key, None)
            if session is None:
                session = Session(make_blueprint(infer_shapes(model, shapes), self.blueprint.options), self._states)
            self._reshaped[key] = session
            if len(self._reshaped) > MOST_RESHAPED:
                del self._reshaped[next(iter(self._reshaped))]
            return session

    def add_signature(self, blueprint: Blueprint) -> None:
        """Adds a session for another signature of the file, which shares its variables with the earlier ones."""
        session, indices = Session(blueprint), _variables(blueprint.model)
        for earlier in self.signatures.values():
            model = earlier.blueprint.model
            for key, index in _variables(model).items():
                if key in indices:
                    state = earlier._states.setdefault(index, state_tensor(model.operands[index]))
                    session._states[indices[key]] = state
        session.signatures = self.signatures
        self.signatures[blueprint.model.subgraph] = session

    def reset(self) -> None:
        for signature in self.signatures.values():
            for session in (signature, *signature._reshaped.values()):
                if session._executable:
                    session._executable.reset()


def _variables(model: Graph) -> dict[Key, OperandIndex]:
    """The state operand of each resource variable of a TFLite file."""
    assert model.file is not None
    keys = handles(parse(model.file).subgraphs[model.subgraph])
    return {keys[index]: index for index, x in model.operands.items() if x.role is Role.STATE and index in keys}
