"""What a TFLite file, as it is, needs in TFLite Micro: its arena, its flash and its kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from engine.backends.micro import trials
from engine.backends.micro.head import ALIGNMENT, current_head
from engine.backends.micro.kernels import known_missing, missing_by_trial
from engine.backends.micro.needs import depends_on_plan, tensor_sizes
from engine.backends.micro.tail import planning_bytes, tail_bytes
from engine.diffing.outputs import trial_inputs
from engine.errors import ModelError
from engine.fitting.preparing import Prepared, prepared
from engine.formats.tflite import read
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.offline_plan import has_appended_data, planned_offsets
from engine.formats.tflite.parse import format_of, parse
from engine.formats.tflite.records import Model, Subgraph
from engine.memory import Arena, BufferKind, peak
from engine.memory.problem import round_up

COMPUTED = "computed"
ON_A_BOARD = (
    "These figures are for a 64-bit host with the reference kernels. On a 32-bit board the tail is smaller, because "
    "pointers are. CMSIS-NN and other optimised kernels add scratch buffers to the head, usually a few kilobytes. "
    "Confirm with interpreter.arena_used_bytes() on the board."
)
NOT_ALL_OF_IT = "RAM counts the arena alone and flash the model alone. The runtime and your own code need both too."
FOR_THE_NPU = (
    "The model was compiled by Vela, and only a board with an Ethos-U can run it. The head is that of the file's own "
    "plan. The tail is computed, without what the NPU's driver adds."
)
APPENDED_DATA = (
    "some of its weights or options lie after the FlatBuffer, where TFLite Micro does not read them. "
    "The command glassrun rewrite --strip moves them inside"
)
FIX_THE_SHAPES = "Convert the model with fixed input shapes"
UNKNOWN_SHAPES = (
    f"The real shapes of some tensors are not known, and TFLite Micro trusts the declared ones. {FIX_THE_SHAPES}."
)
NEEDS_ITS_PLAN = "It has a memory plan of its own, which its custom operations or its states may depend on."


@dataclass(frozen=True, kw_only=True)
class Verdict:
    data: bytes = field(repr=False)  # the file that it is about
    arena_bytes: int  # the size to configure: the head, the tail, and `planning_bytes`
    arena_source: str = COMPUTED
    head_bytes: int  # tensors and scratch buffers
    tail_bytes: int  # the runtime's records of tensors and operators
    scratch_bytes: int  # the part of the head that is kernels' scratch at its peak; always computed
    weight_bytes: int
    operators: tuple[str, ...]
    missing_kernels: tuple[str, ...]
    failure: str  # why TFLite Micro cannot run the model, if it cannot
    placeholder: str  # says which declared shape is not the real one, if one is not
    has_plan: bool
    unplannable: str  # why its tensors must stay where they are, if they must
    notes: tuple[str, ...]
    graph: Subgraph = field(repr=False)  # with the shapes that the runtime works with
    head: Arena = field(repr=False)  # where the runtime puts the main graph's buffers, computed
    trial: trials.Trial | None = field(default=None, repr=False)
    untried: str = ""  # why a trial that was asked for did not take place

    @property
    def flash_bytes(self) -> int:
        return len(self.data)

    @property
    def planning_bytes(self) -> int:
        """What the runtime needs beyond the head and the tail, for a moment, while it allocates the tensors."""
        return self.arena_bytes - self.head_bytes - self.tail_bytes


def computed(data: bytes) -> Verdict:
    """The verdict without the runtime."""
    if format_of(data) != "tflite":
        raise ModelError(
            "TFLite Micro runs only .tflite files, and this is not one. Convert the model first. "
            "For an ONNX or Circle model, `glassrun plan --budget` tells how much its tensors alone need."
        )
    model, offsets = parse(data), planned_offsets(data)
    main, *bodies = model.subgraphs
    operators = tuple(sorted({operator.type for each in model.subgraphs for operator in each.operators}))
    shapes = Prepared(main) if NPU_OPERATOR in operators else prepared(read(data), main)
    head = current_head(shapes.graph, offsets)
    # A loop's or a branch's tensors are alive with at most all of the main graph's.
    head_bytes = head.nbytes + sum(current_head(each, {}).nbytes for each in bodies)
    tail = tail_bytes(model.subgraphs) - sum(each.size for each in head.buffers if each.kind is BufferKind.STATE)
    missing = tuple(known_missing(model))
    scratch = [each for each in peak(head.buffers, ALIGNMENT).buffers if each.kind is BufferKind.SCRATCH]
    return Verdict(
        data=data,
        arena_bytes=round_up(max(head_bytes, planning_bytes(model.subgraphs)) + tail, ALIGNMENT),
        head_bytes=head_bytes,
        tail_bytes=tail,
        scratch_bytes=min(sum(round_up(each.size, ALIGNMENT) for each in scratch), head_bytes),  # an NPU's may overlap
        weight_bytes=min(sum(dict(_weights(model)).values()), len(data)),
        operators=operators,
        missing_kernels=missing,
        failure=APPENDED_DATA if has_appended_data(data) else _failure(missing, shapes.placeholder),
        placeholder=shapes.placeholder,
        has_plan=bool(offsets),
        unplannable=_unplannable(model, operators, shapes, offsets),
        notes=(ON_A_BOARD, NOT_ALL_OF_IT) if shapes.known else (UNKNOWN_SHAPES, ON_A_BOARD, NOT_ALL_OF_IT),
        graph=shapes.graph,
        head=head,
    )


def tried(verdict: Verdict, runs: int = 1) -> Verdict:
    """A computed verdict, corrected by the real runtime if that can be asked.

    The arena is then the smallest in which it gives its usual outputs, in `runs` runs on random inputs.
    """
    data = verdict.data
    if NPU_OPERATOR in verdict.operators:
        return _noted(verdict, FOR_THE_NPU)
    if has_appended_data(data):
        return verdict
    if verdict.arena_bytes > trials.ARENA_BYTES:
        return _untried(verdict, f"a trial is limited to an arena of {trials.ARENA_BYTES:,} bytes")
    request = trials.TrialRequest(data, trial_inputs(data, runs), len(verdict.graph.outputs), find_smallest=True)
    try:
        [trial] = trials.try_each([request])
    except trials.CouldNotAsk as error:
        return _untried(verdict, str(error))
    if trial.arena is None or trial.smallest is None:
        missing = tuple(missing_by_trial(data, parse(data)))
        failure = _failure(missing, verdict.placeholder) or f"{trials.runtime_name()} failed: {trial.failure}"
        verdict = replace(verdict, missing_kernels=missing, failure=failure, trial=trial)
        return _noted(verdict, "The sizes are for a runtime that could run the model.")
    return replace(
        verdict,
        arena_bytes=trial.smallest,
        arena_source=f"measured by {trials.runtime_name()}",
        head_bytes=trial.arena.head,
        tail_bytes=trial.arena.tail,
        missing_kernels=(),
        failure=_failure((), verdict.placeholder),  # with a placeholder it may run, but not to the model's outputs
        trial=trial,
    )


def _failure(missing: tuple[str, ...], placeholder: str) -> str:
    if missing:
        return f"it has no kernel for {', '.join(missing)}"
    return f"{placeholder}, and the runtime does not infer shapes. {FIX_THE_SHAPES}" if placeholder else ""


def _unplannable(model: Model, operators: tuple[str, ...], shapes: Prepared, offsets: Mapping[int, int]) -> str:
    """The guard of every plan that Glassrun writes."""
    if NPU_OPERATOR in operators:
        return (
            "This model was compiled by Vela. The Ethos-U NPU's commands hold the addresses of the file's own memory "
            "plan, so that plan must not be replaced."
        )
    if any(map(tensor_sizes, model.subgraphs[1:])):
        return (
            "The model has loops or branches, or several signatures, and some versions of TFLite Micro give their "
            "tensors the main graph's offsets. Convert it with one signature, and with its loops unrolled."
        )
    if shapes.placeholder:
        return f"TFLite Micro cannot run it: {_failure((), shapes.placeholder)}."
    if not shapes.known:
        return UNKNOWN_SHAPES
    return NEEDS_ITS_PLAN if depends_on_plan(model.subgraphs, offsets) else ""


def _weights(model: Model) -> Iterator[tuple[int, int]]:
    """The address and the size in the file of each constant. Constants that share a buffer have one address."""
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            if tensor.data is not None:
                yield tensor.data.ctypes.data, tensor.data.nbytes * (tensor.packed_bits or 8) // 8


def _untried(verdict: Verdict, cause: str) -> Verdict:
    return _noted(replace(verdict, untried=cause), f"The model was not tried: {cause}.")


def _noted(verdict: Verdict, note: str) -> Verdict:
    return replace(verdict, notes=(note, *verdict.notes))
