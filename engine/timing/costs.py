"""What a unit or a Permute costs on a backend: from the ExecTime table if possible, or else estimated."""

from engine.backends.base import Backend, Refusal
from engine.ir import Operand, Unit
from engine.ir.signature import operand_signature
from engine.timing.imported import HOST_BACKENDS, member_series, table_refusal
from engine.timing.keys import TimingKey, timing_key
from engine.timing.record import PERMUTE_TO
from engine.timing.series import Series
from engine.timing.table import ExecTime
from engine.timing.time import NOT_IMPLEMENTED, NoTime, Source, Time
from engine.timing.work import work


def unit_time(times: ExecTime, unit: Unit, backend: Backend) -> Time | Refusal:
    """The unit's time from the first of: its exact record, its series, the sum of its members, an estimate.

    A Refusal means that the table says "not implemented". The backend's own refusals come from `backend.refusal`.
    """
    if backend.described:
        return Time(work(unit).us(backend.rates_for(unit.lead)), Source.DESCRIBED)
    times = backend.table(times)
    if not times.knows(backend.name):
        return estimate(unit, backend)
    members = [member_series(times, backend.name, member) for member in unit.members]
    for member, series in zip(unit.members, members, strict=True):
        if series is NOT_IMPLEMENTED:
            return table_refusal(backend.name, member, NOT_IMPLEMENTED)
    return _keyed_time(times, backend.name, timing_key(unit)) or _sum_of_members(times, unit, backend, members)


def estimate(unit: Unit, backend: Backend) -> Time:
    needed = work(unit)
    return Time(needed.us(backend.rates) + needed.overhead_us(backend.overheads), Source.ESTIMATED)


def permute_time(times: ExecTime, operand: Operand, source: Backend, destination: Backend) -> Time:
    """What moving and re-laying an operand costs: from the table, else from the speed of the link."""
    if source.described or destination.described:
        return Time(_link_us(operand, source, destination), Source.DESCRIBED)
    times = destination.table(source.table(times))
    for source_name in filter(times.knows, _names_in_table(source, destination)):
        for destination_name in _names_in_table(destination, source):
            if time := _keyed_time(times, source_name, permute_key(operand, destination_name)):
                return time
    return Time(_link_us(operand, source, destination), Source.ESTIMATED)


def permute_key(operand: Operand, destination: str) -> TimingKey:
    signature = f"Permute({operand_signature(operand)})"
    return TimingKey(PERMUTE_TO + destination, operand.quantization is not None, 2 * operand.nbytes, signature)


def _keyed_time(times: ExecTime, backend: str, key: TimingKey) -> Time | None:
    record = times.exact(backend, key.operation, key.signature, quantized=key.quantized)
    if record is not None and record.us is not None:
        return Time(record.us, record.source, record.spread_us if record.samples > 1 else None)
    return _series_time(times.series(backend, key.operation, quantized=key.quantized), key.size)


def _series_time(series: Series | NoTime, size: int) -> Time | None:
    if isinstance(series, NoTime):
        return None
    if not series.measured:
        return series.at(size)
    # Beyond its records the estimate is the better guess: a line through two noisy neighbours can point anywhere.
    if series.sizes[0] <= size <= series.sizes[-1]:
        # This holds even at a recorded size, since that record is of another operation with as many bytes.
        return Time(series.at(size).us, Source.INTERPOLATED)
    return None


def _sum_of_members(times: ExecTime, unit: Unit, backend: Backend, members: list[Series | NoTime]) -> Time:
    """Prices a fused unit from a table of single operations. A member that the table lacks costs nothing."""
    member_times = {}
    for member, series in zip(unit.members, members, strict=True):
        key = timing_key(Unit.single(member))
        member_times[member] = _keyed_time(times, backend.name, key) or _series_time(series, key.size)
    lead = member_times.pop(unit.lead)
    if lead is None:
        return estimate(unit, backend)
    total = sum((time for time in member_times.values() if time), lead)
    return Time(total.us, Source.INTERPOLATED) if total.source is Source.MEASURED else total


def _names_in_table(backend: Backend, other_end: Backend) -> tuple[str, ...]:
    """An imported table knows host memory by the names of its own CPU backends."""
    if backend.on_host and other_end.emulated:
        return (backend.name, *HOST_BACKENDS)
    return (backend.name,)


def _link_us(operand: Operand, source: Backend, destination: Backend) -> float:
    """A copy over the link of each end that has memory of its own, and a pass over the bytes to re-lay them."""
    devices = [backend for backend in (source, destination) if not backend.on_host] or [destination]
    us = sum(device.rates.link_us + operand.nbytes / device.rates.link_gbps / 1000 for device in devices)
    if operand.relaid(source.layout) != operand.relaid(destination.layout):
        us += 2 * operand.nbytes / devices[-1].rates.memory_gbps / 1000
    return us
