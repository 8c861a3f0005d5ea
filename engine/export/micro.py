"""Writes a memory plan for TFLite Micro into a copy of the user's file. The copy is never worse than the original.

Where a plan could change the outputs or enlarge the arena, the copy is the original, and the last note says why.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from engine.backends.micro.head import HeadPlan, as_prepared, best_plan, current_plan, foreign_types, places_states
from engine.backends.micro.needs import tensor_sizes
from engine.backends.micro.trials import ARENA_BYTES, MicroArena, measure_micro, runtime_name, try_micro
from engine.common.limits import GIB, check_limit
from engine.errors import ModelError, OptionError
from engine.fitting.verdict import real_shapes
from engine.formats.tflite import read
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.offline_plan import AT_RUN_TIME, has_appended_data, offline_plan, with_offline_plan
from engine.formats.tflite.parse import format_of, parse
from engine.formats.tflite.records import Model
from engine.inputs import random_inputs
from engine.ir import Graph
from engine.memory import Allocation, Buffer

__all__ = ["MicroArena", "MicroExport", "export_micro", "measure_micro"]

RUNS = 2  # the second shows whether states survive the first

HEAD_ONLY = (
    "The head holds the tensors and the scratch buffers of the reference kernels. The arena to configure also holds "
    "the runtime's tail, and the scratch buffers of any kernels that are optimised for your chip. The Fit page and "
    "the fit command give the whole arena, and can make it smaller."
)
NO_PRESERVING = (
    "A file with a plan cannot be run with kPreserveAllTensors. To inspect its tensors, use a file without a plan."
)
APPENDED_DATA = (
    "Some of the model's weights or options are stored after the FlatBuffer, where TFLite Micro does not read them. "
    "Its outputs there are wrong with or without a plan. Convert the model again, with its buffers inside."
)
UNCHANGED = "The copy is identical to the original. "
NO_BODIES = UNCHANGED + (
    "The model has loops or branches, and some versions of TFLite Micro give their tensors the main graph's offsets. "
    "Computed figures count the main graph only."
)
PLACEHOLDERS = UNCHANGED + (
    "The shapes that the model declares for some tensors are not their real ones. TFLite Micro uses them as they "
    "are, so its outputs may be wrong, and a plan could change them. Convert the model with fixed input shapes."
)
OWN_PLAN_NEEDED = UNCHANGED + "It has a plan of its own, which its custom operations or its states may depend on."
OWN_PLAN_NO_WORSE = UNCHANGED + "It has a plan of its own, and Glassrun found none with a smaller head."


@dataclass(frozen=True)
class MicroExport:
    """A buffer is a tensor, `%7`, or a kernel's scratch, `@3 scratch 0`. Step n is the n-th operation to run."""

    data: bytes
    buffers: tuple[Buffer, ...]  # with the operations in the file's order
    greedy: Allocation  # where the runtime puts `buffers` for the original, following its plan if it has one
    order: tuple[int, ...]  # the original's operations, as the copy runs them
    planned_buffers: tuple[Buffer, ...]  # with the operations in `order`
    allocation: Allocation
    notes: tuple[str, ...]
    measured: tuple[MicroArena, MicroArena] | None = None  # of the original and the copy, if the runtime loaded them
    source: str = "computed"  # of `head_before` and `head_after`; the allocations are always computed

    @property
    def head_before(self) -> int:
        return self.measured[0].head if self.measured else self.greedy.size

    @property
    def head_after(self) -> int:
        return self.measured[1].head if self.measured else self.allocation.size


