"""What a unit or a Permute costs on a backend: from the ExecTime table if possible, or else estimated."""

from engine.backends.base import DEFAULT, Backend, Refusal
from engine.backends.micro.backend import LoadedCore
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.ir import Operand, Sizes, Unit
from engine.ir.signature import operand_signature
from engine.timing.calibration import us_per_instruction
from engine.timing.imported import HOST_BACKENDS, OWN_BACKENDS, member_series, name_in_table, table_refusal
from engine.timing.keys import TimingKey, layer_signature, timing_key
from engine.timing.lengths import time_by_size
from engine.timing.names import onert_size
from engine.timing.record import PERMUTE_TO
from engine.timing.series import Series
from engine.timing.table import ExecTime
from engine.timing.time import NOT_IMPLEMENTED, NoTime, Source, Time
from engine.timing.work import work


def unit_time(times: ExecTime, unit: Unit, backend: Backend, sizes: Sizes | None = None) -> Time | Refusal:
    """The unit's time from the first of: its exact record, its series, the sum of its members, the rates.

    Before those come a bounded unit's own records at other `sizes`.
    A Refusal means that the table says "not implemented". The backend's own refusals come from `backend.refusal`.
    """
    if isinstance(backend, LoadedCore):
        return _core_time(times, unit, backend)
    if backend.places:
        us = backend.compiler_us(unit)
        return Time(0, Source.UNKNOWN) if us is None else Time(us, Source.VELA)
    times, bounded, unit = backend.table(times), unit, unit.at(sizes)
    name = name_in_table(times, backend)
    if not times.knows(name) or _only_described(times, backend):
        return estimate(unit, backend)
    members = [member_series(times, name, member) for member in unit.members]
    for member, series in zip(unit.members, members, strict=True):
        if series is NOT_IMPLEMENTED:
            return table_refusal(backend.name, member, NOT_IMPLEMENTED)
    if bounded.varies and (time := time_by_size(times, name, bounded, sizes)):
        return time
    fused = _keyed_time(times, name, timing_key(unit)) if len(members) > 1 else None
    return fused or _sum_of_members(times, unit, name, members) or estimate(unit, backend)


def _core_time(times: ExecTime, unit: Unit, core: LoadedCore) -> Time:
    """From the board's log if that has the operation; else its instructions, at the log's pace or at one a cycle."""
    name, key = name_in_table(times, core), timing_key(unit)
    if logged := _exact_time(times, name, key, layer_signature(unit)) or _exact_time(times, name, key, key.signature):
        return logged
    instructions, pace = core.instructions(unit), us_per_instruction(times, name, core.target, key.operation)
    if pace is None or not core.is_counted(unit):
        return Time(instructions / core.mhz, Source.FLOOR)
    return Time(instructions * pace, Source.CALIBRATED)


def estimate(unit: Unit, backend: Backend) -> Time:
    """The time that follows from the backend's rates."""
    if unit.lead.type == NPU_OPERATOR:  # a whole network, of which the file holds only the commands
        return Time(0, Source.UNKNOWN)
    needed = work(unit)
    return Time(needed.us(backend.rates_for(unit.lead)) + needed.overhead_us(backend.overheads), _rated(backend))


def permute_time(times: ExecTime, operand: Operand, source: Backend, destination: Backend) -> Time:
    """What moving and re-laying an operand costs: from the table, else from the speed of the link."""
    operand = operand.exact
    if _only_described(times, source) or _only_described(times, destination):
        return Time(_link_us(operand, source, destination), Source.DESCRIBED)
    times = destination.table(source.table(times))
    for source_name in filter(times.knows, _names_in_table(times, source, destination)):
        for destination_name in _names_in_table(times, destination, source):
            if time := _keyed_time(times, source_name, permute_key(operand, destination_name)):
                return time
    return Time(_link_us(operand, source, destination), _rated(source, destination))


def permute_key(operand: Operand, destination: str) -> TimingKey:
    operand = operand.exact
    signature = f"Permute({operand_signature(operand)})"
    return TimingKey(PERMUTE_TO + destination, operand.quantization is not None, 2 * operand.nbytes, signature)


def _only_described(times: ExecTime, backend: Backend) -> bool:
    """A description gives way only to times that were imported for that chip."""
    return backend.described and not times.has_file_for(name_in_table(times, backend))


def _rated(*backends: Backend) -> Source:
    return Source.DESCRIBED if any(backend.described for backend in backends) else Source.ESTIMATED


def _keyed_time(times: ExecTime, backend: str, key: TimingKey) -> Time | None:
    series = times.series(backend, key.operation, quantized=key.quantized)
    return _exact_time(times, backend, key, key.signature) or _series_time(series, key.size)


def _exact_time(times: ExecTime, backend: str, key: TimingKey, signature: str) -> Time | None:
    record = times.exact(backend, key.operation, signature, quantized=key.quantized)
    return Time(record.us or 0, record.source, record.spread_us if record.samples > 1 else None) if record else None


def _series_time(series: Series | NoTime, size: int) -> Time | None:
    if isinstance(series, NoTime):
        return None
    if not series.measured:
        return series.growing_at(size)
    # Beyond its records the estimate is the better guess: a line through two noisy neighbours can point anywhere.
    if series.spans(size):
        # This holds even at a recorded size, since that record is of another operation with as many bytes.
        return Time(series.at(size).us, Source.INTERPOLATED)
    return None


def _sum_of_members(times: ExecTime, unit: Unit, backend: str, members: list[Series | NoTime]) -> Time | None:
    """Prices a unit from a table of single operations. A fused member that the table lacks costs nothing."""
    singles = [unit] if len(members) == 1 else map(Unit.single, unit.members)
    parts = {one.lead: _single_time(times, backend, one, series) for one, series in zip(singles, members, strict=True)}
    lead = parts.pop(unit.lead)
    if lead is None or not parts:
        return lead
    total = sum((time for time in parts.values() if time), lead)
    return Time(total.us, Source.INTERPOLATED) if total.source is Source.MEASURED else total


def _single_time(times: ExecTime, backend: str, unit: Unit, series: Series | NoTime) -> Time | None:
    if isinstance(series, NoTime):
        return None
    key = timing_key(unit)
    exact = _exact_time(times, backend, key, layer_signature(unit)) or _exact_time(times, backend, key, key.signature)
    if unit.lead.operation.bodies and series.measured:  # another model's If or Loop says nothing about this one
        return exact
    return exact or _series_time(series, key.size if backend in OWN_BACKENDS else onert_size(key.size, key.origin))


def _names_in_table(times: ExecTime, backend: Backend, other_end: Backend) -> tuple[str, ...]:
    """An imported table knows host memory by the names of its own device's CPU backends."""
    if backend.on_host and other_end.emulated:
        _, at, device = name_in_table(times, other_end).partition("@")
        return (backend.name, *(name + at + device for name in (*HOST_BACKENDS, DEFAULT)))
    return (name_in_table(times, backend),)


def _link_us(operand: Operand, source: Backend, destination: Backend) -> float:
    """A copy over the link of each end that has memory of its own, and a pass over the bytes to re-lay them."""
    devices = [backend for backend in (source, destination) if not backend.on_host] or [destination]
    us = sum(device.rates.link_us + operand.nbytes / device.rates.link_gbps / 1000 for device in devices)
    if operand.relaid(source.layout) != operand.relaid(destination.layout):
        us += 2 * operand.nbytes / devices[-1].rates.memory_gbps / 1000
    return us
