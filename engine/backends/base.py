"""What every backend provides: answers for the planner, and memory and kernels for the runtime."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import NamedTuple, TypeVar

import numpy as np

from engine.backends.compilation import Compilation, DeviceMemory
from engine.backends.lengths import Lengths
from engine.common.progress import Progress
from engine.errors import RunError
from engine.ir import Array, Graph, Layout, Node, Operand, OperandIndex, Operation, Unit
from engine.memory import Memory

DEFAULT = "numpy"  # the backend that holds the model's inputs and outputs, and runs the Permutes
HOST_CORES = "host"

# Tells when a launch began and ended, on the clock of `now_us`, once its backend has been waited for.
Stopwatch = Callable[[], tuple[float, float]]
# Gives the name of the backend that an operation is pinned to, if it is pinned.
PinOf = Callable[[Operation], str | None]
Table = TypeVar("Table")


def now_us() -> float:
    return perf_counter_ns() / 1000


@dataclass(frozen=True)
class Refusal:
    """Why a backend cannot run an operation."""

    reason: str
    # True if it has no kernel for the type at all; False if only this dtype, rank or attribute is the trouble.
    whole_type: bool = False


class KernelError(RunError):
    """A failure whose message already names the operation."""


@dataclass(frozen=True)
class Rates:
    """A backend's rough speed, from which times are estimated until they are measured."""

    gflops: float
    memory_gbps: float
    launch_us: float
    link_gbps: float  # copies to and from host memory
    link_us: float  # what one such copy costs before its first byte


@dataclass(frozen=True)
class Overheads:
    """The time that a backend needs, beyond its `Rates`, for work that is almost free in a compiled kernel."""

    requantize_us: float = 0.0  # for each operation that widens its integers, and scales its results back
    requantize_ns: float = 0.0  # for each of those results
    step_us: float = 0.0  # for each time step of a recurrent layer
    integer_step_us: float = 0.0  # the same in fixed point


class Tensor(ABC):
    """An operand's bytes during a run. Arrays go in and out in the model's shape, whatever the stored layout."""

    @abstractmethod
    def read(self) -> Array:
        """The value, after all kernels launched so far. It may be a view that later kernels overwrite."""

    @abstractmethod
    def write(self, value: Array) -> None:
        """Copy the value in. The caller may reuse `value` as soon as this returns."""

    def write_part(self, value: Array) -> None:
        """Copy the value into the leading part of each axis. The other elements may change."""
        whole = np.array(self.read())
        whole[tuple(map(slice, value.shape))] = value
        self.write(whole)

    def copy_to(self, destination: "Tensor") -> None:
        """The work of a Permute."""
        destination.write(self.read())


class Block(ABC):
    """The memory of one arena."""

    @abstractmethod
    def tensor(self, operand: Operand, offset: int) -> Tensor:
        """The operand at a byte offset, stored in the backend's layout."""

    @abstractmethod
    def fill(self, offset: int, size: int, byte: int) -> None:
        """Overwrite a range, after all kernels launched so far."""


@dataclass(frozen=True)
class Slice:
    """The place of a tensor in a larger one: from `start` onwards along an axis."""

    whole: Operand
    axis: int
    start: int


@dataclass(frozen=True)
class Call:
    """A unit and its tensors, by the unit's own operand indices. Constants are read from their operands."""

    unit: Unit
    tensors: Mapping[OperandIndex, Tensor]
    into: Slice | None = None  # where the output goes, if it is a slice of a concatenation, which is among `tensors`
    body_arena: Tensor | None = None  # the bytes for the tensors inside its bodies, if it has any
    lengths: Lengths | None = None  # the sizes of the bounded dimensions, which change from run to run


@dataclass
class Kernel:
    """A unit ready to run. On a device `launch` only enqueues it; the queue keeps launches in order."""

    launch: Callable[[], object]
    scratch_bytes: int = 0  # the most that it takes outside the arena while it runs

    def launch_timed(self) -> Stopwatch:
        start = now_us()
        self.launch()
        end = now_us()
        return lambda: (start, end)


class PeakWorkloads(NamedTuple):
    arithmetic: Callable[[], tuple[Callable[[], object], int]]  # gives a function, and its count of operations
    copying: Callable[[int], Callable[[], object]]  # gives a function that reads and writes so many bytes in all


class Variant(NamedTuple):
    """A backend with other settings, which may be worth planning with."""

    kind: str  # as in `Advice.kind`
    words: str
    backend: "Backend"


