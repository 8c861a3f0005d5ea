"""All that is known before placement: the units, and what each would cost on each backend."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from engine.backends import DEFAULT, Backend, Refusal, resolve
from engine.backends.base import BackendMemory, memories_of
from engine.backends.compilation import DeviceMemory
from engine.backends.ethos_u.memory import file_memory
from engine.backends.micro.backend import core_among
from engine.compiler.arenas.aliasing import RELABELLINGS, RESHAPE, only_relabels
from engine.compiler.options import Options
from engine.compiler.partition_limits import within_partition_limits
from engine.compiler.pins import Pins, pin_finder, resolve_pins
from engine.errors import OptionError
from engine.ir import Graph, Node, OperationIndex, Phase, Unit
from engine.partition.units import Units, find_units
from engine.passes import Stage, simplify
from engine.passes.remove_dead_code import remove_dead_code
from engine.timing import NOT_IMPLEMENTED, ExecTime, Source, Time, imported_backends, unit_time
from engine.timing.imported import member_series, name_in_table, table_refusal
from engine.timing.names import backend_kind


@dataclass(frozen=True, eq=False)
class Candidates:
    stages: tuple[Stage, ...]  # the model after each pass
    unpinned: Units
    units: Units  # as the pins split them
    pins: Pins
    # The default backend, the chosen ones, then any fallback that has work.
    backends: Mapping[str, Backend]
    times: Mapping[OperationIndex, Mapping[str, Time]]  # by unit, on each backend that may take it
    options: Options
    revision: object  # of `options.times`, when it was read
    device_memory: DeviceMemory | None  # the arenas, if a backend or the model's file fixes them

    @cached_property
    def unit_pins(self) -> Mapping[OperationIndex, str]:
        """The backend of each unit that has a pinned member."""
        held = self.pins.held
        return {
            unit.index: held[member.index]
            for unit in self.units.by_index.values()
            for member in unit.members
            if member.index in held
        }

    @cached_property
    def memories(self) -> Mapping[str, BackendMemory]:
        return memories_of(self.backends.values())

    def limit(self, memory: str) -> int | None:
        """The most bytes that a memory's arena may take: its budget, or else its capacity."""
        return self.options.budgets.get(memory, self.memories[memory].capacity)

    def with_default(self) -> "Candidates":
        """Adds the default backend for each unit that no chosen CPU backend runs, for when a memory is too small."""
        default, times = self.backends[DEFAULT], dict(self.times)
        for index, unit in self.units.by_index.items():
            if not any(self.backends[name].is_cpu for name in times[index]) and not any(
                map(default.refusal, unit.members)
            ):
                times[index] = {**times[index], DEFAULT: _time(unit, default, self.options)}
        return replace(self, times=times)

    def refusals(self, index: OperationIndex) -> Mapping[str, Refusal]:
        return self.units.support[index].refusals


def find_candidates(
    model: Graph, options: Options, earlier: Candidates | None = None, joins: bool = True
) -> Candidates:
    """`earlier` is for the same model. Its results are reused where the new options do not change them.

    Without `joins`, no unit has two products.
    """
    model.require(Phase.MODEL, to="compile")
    chosen, veto = _backends_for(model, options), partial(_not_implemented, options.times)
    on_board = any(backend.places for backend in chosen)
    if on_board and model.symbols:
        raise OptionError("A board's compiler needs one size for each dimension. Give shapes in place of the bounds.")
    if on_board:
        # The board runs the file's own operators, even those that a pass would fold away.
        stages: tuple[Stage, ...] = (Stage("as loaded", model),)
        alive = model if chosen[0].is_cpu else remove_dead_code(model)  # an NPU's compiler drops what is not used
        if alive is not model:
            stages += (Stage("remove dead code", alive),)
        unpinned, known = find_units(alive, chosen, options.policy, veto), {}
    elif earlier and _same_costs(earlier, options):
        stages, unpinned = earlier.stages, earlier.unpinned
        known = {earlier.units.by_index[index]: times for index, times in earlier.times.items()}
    else:
        stages = simplify(model, fold_operations=options.policy != "debug")
        unpinned, known = find_units(stages[-1].graph, chosen, options.policy, veto, joins), {}

    offered = within_partition_limits(model, unpinned, options)
    pins = resolve_pins(model, offered, options)
    units = offered.parted(pins.parts(offered))
    backends = {backend.name: backend for backend in (resolve(DEFAULT), *chosen)}
    times = {}
    for index, unit in units.by_index.items():
        able = {backend.name: backend for backend in units.support[index].able}
        if any(pins.held.get(member.index) == DEFAULT for member in unit.members):
            able.setdefault(DEFAULT, backends[DEFAULT])
        backends.update(able)
        lent = known.get(unit, {})
        times[index] = {name: lent.get(name) or _time(unit, backend, options) for name, backend in able.items()}
        if on_board:
            times[index] |= {name: _stand_in(times[index][name]) for name in able if not able[name].emulated}
        elif RESHAPE in options.views and unit.lead.type in RELABELLINGS:
            times[index] |= _free_as_a_view(unit, times[index], able, memories_of(backends.values()))
    # A core comes last, and its arena holds the NPU's.
    memory = next(filter(None, (backend.device_memory for backend in reversed(chosen))), None) or file_memory(model)
    return Candidates(stages, unpinned, units, pins, backends, times, options, options.times.revision, memory)


def _backends_for(model: Graph, options: Options) -> tuple[Backend, ...]:
    """The chosen backends as they answer for this model.

    One that `places` is on a board. Only that board's CPU stands beside it: a core, or a description or a log of one.
    """
    for backend in options.backends:
        backend.require_model(model, options.backends)
    chosen = tuple(backend.for_model(model, pin_finder(model, options)) for backend in options.backends)
    device = next((backend for backend in chosen if backend.places and not backend.is_cpu), None)
    if core := core_among(chosen):
        answer = device and device.compilation
        return *filter(None, [device]), core.hosting(answer.compiled) if answer else core
    if device is None:
        return chosen
    logged = [cpu for name, cpu in imported_backends(options.times).items() if backend_kind(name) == device.cpu_runtime]
    cpus = [backend for backend in chosen if backend.is_cpu and backend.emulated]
    return device, *(cpus or logged[-1:])


def _same_costs(earlier: Candidates, options: Options) -> bool:
    before = earlier.options
    same_times = before.times is options.times and earlier.revision == options.times.revision
    same_views = (RESHAPE in before.views) == (RESHAPE in options.views)
    return same_times and same_views and (before.backends, before.policy) == (options.backends, options.policy)


def _not_implemented(times: ExecTime, node: Node, backend: Backend) -> Refusal | None:
    name = name_in_table(times, backend)
    if times.knows(name) and member_series(times, name, node) is NOT_IMPLEMENTED:
        return table_refusal(backend.name, node, NOT_IMPLEMENTED)
    return None


def _free_as_a_view(
    unit: Unit, times: Mapping[str, Time], able: Mapping[str, Backend], memories: Mapping[str, BackendMemory]
) -> dict[str, Time]:
    """Where its output is a view, no kernel runs. A time from a table stands, since that device may copy."""
    return {
        name: Time(0, times[name].source)
        for name, backend in able.items()
        if times[name].source in (Source.ESTIMATED, Source.DESCRIBED)
        and only_relabels(unit, backend, memories[backend.memory])
    }


def _stand_in(time: Time) -> Time:
    return Time(time.us, Source.STAND_IN)


def _time(unit: Unit, backend: Backend, options: Options) -> Time:
    time = unit_time(options.times, unit, backend)
    assert isinstance(time, Time), "a backend that its table refuses is no candidate"
    return time
