"""What a TFLite file, as it is, needs in TFLite Micro: its arena, its flash and its kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from engine.backends.micro import trials
from engine.backends.micro.head import ALIGNMENT, HeadPlan, as_prepared, current_plan
from engine.backends.micro.kernels import known_missing, missing_by_trial, trial_inputs
from engine.backends.micro.tail import planning_bytes, tail_bytes
from engine.errors import GraphError, ModelError
from engine.formats.tflite import read
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.offline_plan import has_appended_data, offline_plan
from engine.formats.tflite.parse import format_of, parse
from engine.formats.tflite.records import Model, Subgraph
from engine.ir import Graph, OperandIndex
from engine.memory import peak
from engine.memory.problem import round_up
from engine.shapes import infer_shapes

COMPUTED = "computed"
ON_A_BOARD = (
    "These figures are for a 64-bit host with the reference kernels. On a 32-bit board the tail is smaller, because "
    "pointers are. CMSIS-NN and other optimised kernels add scratch buffers to the head, usually a few kilobytes. "
    "Confirm with interpreter.arena_used_bytes() on the board."
)
NOT_ALL_OF_IT = "RAM counts the arena alone and flash the model alone. The runtime and your own code need both too."
NO_WHEEL = "The model was not tried: the tflite-micro package, which exists for Linux on x86-64, is not installed."
FOR_THE_NPU = (
    "The model was compiled by Vela, and only a board with an Ethos-U can run it. The head is that of the file's own "
    "plan. The tail is computed, without what the NPU's driver adds."
)
APPENDED_DATA = (
    "some of its weights or options lie after the FlatBuffer, where TFLite Micro does not read them. "
    "`glassrun rewrite --strip` moves them inside"
)
PLACEHOLDERS = (
    "Some tensors' declared shapes are not their real ones. TFLite Micro uses them as they are, so its outputs may be "
    "wrong. Convert the model with fixed input shapes."
)


@dataclass(frozen=True)
class Verdict:
    arena_bytes: int  # the size to configure: the head, the tail, and `planning_bytes`
    arena_source: str
    head_bytes: int  # tensors and scratch buffers
    tail_bytes: int  # the runtime's records of tensors and operators
    scratch_bytes: int  # the part of the head that is kernels' scratch at its peak; always computed
    flash_bytes: int
    weight_bytes: int
    operators: tuple[str, ...]
    missing_kernels: tuple[str, ...]
    failure: str  # why TFLite Micro cannot run the model, if it cannot
    notes: tuple[str, ...]
    graph: Subgraph = field(repr=False)  # with the shapes that the runtime works with
    plan: HeadPlan = field(repr=False)  # where the runtime puts its buffers, computed
    trial: trials.Trial | None = field(default=None, repr=False)

    @property
    def planning_bytes(self) -> int:
        """What the runtime needs beyond the head and the tail, for a moment, while it allocates the tensors."""
        return self.arena_bytes - self.head_bytes - self.tail_bytes


def judge(data: bytes, runs: int = 1) -> Verdict:
    """The arena is the smallest in which the real runtime gives its usual outputs, in `runs` runs on random inputs."""
    if format_of(data) != "tflite":
        raise ModelError(
            "TFLite Micro runs only .tflite files, and this is not one. Convert the model first. "
            "For an ONNX or Circle model, `glassrun plan --budget` tells how much its tensors alone need."
        )
    model = parse(data)
    verdict = _computed(data, model)
    runtime, main = trials.runtime_name(), model.subgraphs[0]
    if NPU_OPERATOR in verdict.operators:
        return _noted(verdict, FOR_THE_NPU)
    if runtime is None:
        return _noted(verdict, NO_WHEEL)
    if verdict.arena_bytes > trials.ARENA_BYTES:
        return _noted(verdict, f"The model was not tried, since a trial is limited to {trials.ARENA_BYTES:,} bytes.")
    if has_appended_data(data):
        return verdict

    inputs = [trial_inputs(main, seed) for seed in range(runs)]
    trial = trials.try_each([trials.TrialRequest(data, inputs, len(main.outputs), find_smallest=True)])[0]
    if trial.arena is None or trial.smallest is None:
        missing = tuple(missing_by_trial(data, model))
        cause = _lacks(missing) if missing else f"{runtime} failed: {trial.failure}"
        verdict = replace(verdict, missing_kernels=missing, failure=cause)
        return _noted(verdict, "The sizes are for a runtime that could run the model.")
    return replace(
        verdict,
        arena_bytes=trial.smallest,
        arena_source=f"measured by {runtime}",
        head_bytes=trial.arena.head,
        tail_bytes=trial.arena.tail,
        missing_kernels=(),
        failure="",
        trial=trial,
    )


def real_shapes(graph: Graph, subgraph: Subgraph) -> Graph | None:
    """The graph's real shapes for inputs of the declared shapes, or None if those do not fit together."""
    free = [index for index in map(OperandIndex, subgraph.inputs) if subgraph.tensors[index].signature]
    try:
        return infer_shapes(graph, {graph.operands[index].name: subgraph.tensors[index].shape for index in free})
    except GraphError:
        return None


def _computed(data: bytes, model: Model) -> Verdict:
    main = model.subgraphs[0]
    operators = tuple(sorted({operator.type for each in model.subgraphs for operator in each.operators}))
    inferred = None if NPU_OPERATOR in operators else real_shapes(read(data), main)
    prepared = as_prepared(main, inferred) if inferred else None
    plan = current_plan(prepared or main, offline_plan(data))
    # A loop's or a branch's tensors are alive with at most all of the main graph's.
    head = plan.allocation.size + sum(current_plan(each, ()).allocation.size for each in model.subgraphs[1:])
    tail, missing = tail_bytes(model.subgraphs), tuple(known_missing(model))
    scratch = [each for each in peak(plan.buffers, ALIGNMENT).buffers if "scratch" in each.id]
    return Verdict(
        round_up(max(head, planning_bytes(model.subgraphs)) + tail, ALIGNMENT),
        COMPUTED,
        head,
        tail,
        sum(round_up(each.size, ALIGNMENT) for each in scratch),
        len(data),
        min(sum(dict(_weights(model)).values()), len(data)),
        operators,
        missing,
        APPENDED_DATA if has_appended_data(data) else _lacks(missing) if missing else "",
        (*[PLACEHOLDERS] * (prepared is None and NPU_OPERATOR not in operators), ON_A_BOARD, NOT_ALL_OF_IT),
        prepared or main,
        plan,
    )


def _weights(model: Model) -> Iterator[tuple[int, int]]:
    """The address and the size in the file of each constant. Constants that share a buffer have one address."""
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            if tensor.data is not None:
                yield tensor.data.ctypes.data, tensor.data.nbytes * (tensor.packed_bits or 8) // 8


def _lacks(missing: tuple[str, ...]) -> str:
    return f"it has no kernel for {', '.join(missing)}"


def _noted(verdict: Verdict, note: str) -> Verdict:
    return replace(verdict, notes=(note, *verdict.notes))
