"""What a TFLite file, as it is, needs in TFLite Micro: its arena, its flash and its kernels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from engine.backends.micro import trials
from engine.backends.micro.boards import Board
from engine.backends.micro.footprint import TargetArena, code_bytes, doubts, footprint_of, graph_instructions
from engine.backends.micro.head import ALIGNMENT
from engine.backends.micro.kernels import known_missing, missing_by_trial
from engine.backends.micro.needs import depends_on_plan, tensor_sizes
from engine.backends.micro.preparing import FIX_THE_SHAPES, RuntimeShapes, failure_of, placeholder_input, prepared
from engine.backends.micro.tail import ArenaSize
from engine.backends.micro.targets import CORES, HOST, MicroTarget
from engine.diffing.outputs import trial_inputs
from engine.errors import GraphError, ModelError
from engine.formats.tflite import read
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.offline_plan import has_appended_data, planned_offsets
from engine.formats.tflite.parse import format_of, parse
from engine.formats.tflite.records import Model, Subgraph
from engine.ir import Graph, OperandIndex
from engine.memory import Arena, BufferKind, peak
from engine.memory.problem import round_up
from engine.shapes import infer_shapes

FOR_THE_NPU = (
    "The model was compiled by Vela, and only a board with an Ethos-U can run it. The head is that of the file's own "
    "plan. The NPU's driver needs memory outside the arena."
)
APPENDED_DATA = (
    "some of its weights or options lie after the FlatBuffer, where TFLite Micro does not read them. "
    "The command glassrun rewrite --strip moves them inside"
)
UNKNOWN_SHAPES = (
    f"The real shapes of some tensors are not known, and TFLite Micro trusts the declared ones. {FIX_THE_SHAPES}."
)
NEEDS_ITS_PLAN = "It has a memory plan of its own, which its custom operations or its states may depend on."


@dataclass(frozen=True, kw_only=True)
class Verdict:
    data: bytes = field(repr=False)  # the file that it is about
    target: MicroTarget  # as it was asked for
    footprints: tuple[TargetArena, ...]  # on each target that this covers
    weight_bytes: int
    operators: tuple[str, ...]
    missing_kernels: tuple[str, ...]
    failure: str  # why TFLite Micro cannot run the model, if it cannot
    placeholder: str  # says which declared shape is not the real one, if one is not
    has_plan: bool
    unplannable: str  # why its tensors must stay where they are, if they must
    notes: tuple[str, ...]
    graph: Subgraph = field(repr=False)  # with the shapes that the runtime works with
    trial: trials.Trial | None = field(default=None, repr=False)
    untried: str = ""  # why a trial that was asked for did not take place

    @property
    def footprint(self) -> TargetArena:
        """The one with the largest arena, which all other figures are for."""
        return max(self.footprints, key=lambda each: each.size.total)

    @property
    def cpu(self) -> str:
        return self.footprint.target.cpu

    @property
    def arena_bytes(self) -> int:
        """The size to configure: the head, the tail, and `planning_bytes`."""
        return self.footprint.size.total

    @property
    def arena_source(self) -> str:
        return self.footprint.source

    @property
    def head(self) -> Arena:
        return self.footprint.head

    @property
    def head_bytes(self) -> int:
        return self.footprint.size.head

    @property
    def tail_bytes(self) -> int:
        return self.footprint.size.tail

    @property
    def planning_bytes(self) -> int:
        """What the runtime needs beyond the head and the tail, for a moment, while it allocates the tensors."""
        return self.arena_bytes - self.head_bytes - self.tail_bytes

    @property
    def scratch_bytes(self) -> int:
        """The part of the head that is kernels' scratch at its peak. An NPU's scratch may overlap the tensors."""
        scratch = (each for each in peak(self.head.buffers, ALIGNMENT).buffers if each.kind is BufferKind.SCRATCH)
        return min(sum(round_up(each.size, ALIGNMENT) for each in scratch), self.head_bytes)

    @property
    def flash_bytes(self) -> int:
        """The file alone."""
        return len(self.data)

    @property
    def code_bytes(self) -> int:
        """The flash for the runtime and the model's kernels. It is known only for a named core, and else zero."""
        return code_bytes(self.operators, self.target)

    @property
    def instructions(self) -> int | None:
        """An estimate for one run. There is none for the host."""
        return graph_instructions(self.graph, self.footprint.target) if self.cpu in CORES else None

    def excess(self, board: Board) -> tuple[int, int]:
        """The bytes over the board's RAM, and those over its flash."""
        return board.excess(board.ram_needed(self.footprint.size), self.flash_bytes + self.code_bytes)


