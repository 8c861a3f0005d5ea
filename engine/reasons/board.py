"""What a plan for a board with an NPU rests on, and what it leaves out."""

from collections.abc import Iterator

from engine.backends.compilation import Compilation
from engine.common.quantities import counted, duration, size
from engine.compiler.blueprint import Blueprint
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.reasons.wording import listed
from engine.timing import Source


def on_board(plan: Blueprint) -> bool:
    """Whether an accelerator's own compiler placed the operations, so that there was no other placement to choose."""
    return any(backend.places for backend in plan.options.backends)


def compiler_places(answer: Compilation) -> str:
    return f"{answer.compiler} places the operations. To keep a type of operation on the CPU, pin that type."


def board_notes(plan: Blueprint) -> Iterator[str]:
    if plan.compilation:
        yield from _compiler_notes(plan, plan.compilation)
    if stand_ins := sum(time.source is Source.STAND_IN for time in plan.times.values()):
        yield (
            f"The times of {counted(stand_ins, 'operation')} on the CPU are not the board's: this computer's stand in, "
            "and a Cortex-M is far slower. Import TFLite Micro's log from the board for the real ones."
        )
    commands = (index for index, unit in plan.lowered.units.items() if unit.lead.type == NPU_OPERATOR)
    if untimed := sum(plan.times[index].source is not Source.IMPORTED for index in commands):
        yield (
            f"Vela compiled this file, which holds no times for its {counted(untimed, 'NPU operation')}, so the "
            "latency is unknown. Plan the original model, or import the board's log."
        )


def _compiler_notes(plan: Blueprint, answer: Compilation) -> Iterator[str]:
    if answer.memory.shortfall:
        yield answer.memory.shortfall
    memory = listed([f"{size(nbytes)} of {name}" for name, nbytes in answer.memory.used.items()])
    yield (
        f"The placement, the NPU's times and the memory are estimates by {answer.version}, for {answer.system}: "
        f"{duration(answer.npu_us)} on the NPU, {memory}."
    )
    if not (answer.total_cycles or plan.options.pins):
        yield "Nothing runs on the NPU. An Ethos-U computes on integers: convert the model with int8 quantisation."
    if elsewhere := answer.total_cycles - sum(answer.cycles.values()):
        yield (
            f"{elsewhere:,} of {answer.compiler}'s cycles are in graphs that the model calls. "
            "The timeline leaves them out."
        )
    drawn = {origin.index for operation in plan.graph.operations.values() for origin in operation.origins}
    if hidden := [refused.type for number, refused in answer.refused.items() if number not in drawn]:
        yield (
            f"{answer.compiler} also leaves {listed(hidden)} on the CPU. "
            "Such operators only set up states, and are not drawn."
        )
    if plan.options.scheduler in (backend.name for backend in plan.candidates.backends.values() if backend.is_cpu):
        yield f"The scheduler {plan.options.scheduler} has no effect. {compiler_places(answer)}"
    if plan.options.executor.overlaps:
        yield "TFLite Micro waits for the NPU, so the parallel executor's overlap will not happen on the board."
