"""When each tensor is alive, as a half-open interval of positions in the execution order."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection

from engine.compiler.lowering import Lowered
from engine.ir import OperandIndex, Role
from engine.memory import lifespans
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
        if len(self._steps) == 1:
            return max(users) + 1

        def after_all(step: int) -> bool:
            return all(self.precedes(user, step) for user in users)

        unsure = ((steps, bisect_left(steps, True, key=after_all)) for steps in self._steps.values())
        return max(steps[count - 1] for steps, count in unsure if count) + 1


def operand_lifespans(lowered: Lowered, precedence: Precedence) -> dict[OperandIndex, tuple[int, int]]:
    """Of the tensors whose size is known."""
    graph = lowered.graph
    tensors = [
        index for index, operand in graph.operands.items() if operand.role is Role.TENSOR and not operand.dynamic
    ]
    steps = [(*operation.reads, *operation.writes) for operation in graph.operations.values()]
    given = [index for index in tensors if index not in graph.defs]
    spans = lifespans(steps, given, graph.outputs, precedence.release)
    spans |= dict.fromkeys(lowered.caches.values(), (0, len(steps)))
    return {index: spans[index] for index in tensors}
