"""A copy of a TFLite file with a memory plan for TFLite Micro. It is `fit` with only `plan` and `reorder`.

Where a plan could change the outputs or enlarge the arena, the copy is the original, and the last note says why.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from engine.backends.micro.footprint import COMPUTED
from engine.backends.micro.needs import foreign_types
from engine.backends.micro.trials import MicroArena, measure_micro, runtime_name
from engine.common.files import FilePath
from engine.diffing.outputs import RUNS
from engine.errors import ModelError, OptionError
from engine.fitting.arranging import Arrangement, arranged
from engine.fitting.fit import NO_PRESERVING, UNCHANGED
from engine.fitting.rewriting import read_model
from engine.fitting.verdict import APPENDED_DATA, Verdict, computed, tried
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.offline_plan import has_appended_data
from engine.formats.tflite.parse import format_of

__all__ = ["MicroArena", "MicroExport", "export_micro", "measure_micro"]

HEAD_ONLY = (
    "The head holds the tensors and the scratch buffers of the reference kernels. The arena to configure also holds "
    "the runtime's tail, and the scratch buffers of any kernels that are optimised for your chip. The Fit page and "
    "the fit command give the whole arena, and can make it smaller."
)


@dataclass(frozen=True)
class MicroExport:
    original: Verdict
    copy: Verdict
    notes: tuple[str, ...]

    @property
    def data(self) -> bytes:
        return self.copy.data

    @property
    def measured(self) -> tuple[MicroArena, MicroArena] | None:
        """The arenas of the original and the copy, if the runtime loaded both."""
        before, after = (each.trial.arena if each.trial else None for each in (self.original, self.copy))
        return (before, after) if before and after else None

    @property
    def source(self) -> str:
        """Of `head_before` and `head_after`."""
        return f"measured by {runtime_name()}" if self.measured else COMPUTED

    @property
    def saves(self) -> bool:
        """Whether the copy needs a smaller arena than the original."""
        if self.measured:
            return self.measured[1].total < self.measured[0].total
        return self.head_after < self.head_before

    @property
    def head_before(self) -> int:
        return self.measured[0].head if self.measured else self.original.head_bytes

    @property
    def head_after(self) -> int:
        return self.measured[1].head if self.measured else self.copy.head_bytes


def export_micro(source: FilePath | bytes, reorder: bool = False, *, check: bool = True) -> MicroExport:
    """With `reorder`, the operations change their order if that makes the arena smaller.

    With `check`, both files are run in the `tflite-micro` package, if it is installed, and the figures are its own.
    """
    data = read_model(source)
    if format_of(data) != "tflite":
        raise OptionError("Only a TFLite file can carry a plan for TFLite Micro. Convert the model to .tflite first.")
    original = computed(data)
    if NPU_OPERATOR in original.operators:
        raise ModelError(f"{original.unplannable} Use the file as it is, or have Vela optimise the original for Size.")
    if has_appended_data(data):
        raise ModelError(f"TFLite Micro cannot run the model, with or without a plan: {APPENDED_DATA}.")
    if check:
        original = tried(original, RUNS)
    arrangement = arranged(original, reorder)
    return MicroExport(original, arrangement.verdict, tuple(_notes(original, arrangement)))


def _notes(original: Verdict, arrangement: Arrangement) -> Iterator[str]:
    copy, trial = arrangement.verdict, original.trial
    if untried := original.untried or copy.untried:
        yield f"The copy was not checked in TFLite Micro: {untried}."
    elif trial and trial.arena is None:
        yield f"The copy was not checked, because {runtime_name()} cannot load the original ({trial.failure})."
    yield HEAD_ONLY
    if foreign := foreign_types([original.graph]):
        yield f"Glassrun does not know the scratch buffers of {', '.join(foreign[:5])}. Measure on the device."
    if copy.has_plan:
        yield NO_PRESERVING
    if arrangement.withheld:
        yield f"{UNCHANGED} {arrangement.withheld}"
    elif arrangement.agreement:
        yield str(arrangement.agreement)
    elif trial and copy.trial:
        yield f"The outputs were not compared, because {runtime_name()} cannot run the original ({trial.failure})."
