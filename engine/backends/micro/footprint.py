"""What one file takes on one target: its arena, its code and its instructions, and how sure those figures are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from engine.backends.micro.boards import BOARDS, KEPT_BACK, Board
from engine.backends.micro.calls import KernelCall
from engine.backends.micro.cmsis_nn import trips_assertion
from engine.backends.micro.head import CALLS, current_head
from engine.backends.micro.instructions import instructions_of, is_counted
from engine.backends.micro.tables import figures_of
from engine.backends.micro.tail import ArenaSize, arena_size
from engine.backends.micro.targets import CMSIS_NN, CORES, ESP_NN, MicroTarget, Simd
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.records import Subgraph
from engine.memory import Arena

COMPUTED = "computed"
RUNTIME_CODE_BYTES = 60_000  # the interpreter and the C library, rounded up
FLOOR = (
    "The time is a floor: one cycle for each instruction. Wait states, loads and branches make a board slower, though "
    "a Cortex-M7 or M85 can issue two instructions at once."
)


@dataclass(frozen=True)
class TargetArena:
    target: MicroTarget  # a single one
    head: Arena = field(repr=False)  # where the runtime puts the main graph's buffers, computed
    size: ArenaSize
    source: str = COMPUTED  # of `size`


def footprint_of(subgraphs: Sequence[Subgraph], offsets: Mapping[int, int], target: MicroTarget) -> TargetArena:
    """`offsets` is the file's own plan for the main graph."""
    head = current_head(subgraphs[0], offsets, target)
    return TargetArena(target, head, arena_size(subgraphs, head, target))


def code_bytes(types: Iterable[str], target: MicroTarget) -> int:
    """The runtime with these kernels. Code that two kernels share counts twice. It is zero without a core."""
    if target.cpu not in CORES:
        return 0
    return RUNTIME_CODE_BYTES + sum(figures_of(type, target.kernels).code for type in set(types))


def graph_instructions(graph: Subgraph, target: MicroTarget) -> int:
    """Of one run on the CPU, without the graphs that it calls."""
    return sum(instructions_of(operator, graph.tensors, target) for operator in graph.operators)


def doubts(subgraphs: Sequence[Subgraph], target: MicroTarget) -> Iterator[str]:
    """Which of a core's figures for this file were not checked on firmware."""
    calls = [KernelCall(operator, graph.tensors) for graph in subgraphs for operator in graph.operators]
    types = sorted({call.operator.type for call in calls})
    if target.core.library == ESP_NN:
        yield (
            f"The figures for {target.cpu} are not measured. Its arena follows from the kernels' source, and its "
            "instructions and code are a Cortex-M's."
        )
        return
    if target.kernels == CMSIS_NN and trips_assertion(calls, target.core.simd):
        yield (
            "Build with -DNDEBUG. Otherwise a wrong assertion in TFLite Micro's CMSIS-NN kernel halts a "
            "FULLY_CONNECTED of this model, which has one scale and an output of more than two axes."
        )
    if unchecked := [type for type in types if not figures_of(type, target.kernels).checked]:
        yield f"The arena's rules for {', '.join(unchecked)} were not checked on firmware, so they round up."
    if target.core.simd is Simd.NONE:
        yield (
            f"No {target.cpu} was measured. Its arena follows from the kernels' source. The instructions are a "
            "Cortex-M4's, and this core executes more: many times more for floats."
        )
    elif target.cpu != target.core.counted_on:
        yield f"The instructions were counted on a {target.core.counted_on}, which runs the same kernels."
    uncounted = {call.operator.type for call in calls if not is_counted(call, target)} - {NPU_OPERATOR}
    if uncounted:
        yield f"The instructions of {', '.join(sorted(uncounted))} were not counted, but guessed from their sizes."
    if any(name in call.operator.options for call in calls for name in CALLS if not name.startswith("init")):
        yield "The instructions leave out the bodies of loops and branches, since the inputs decide how often they run."


def room_note(board: Board) -> str:
    chip = BOARDS[board.key]
    ram, flash = chip.ram or 0, chip.flash or 0
    return (
        f"The {chip.name} has {ram:,} bytes of RAM and {flash:,} of flash. "
        f"Of these, {ram // KEPT_BACK:,} and {flash // KEPT_BACK:,} are left for the stack and your code."
    )


def split_note(size: ArenaSize) -> str:
    return (
        f"The tail goes to the second RAM. Give MicroAllocator::Create {size.second:,} bytes there as its persistent "
        f"arena, and {size.first:,} bytes of the main RAM as the other."
    )
