"""An If whose condition follows from scalar inputs alone, such as a sample rate, is decided before the run.

The branch that it takes is then planned like any graph: folded, fused and placed, with its tensors in the arenas.
"""

from collections.abc import Mapping

import numpy as np

from engine.backends.numpy import dispatch
from engine.backends.numpy.interpreter import Interpreter
from engine.compiler.blueprint import Blueprint
from engine.ir import Array, Graph, OperandIndex, OperationIndex
from engine.passes.editing import Edit
from engine.shapes import propagate
from engine.shapes.evaluation import has_effect, has_kernel, is_pure

Outcome = tuple[bool, ...]  # of each condition


class Switches:
    def __init__(self, blueprint: Blueprint) -> None:
        self._model = model = blueprint.model
        conditions = [node.input().index for node in model.nodes() if node.type == "If"]
        conditions = conditions if conditions and _may_replan(blueprint) else []
        found = {index: cone for index in conditions if (cone := _cone(model, index)) is not None}
        needed = set().union(*found.values())
        operations = [operation for index, operation in model.operations.items() if index in needed]
        read = {*found, *(index for operation in operations for index in operation.reads)}
        inputs, names = tuple(index for index in model.inputs if index in read), tuple(map(str, found))
        self.inputs = {model.operands[index].name: index for index in inputs}  # none if no If is decided by them
        conditions_alone = model.with_operations(operations, inputs=inputs, outputs=tuple(found), output_names=names)
        self._conditions = Interpreter(conditions_alone, dispatch.prepare)

    def outcome(self, inputs: Mapping[str, Array]) -> Outcome:
        values = self._conditions.run({index: inputs[name] for name, index in self.inputs.items()})
        return tuple(bool(value.item()) for value in values.values())

    def decided(self, outcome: Outcome) -> Graph:
        """The model with constants for the conditions."""
        edit = Edit(self._model)
        for index, truth in zip(self._conditions.graph.outputs, outcome, strict=True):
            condition = self._model.operands[index]
            edit.alias(index, edit.array(condition.name, np.full(condition.shape, truth)))
        return propagate(edit.apply())


def _may_replan(blueprint: Blueprint) -> bool:
    """Not if it has states, if the user has said where things go, or if the plan stands for another device."""
    options = blueprint.options
    chosen = options.pins or options.budgets or options.policy == "debug"
    if blueprint.model.caches or any(map(has_effect, blueprint.model.nodes())):
        return False
    return not chosen and not any(backend.emulated or backend.fallback for backend in options.backends)


def _cone(model: Graph, condition: OperandIndex) -> set[OperationIndex] | None:
    """The operations that compute a condition, if they read only constants and inputs of one integer or boolean."""
    cone: set[OperationIndex] = set()
    waiting = [model.operands[condition]]
    while waiting:
        operand = waiting.pop()
        if operand.constant:
            continue
        if operand.size != 1 or operand.dtype.kind not in "biu" or operand.varies:
            return None
        if operand.index not in model.defs:
            if operand.index not in model.inputs:  # a state
                return None
        elif (node := model.node(model.defs[operand.index])).index not in cone:
            if not (is_pure(node) and has_kernel(node)):
                return None
            cone.add(node.index)
            waiting += filter(None, node.inputs)
    return cone
