"""What a unit or a Permute costs on a backend: the surest answer that a table and the backend's rates can give."""

from engine.backends.base import Backend, Refusal
from engine.ir import Node, Operand, Unit
from engine.ir.signature import operand_signature
from engine.timing.imported import HOST_BACKENDS, member_series, table_refusal
from engine.timing.keys import TimingKey, timing_key
from engine.timing.record import PERMUTE_TO
from engine.timing.series import Series
from engine.timing.table import ExecTime
from engine.timing.time import NOT_IMPLEMENTED, NoTime, Source, Time
from engine.timing.work import work


def unit_time(times: ExecTime, unit: Unit, backend: Backend) -> Time | Refusal:
    """Its exact record, else its series, else the sum of its members, else an estimate.

    The Refusal is the table's "not implemented". What the backend itself refuses is for `backend.refusal` to say.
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
    todo = work(unit)
    return Time(todo.us(backend.rates) + todo.overhead_us(backend.overheads), Source.ESTIMATED)


def permute_time(times: ExecTime, operand: Operand, source: Backend, destination: Backend) -> Time:
    """What moving and re-laying an operand costs: from the table, else from the speed of the link."""
    if source.described or destination.described:
        return Time(_link_us(operand, source, destination), Source.DESCRIBED)
    times = destination.table(source.table(times))
    for source_name in filter(times.knows, _names_in_table(source, destination)):
        for destination_name in _names_in_table(destination, source):
            if found := _keyed_time(times, source_name, permute_key(operand, destination_name)):
                return found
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
        # Even at a recorded size: what was measured there was some other operation of as many bytes.
        return Time(series.at(size).us, Source.INTERPOLATED)
    return None


def _sum_of_members(times: ExecTime, unit: Unit, backend: Backend, members: list[Series | NoTime]) -> Time:
    """How a table of single operations prices a fused unit. A member that it lacks is taken to be fused for free."""
    found = {
        member: _member_time(times, backend.name, member, series)
        for member, series in zip(unit.members, members, strict=True)
    }
    lead = found.pop(unit.lead)
    if lead is None:
        return estimate(unit, backend)
    total = sum((time for time in found.values() if time), lead)
    return Time(total.us, Source.INTERPOLATED) if total.source is Source.MEASURED else total


def _member_time(times: ExecTime, backend: str, member: Node, series: Series | NoTime) -> Time | None:
    if isinstance(series, NoTime):
        return None
    key = timing_key(Unit.single(member))
    return _keyed_time(times, backend, key) or _series_time(series, key.size)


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
