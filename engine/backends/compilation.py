"""What a device's own compiler or runtime decides about a model, in terms that every view can show."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from engine.errors import BudgetError
from engine.memory import Arena


@dataclass(frozen=True)
class DeviceMemory:
    """Arenas that Glassrun did not plan and cannot change."""

    source: str  # who laid them out
    arenas: tuple[Arena, ...]
    used: Mapping[str, int]  # all the bytes in each memory, with weights and commands
    budgeted: str  # the memory that a budget limits
    remedy: str  # how to meet a budget; `{budget}` stands for its bytes
    target: int | None = None  # the bytes of `budgeted` that the source was asked to keep to; it may use more
    capacities: Mapping[str, int] = field(default_factory=dict)  # what a named board has free of each memory

    @property
    def shortfall(self) -> str:
        """A sentence if it exceeds the board or missed its target, and otherwise nothing."""
        for name, capacity in self.capacities.items():
            if self.used[name] > capacity:
                return (
                    f"The model does not fit: it needs {self.used[name]:,} bytes of {name}, and the board has "
                    f"{capacity:,} to spare."
                )
        needed = self.used.get(self.budgeted, 0)
        if self.target is None or needed <= self.target:
            return ""
        return (
            f"The model does not fit: {self.source} was asked to use {self.target:,} bytes of {self.budgeted}, and "
            f"needs {needed:,}, which is {needed - self.target:,} more."
        )

    def check_budget(self, budget: int) -> None:
        needed = self.used.get(self.budgeted, 0)
        if needed > budget:
            raise BudgetError(
                f"By {self.source}, the {self.budgeted} takes {needed:,} bytes, {needed - budget:,} more than its "
                f"budget. {self.remedy.format(budget=budget)}"
            )


@dataclass(frozen=True)
class Refused:
    type: str  # as the file has it
    reason: str
    rule: str = ""  # the compiler's text of the constraint that the operator breaks


@dataclass(frozen=True, eq=False)
class Compilation:
    """An NPU's compiler's answer for one model, by the indices of the file's own operators."""

    compiler: str
    version: str  # with the compiler's name
    system: str  # the hardware that its figures are for, in words
    settings: Mapping[str, str]  # what the compiler chose or was told, by the names of its options
    clock_hz: float
    refused: Mapping[int, Refused]  # the operators left on the CPU
    cycles: Mapping[int, int]  # of each operator that has layers of its own
    total_cycles: int  # with the graphs that the model calls, once each
    memory: DeviceMemory
    compiled: bytes = field(repr=False)  # the file for the board

    @property
    def npu_us(self) -> float:
        return self.total_cycles / self.clock_hz * 1e6