def computed(data: bytes, target: MicroTarget = HOST) -> Verdict:
    """The verdict without the runtime."""
    if format_of(data) != "tflite":
        raise ModelError(
            "TFLite Micro runs only .tflite files, and this is not one. Convert the model first. "
            "For an ONNX or Circle model, `glassrun plan --budget` tells how much its tensors alone need."
        )
    model, offsets = parse(data), planned_offsets(data)
    main, *bodies = model.subgraphs
    operators = tuple(sorted({operator.type for each in model.subgraphs for operator in each.operators}))
    shapes = RuntimeShapes(main) if NPU_OPERATOR in operators else _prepared(read(data), main)
    missing = tuple(known_missing(model, target))
    verdict = Verdict(
        data=data,
        target=target,
        footprints=tuple(footprint_of([shapes.graph, *bodies], offsets, each) for each in target.covered),
        weight_bytes=min(sum(dict(_weights(model)).values()), len(data)),
        operators=operators,
        missing_kernels=missing,
        failure=APPENDED_DATA if has_appended_data(data) else failure_of(missing, shapes.placeholder),
        placeholder=shapes.placeholder,
        has_plan=bool(offsets),
        unplannable=_unplannable(model, operators, shapes, offsets),
        notes=() if shapes.known else (UNKNOWN_SHAPES,),
        graph=shapes.graph,
    )
    if verdict.cpu not in CORES or verdict.failure:
        return verdict
    return replace(verdict, notes=(*verdict.notes, *doubts(model.subgraphs, verdict.footprint.target)))


def tried(verdict: Verdict, runs: int = 1) -> Verdict:
    """A computed verdict, corrected by the real runtime if that can be asked.

    The host's arena is then the smallest in which it gives its usual outputs, in `runs` runs on random inputs.
    """
    data = verdict.data
    if NPU_OPERATOR in verdict.operators:
        return _noted(verdict, FOR_THE_NPU)
    if has_appended_data(data):
        return verdict
    if verdict.arena_bytes > trials.ARENA_BYTES:
        return _untried(verdict, f"a trial is limited to an arena of {trials.ARENA_BYTES:,} bytes")
    covers_host = HOST in verdict.target.covered
    request = trials.TrialRequest(data, trial_inputs(data, runs), len(verdict.graph.outputs), covers_host)
    try:
        [trial] = trials.try_each([request])
    except trials.CouldNotAsk as error:
        return _untried(verdict, str(error))
    # The package is newer than the firmware that the tables describe, so it may have kernels that a board lacks.
    missing = () if verdict.target == HOST else verdict.missing_kernels
    if trial.arena is None or trial.outputs is None:
        missing = tuple(sorted({*missing, *missing_by_trial(data, parse(data))}))
        failure = failure_of(missing, verdict.placeholder) or f"{trials.runtime_name()} failed: {trial.failure}"
        verdict = replace(verdict, missing_kernels=missing, failure=failure, trial=trial)
        return _noted(verdict, "The sizes are for a runtime that could run the model.")
    footprints = verdict.footprints
    if trial.smallest is not None:
        size = ArenaSize(trial.arena.head, trial.arena.tail, trial.smallest, trial.smallest)
        source = f"measured by {trials.runtime_name()}"
        footprints = tuple(
            replace(each, size=size, source=source) if each.target == HOST else each for each in footprints
        )
    failure = failure_of(missing, verdict.placeholder)  # with a placeholder it may run, but not to the model's outputs
    return replace(verdict, footprints=footprints, missing_kernels=missing, failure=failure, trial=trial)


def _prepared(graph: Graph, main: Subgraph) -> RuntimeShapes:
    """`graph` is `main` in the IR."""
    free = [index for index in map(OperandIndex, main.inputs) if main.tensors[index].signature]
    try:
        inferred = infer_shapes(graph, {graph.operands[index].name: main.tensors[index].shape for index in free})
    except GraphError as error:
        disagreement = f"its declared shapes do not agree ({str(error).rstrip('.')})"
        return RuntimeShapes(main, placeholder=placeholder_input(main) or disagreement)
    return prepared(inferred, main)


def _unplannable(model: Model, operators: tuple[str, ...], shapes: RuntimeShapes, offsets: Mapping[int, int]) -> str:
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
        return f"TFLite Micro cannot run it: {failure_of((), shapes.placeholder)}."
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
