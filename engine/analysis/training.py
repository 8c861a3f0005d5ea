"""What training a model would keep in memory. This is analysis: the plan is never executed.

The orders are nntrainer's. Every operation runs forward. Then, last operation first, each computes the *gradient*
of its weights, computes the *derivative* of its inputs, and *applies* the gradient, leaving out what nobody needs.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from engine.analysis.derivatives import kept_for_derivative, kept_for_gradient, passes_derivative, weights_of
from engine.errors import OptionError
from engine.ir import Graph, Node, Operand, OperationIndex, Role
from engine.memory import Allocation, Buffer, Lifespan, TensorPool, peak
from engine.passes import simplify

LABEL = "A plan for one training step. It is not executed."
OPTIMIZERS = {"sgd": 0, "momentum": 1, "adam": 2}  # how many values each keeps for every weight
ALIGNMENT = 64


@dataclass(frozen=True)
class TrainingStep:
    phase: str  # "forward", "loss", "gradient", "derivative" or "apply"
    operation: OperationIndex | None  # None for the loss


@dataclass(frozen=True)
class TrainingPlan:
    """Frozen weights stay constants, and are left out as in any arena. No tensor is a view."""

    trainable: tuple[OperationIndex, ...]
    steps: tuple[TrainingStep, ...]
    buffers: tuple[Buffer, ...]  # their intervals index `steps`
    kinds: Mapping[str, str]  # by buffer: "activation", "label", "derivative", "weight", "gradient" or "optimizer"
    lifespans: Mapping[str, Lifespan]  # by buffer
    allocation: Allocation
    inference_bytes: int  # the arena of the forward steps alone, planned in the same way
    label: str = LABEL
    weight_bytes: int = 0  # of all the model's weights, which inference needs too
    frozen_bytes: int = 0  # of those that are not trained, and so are not in `allocation`

    @property
    def bytes_at_peak(self) -> dict[str, int]:
        """By kind, the largest first."""
        totals: Counter[str] = Counter()
        for buffer in peak(self.buffers, ALIGNMENT).buffers:
            totals[self.kinds[buffer.id]] += buffer.size
        return dict(totals.most_common())


def trainable_operations(model: Graph) -> list[OperationIndex]:
    """The operations with weights in the simplified model, in running order. Batch norms are folded, so frozen."""
    return _with_weights(simplify(model)[-1].graph)


def plan_training(
    model: Graph, trainable: Iterable[int] | None = None, optimizer: str = "sgd", planner: str = "best"
) -> TrainingPlan:
    """`trainable` is a choice from `trainable_operations`, by default all. The others are frozen."""
    if optimizer not in OPTIMIZERS:
        raise OptionError(f"There is no optimizer {optimizer!r}. Choose from {', '.join(OPTIMIZERS)}.")
    graph = simplify(model)[-1].graph
    possible = _with_weights(graph)
    chosen = set(possible if trainable is None else trainable)
    if unknown := sorted(chosen.difference(possible)):
        raise OptionError(f"@{int(unknown[0])} is not an operation with weights. Choose from trainable_operations.")

    requests = _Requests(graph, chosen, OPTIMIZERS[optimizer])
    pool = requests.pool
    requests.forward()
    inference_bytes = pool.finalize(planner, alignment=ALIGNMENT).size
    if chosen:
        requests.backward()
    allocation = pool.finalize(planner, alignment=ALIGNMENT)
    weights = {weight for index in possible for weight in weights_of(graph.node(index))}
    trained = {weight for weight in weights if f"weight {weight.index}" in requests.kinds}
    return TrainingPlan(
        tuple(index for index in possible if index in chosen),
        tuple(requests.steps),
        tuple(replace(buffer, tensor=requests.operands[buffer.id]) for buffer in pool.buffers()),
        requests.kinds,
        {name: pool.lifespan(name) for name in pool},
        allocation,
        inference_bytes,
        weight_bytes=sum(weight.nbytes for weight in weights),
        frozen_bytes=sum(weight.nbytes for weight in weights - trained),
    )


def _with_weights(graph: Graph) -> list[OperationIndex]:
    return [node.index for node in graph.nodes() if weights_of(node)]


class _Requests:
    """Goes through a training step, asking the pool for each tensor or extending it wherever it is used."""

    def __init__(self, graph: Graph, trainable: Collection[int], moments: int) -> None:
        self.pool = TensorPool()
        self.steps: list[TrainingStep] = []
        self.kinds: dict[str, str] = {}
        self.operands: dict[str, int] = {}  # the one that each tensor belongs to
        self._graph, self._trainable, self._moments = graph, trainable, moments
        self._learning: set[Operand] = set()  # the tensors that depend on a trainable weight

    def forward(self) -> None:
        graph = self._graph
        for position, node in enumerate(graph.nodes()):
            self.steps.append(TrainingStep("forward", node.index))
            if position == 0:
                self._use("activation", map(graph.operands.get, graph.inputs), Lifespan.FORWARD_FUNC)
            self._use("activation", node.operands, Lifespan.FORWARD_FUNC)
            if node.index in self._trainable or self._learning.intersection(node.inputs):
                self._learning.update(output for output in node.outputs if output and passes_derivative(output))
        self._use("activation", map(graph.operands.get, graph.outputs), Lifespan.FORWARD_FUNC)

    def backward(self) -> None:
        outputs = [output for output in map(self._graph.operands.get, self._graph.outputs) if output in self._learning]
        self.steps.append(TrainingStep("loss", None))
        for kind in ("activation", "label", "derivative"):
            self._use(kind, outputs, Lifespan.CALC_DERIV)
        reached = set(outputs)  # the tensors that the loss depends on
        for node in reversed(list(self._graph.nodes())):
            if incoming := [output for output in node.outputs if output and output in reached]:
                outgoing = [operand for operand in node.inputs if operand and operand in self._learning]
                self._step_back(node, incoming, outgoing)
                reached.update(outgoing)

    def _step_back(self, node: Node, incoming: list[Operand], outgoing: list[Operand]) -> None:
        weights = weights_of(node) if node.index in self._trainable else []
        if weights:
            self.steps.append(TrainingStep("gradient", node.index))
            self._use("derivative", incoming, Lifespan.CALC_GRAD)
            self._use("activation", kept_for_gradient(node), Lifespan.CALC_GRAD)
            self._use("gradient", weights, Lifespan.CALC_GRAD)
        if outgoing:
            self.steps.append(TrainingStep("derivative", node.index))
            self._use("derivative", incoming + outgoing, Lifespan.CALC_DERIV)
            self._use("activation", kept_for_derivative(node, outgoing), Lifespan.CALC_DERIV)
        if weights:
            self.steps.append(TrainingStep("apply", node.index))
            self._use("gradient", weights, Lifespan.CALC_AGRAD)
            self._use("weight", weights, Lifespan.MAX)
            self._use("optimizer", weights if self._moments else (), Lifespan.MAX, copies=self._moments)

    def _use(self, kind: str, operands: Iterable[Operand | None], lifespan: Lifespan, copies: int = 1) -> None:
        """Records that the latest step uses this kind of tensor for each operand."""
        for operand in operands:
            if operand is None or not operand.size or (kind == "activation" and operand.role is not Role.TENSOR):
                continue
            name = f"{kind} {operand.index}"
            # The derivative of a quantised tensor needs more precision than the tensor has.
            as_stored = kind in ("activation", "weight") or operand.dtype.kind == "f"
            dtype = operand.dtype if as_stored else np.float32
            self.pool.request_or_extend(name, (copies, operand.size), [len(self.steps) - 1], lifespan, dtype)
            self.kinds[name], self.operands[name] = kind, operand.index
