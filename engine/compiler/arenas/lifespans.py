"""When each tensor is alive, as a half-open interval of positions in the execution order."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection

from engine.compiler.lowering import Lowered
from engine.ir import OperandIndex, Role
from engine.schedule.problem import Executor


class Precedence:
    """Which steps are sure to have finished before another starts, however an executor's workers interleave.

    Each worker takes its steps in order, so all that is sure before a step is one last position for each worker:
    a vector clock. With one worker this is simply the execution order.
    """

    def __init__(self, lowered: Lowered, executor: Executor) -> None:
        self._workers = [lowered.backends[index].name if executor.overlaps else "" for index in lowered.order]
        self._steps: dict[str, list[int]] = defaultdict(list)
        self._clocks: list[dict[str, int]] = []
        for position, (index, worker) in enumerate(zip(lowered.order, self._workers, strict=True)):
            clock: dict[str, int] = {}
            producers = (lowered.positions[earlier] for earlier in lowered.graph.predecessors[index])
            for earlier in (*self._steps[worker][-1:], *producers):
                for other, finished in (*self._clocks[earlier].items(), (self._workers[earlier], earlier)):
                    clock[other] = max(clock.get(other, -1), finished)
            self._clocks.append(clock)
            self._steps[worker].append(position)

    def precedes(self, earlier: int, later: int) -> bool:
        return self._clocks[later].get(self._workers[earlier], -1) >= earlier

    def release(self, users: Collection[int]) -> int:
        """The first position from which on every step is sure to start after all of `users` have finished."""

        def after_all(step: int) -> bool:
            return all(self.precedes(user, step) for user in users)

        unsure = ((steps, bisect_left(steps, True, key=after_all)) for steps in self._steps.values())
        return max(steps[count - 1] for steps, count in unsure if count) + 1


def lifespans(lowered: Lowered, precedence: Precedence) -> dict[OperandIndex, tuple[int, int]]:
    """The lifespan of each operand in an arena. Inputs are alive from the start, and outputs to the end."""
    graph, positions = lowered.graph, lowered.positions
    model_outputs = set(graph.outputs)
    spans = {}
    for index, operand in graph.operands.items():
        if operand.role is not Role.TENSOR or operand.dynamic:
            continue
        lower = positions[graph.defs[index]] if index in graph.defs else 0
        if index in model_outputs or not positions:
            spans[index] = (lower, max(len(positions), 1))
        else:
            spans[index] = (lower, precedence.release([positions[user] for user in graph.uses[index]] or [lower]))
    return spans