class Backend(ABC):
    """A place where operations run. It holds no state of any one plan."""

    name: str
    rates: Rates
    overheads = Overheads()
    layout: Layout | None = None  # how it stores images; None for the model's own layout
    resource: str = HOST_CORES  # backends that compute on the same cores cannot overlap

    # Backends that name the same memory share one `Memory`, which meets all their alignments and capacities.
    memory: str = DEFAULT
    alignment: int = 64
    capacity: int | None = None

    max_partitions: int | None = None  # like a delegate, it takes only so many partitions: the largest, each whole

    # What kind of backend it is. These decide how it is planned and run.
    emulated: bool = False  # its hardware is not here: host kernels give its outputs, and nothing can time it
    described: bool = False  # its times follow from its rates, whatever a table holds
    fallback: bool = False  # it takes only the operations that no chosen backend can run
    runs_user_functions: bool = False  # its operations are never fused, skipped or timed
    places: bool = False  # its own compiler decides: it runs all that it accepts, as the file has it
    writes_slices: bool = False  # its kernels honour `Call.into`, so any concatenation can be written in place
    joined_patterns: tuple[str, ...] = ()  # the units of two products that it runs as one kernel, such as "attention"

    # For a backend that `places`.
    compiler: str = ""  # the name of its own compiler
    cpu_runtime: str = ""  # what runs the other operations on its board; an imported log of that gives their times

    # The backend that `for_model` gives may hold these.
    compilation: Compilation | None = None
    device_memory: DeviceMemory | None = None  # if it is set, the plan has these arenas
    failure: str = ""  # why its own runtime cannot run the model, if it cannot
    notes: tuple[str, ...] = ()  # what its figures for the model rest on

    @property
    def on_host(self) -> bool:
        """Whether its tensors are in host memory, with the model's inputs and outputs."""
        return self.memory == DEFAULT

    @property
    def is_cpu(self) -> bool:
        return self.on_host and self.resource == HOST_CORES

    @property
    @abstractmethod
    def identity(self) -> str:
        """The device and the kernels' version. Measurements hold for one identity only."""

    @abstractmethod
    def refusal(self, node: Node) -> Refusal | None:
        """None if it can run the operation, alone or as a member of any unit. Needs no weights and no device."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Block: ...

    @abstractmethod
    def compile(self, calls: Sequence[Call], progress: Progress) -> list[Kernel]:
        """A kernel for each call. All of a plan's calls come at once, so that they can share a program."""

    def for_model(self, graph: Graph, pin_of: PinOf | None = None) -> "Backend":
        """The backend that answers for this model. It is another one only if the answers depend on the whole model."""
        return self

    def hosting(self, compiled: bytes) -> "Backend":
        """This CPU as it runs the file that an NPU's compiler made of the model."""
        return self

    def require_model(self, graph: Graph, beside: Iterable["Backend"] = ()) -> None:  # noqa: B027
        """Raise OptionError if it cannot be used for this model, or beside these backends. This is quick."""

    def faster_variants(self) -> Iterable[Variant]:
        """Changes that may save time. Each one's words are a condition, such as "on an ethos-u55-256"."""
        return ()

    def tradeoff_variants(self) -> Iterable[Variant]:
        """Settings that trade time against memory."""
        return ()

    def has_kernel(self, type: str, quantized: bool) -> bool:
        """Whether it is sure to have a kernel for the type. A stored "not implemented" is then out of date."""
        return False

    def require_kernels(self, nodes: Iterable[Node]) -> None:  # noqa: B027
        """Raise UnimplementedError if it accepted one of these for planning, but cannot run it yet."""

    def rates_for(self, node: Node) -> Rates:
        return self.rates

    def compiler_us(self, unit: Unit) -> float | None:
        """The time that its own compiler estimates for the unit, if it `places` and the compiler gave one."""
        return None

    def table(self, given: Table) -> Table:
        """The ExecTime table that prices it. An imported backend falls back on the table that it came from."""
        return given

    def peak_workloads(self) -> PeakWorkloads | None:
        """What shows its hardware's highest rates, if that hardware is here."""
        return None

    def joined(self, kernels: Sequence[Kernel]) -> Kernel | None:
        """One kernel that launches these in turn, if that is quicker than launching each."""
        return None

    def overwritable(self, unit: Unit) -> tuple[OperandIndex, ...]:
        """The inputs whose bytes the unit's kernel could safely use for its one output."""
        return ()

    def source(self, unit: Unit) -> str | None:
        """The generated source of the unit's kernel, if it has any."""
        return None

    def call_source(self, unit: Unit, into: Slice | None) -> str | None:
        """The source of the kernel that a call runs. It differs from the unit's only if the backend writes slices."""
        return self.source(unit)

    def wait(self) -> None:  # noqa: B027
        """Return once every launched kernel has finished. Host kernels have finished when `launch` returns."""

    def __repr__(self) -> str:
        return f"<Backend {self.name}>"


@dataclass(frozen=True)
class BackendMemory(Memory):
    """Where tensors are kept. The backends that share one use the same arena, and need no Permute between them."""

    owner: Backend = field(kw_only=True)  # it allocates the arena, and its layout and its link hold for all

    @property
    def layout(self) -> Layout | None:
        return self.owner.layout


def memories_of(backends: Iterable[Backend]) -> dict[str, BackendMemory]:
    """The backends' memories by name. The owner of each is the backend with that name, or else its first user."""
    users: dict[str, list[Backend]] = {}
    for backend in backends:
        users.setdefault(backend.memory, []).append(backend)
    return {
        name: BackendMemory(
            name,
            math.lcm(*(backend.alignment for backend in sharing)),
            min((backend.capacity for backend in sharing if backend.capacity is not None), default=None),
            owner=max(sharing, key=lambda backend: backend.name == backend.memory),
        )
        for name, sharing in users.items()
    }
