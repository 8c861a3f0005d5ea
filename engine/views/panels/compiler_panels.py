"""What a device's own compiler decided: its memory, its figures and the rules behind its refusals."""

from collections import defaultdict

from engine.backends.compilation import Compilation
from engine.backends.micro.backend import core_among
from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.reasons.board import board_notes
from engine.views.parts import text
from engine.views.parts.sheets import Row, Sheet, SheetPart, facts, links, muted

TENSORS_ONLY = "TFLite Micro's arena must hold these tensors, and also its own data and its CPU kernels' scratch."
WHOLE_ARENA = "The arena is all that TFLite Micro needs: tensors, scratch and tail. Flash includes its code."


def compiler_sheets(plan: Blueprint) -> list[Sheet]:
    """One sheet, or none if Glassrun decided everything itself."""
    parts, answer = compiler_parts(plan), plan.compilation
    if answer and answer.refused:
        parts.append(broken_rules(answer))
    placing = (backend.compiler for backend in plan.candidates.backends.values() if backend.device_memory)
    return [Sheet(next(placing, "Compiled file"), parts, plan.memory.source)] if parts else []


def compiler_parts(plan: Blueprint) -> list[SheetPart]:
    memory, answer = plan.memory, plan.compilation
    if not memory.used:
        return []
    rows = [Row([name, f"{nbytes:,}", f"{plan.arena_sizes.get(name, 0):,}"]) for name, nbytes in memory.used.items()]
    about = WHOLE_ARENA if core_among(plan.options.backends) else TENSORS_ONLY
    parts = [
        SheetPart(paragraphs=list(board_notes(plan))),
        SheetPart("Memory", [about], ["", ">bytes used", ">in the arena"], rows),
    ]
    if answer:
        cycles = f"{answer.total_cycles:,} cycles, {duration(answer.npu_us)}"
        parts.append(facts("Figures", {"NPU": cycles, "compiled file": text.exact_size(len(answer.compiled))}))
    return parts


def broken_rules(answer: Compilation) -> SheetPart:
    groups = defaultdict(list)
    for number, refused in answer.refused.items():
        groups[refused].append(OperationIndex(number))
    rows = [
        Row([muted(refused.reason), links(indices, 4)], str(indices[0]), refused.rule or None)
        for refused, indices in groups.items()
    ]
    return SheetPart("Left on the CPU, with the rule that each breaks", rows=rows)
