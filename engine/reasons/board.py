"""What a plan for a board rests on, and what it leaves out."""

from collections.abc import Iterator

from engine.backends.compilation import Compilation
from engine.backends.micro.backend import core_among
from engine.backends.micro.footprint import FLOOR
from engine.common.quantities import counted, duration, size
from engine.compiler.blueprint import Blueprint
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.reasons.wording import listed
from engine.timing import Source

NAME_THE_CORE = "Add the core to the backends, such as cortex-m55, or import TFLite Micro's log from the board."


def on_board(plan: Blueprint) -> bool:
    """Whether a board's own compiler or runtime placed the operations, so that there was no other placement."""
    return any(backend.places for backend in plan.options.backends)


def compiler_places(answer: Compilation) -> str:
    return f"{answer.compiler} places the operations. To keep a type of operation on the CPU, pin that type."


def failure(plan: Blueprint) -> str:
    """A sentence if the board's runtime cannot run the model."""
    failing = (backend for backend in plan.candidates.backends.values() if backend.failure)
    return next((f"{backend.compiler} cannot run the model: {backend.failure}." for backend in failing), "")


def shortfall(plan: Blueprint) -> str:
    """A sentence if the model needs more memory than the board has, or than its compiler was asked to use."""
    memories = (backend.device_memory for backend in plan.candidates.backends.values())
    return next((memory.shortfall for memory in memories if memory and memory.shortfall), "")


def board_notes(plan: Blueprint) -> Iterator[str]:
    if plan.compilation:
        yield from _compiler_notes(plan, plan.compilation)
    yield from filter(None, (failure(plan), shortfall(plan)))
    if core := core_among(plan.candidates.backends.values()):
        yield from core.notes
        if any(time.source is Source.FLOOR for time in plan.times.values()):
            yield f"{FLOOR} It is for {core.target} at {core.mhz} MHz. Import a log from the board to calibrate it."
    if stand_ins := sum(time.source is Source.STAND_IN for time in plan.times.values()):
        text = (
            f"The times of {counted(stand_ins, 'operation')} on the CPU are not the board's: this computer's stand in"
        )
        yield f"{text}." if core else f"{text}, and a Cortex-M is far slower. {NAME_THE_CORE}"
    commands = (index for index, unit in plan.lowered.units.items() if unit.lead.type == NPU_OPERATOR)
    if untimed := sum(plan.times[index].source is not Source.IMPORTED for index in commands):
        yield (
            f"Vela compiled this file, which holds no times for its {counted(untimed, 'NPU operation')}, so the "
            "latency is unknown. Plan the original model, or import the board's log."
        )


def _compiler_notes(plan: Blueprint, answer: Compilation) -> Iterator[str]:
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