def export_micro(source: Path | bytes, reorder: bool = False, *, check: bool = True) -> MicroExport:
    """With `reorder`, the operations change their order if that makes the arena smaller.

    With `check`, both files are run in the `tflite-micro` package, if it is installed, and the figures are its own.
    """
    data = _tflite_bytes(source)
    model = parse(data)
    if any(operator.type == NPU_OPERATOR for subgraph in model.subgraphs for operator in subgraph.operators):
        raise ModelError(
            "This model was compiled by Vela. The Ethos-U NPU's commands hold the addresses of the file's own memory "
            "plan, so that plan must not be replaced. Use the file as it is, or run Vela with `--optimise Size`."
        )
    inferred = real_shapes(read(data), model.subgraphs[0])
    prepared = as_prepared(model.subgraphs[0], inferred) if inferred else None
    tensor_count = sum(len(subgraph.tensors) for subgraph in model.subgraphs)
    own_plan = offline_plan(data)
    if len(own_plan) != tensor_count:  # the runtime rejects such a plan, so nothing depends on it
        own_plan = []
    before = current_plan(prepared or model.subgraphs[0], own_plan)
    has_plan = any(offset >= 0 for offset in own_plan)
    original = _export(data, before, before, *_notes(data, model, has_plan))

    if any(map(tensor_sizes, model.subgraphs[1:])):
        export = _noted(original, NO_BODIES)
    elif prepared is None:
        export = _noted(original, PLACEHOLDERS)
    elif has_plan and (foreign_types(model) or places_states(prepared, own_plan)):
        export = _noted(original, OWN_PLAN_NEEDED)
    elif (after := best_plan(prepared, reorder)).allocation.size >= before.allocation.size and has_plan:
        export = _noted(original, OWN_PLAN_NO_WORSE)
    else:
        check_limit("The arena's size in bytes", after.allocation.size, 2 * GIB - 1)
        placed = after.offsets
        copy = with_offline_plan(data, [placed.get(f"%{n}", AT_RUN_TIME) for n in range(tensor_count)], after.order)
        export = _export(copy, before, after, *_notes(data, model, has_plan=True))
    return _checked(export, original, inferred) if check else export


def _checked(export: MicroExport, original: MicroExport, inferred: Graph | None) -> MicroExport:
    """The export with the runtime's figures, or the original if the runtime shows that the export is worse."""
    runtime = runtime_name()
    if runtime is None:
        return _unchecked(export, "the tflite-micro package is not installed")
    if export.greedy.size > ARENA_BYTES:
        return _unchecked(export, f"the arena is larger than the {ARENA_BYTES:,} bytes that a check is given")
    runs, output_count = [], 0
    if inferred and export.data != original.data:
        runs, output_count = (
            [list(random_inputs(inferred, seed).values()) for seed in range(RUNS)],
            len(inferred.outputs),
        )
    before = try_micro(original.data, runs, output_count)
    if before.arena is None:
        return _unchecked(export, f"{runtime} cannot load the original ({before.failure})")
    unchanged = replace(original, measured=(before.arena, before.arena), source=f"measured by {runtime}")
    if export.data == original.data:
        return replace(unchanged, notes=export.notes)

    after = try_micro(export.data, () if before.outputs is None else runs, output_count)
    if after.arena is None or after.outputs is None:
        harm = f"the model failed with it ({after.failure})"
    elif before.output_bytes not in (None, after.output_bytes):
        harm = "it changed the outputs"
    elif after.arena.head > before.arena.head or after.arena.total > before.arena.total:
        harm = f"it needed a head of {after.arena.head:,} bytes and a total of {after.arena.total:,}"
    else:
        verdict = f"In {runtime}, the copy's outputs equal the original's bit for bit, in {RUNS} runs on random inputs."
        if before.outputs is None:
            verdict = f"The outputs were not compared, because {runtime} cannot run the original ({before.failure})."
        return _noted(replace(export, measured=(before.arena, after.arena), source=unchanged.source), verdict)
    return _noted(unchanged, f"{UNCHANGED}Glassrun's plan was tried in {runtime}, and {harm}.")


def _export(data: bytes, before: HeadPlan, after: HeadPlan, *notes: str) -> MicroExport:
    return MicroExport(data, before.buffers, before.allocation, after.order, after.buffers, after.allocation, notes)


def _noted(export: MicroExport, note: str) -> MicroExport:
    return replace(export, notes=(*export.notes, note))


def _unchecked(export: MicroExport, cause: str) -> MicroExport:
    return replace(export, notes=(f"The copy was not checked in TFLite Micro, because {cause}.", *export.notes))


def _notes(data: bytes, model: Model, has_plan: bool) -> Iterator[str]:
    yield HEAD_ONLY
    if foreign := foreign_types(model):
        yield f"Glassrun does not know the scratch buffers of {', '.join(foreign[:5])}. Measure on the device."
    if has_appended_data(data):
        yield APPENDED_DATA
    if has_plan:
        yield NO_PRESERVING


def _tflite_bytes(source: Path | bytes) -> bytes:
    try:
        data = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {source!s}: {error.strerror}. Check the path.") from error
    if format_of(data) != "tflite":
        raise OptionError("Only a TFLite file can carry a plan for TFLite Micro. Convert the model to .tflite first.")
    return data
