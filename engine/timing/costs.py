"""What a unit or a Permute costs on a backend: the surest answer that a table and the backend's rates can give."""

from engine.backends.base import DEFAULT, Backend, Refusal
from engine.backends.described import DescribedBackend
from engine.ir import Node, Operand, Unit
from engine.timing.imported import HOST_BACKENDS, ImportedBackend, member_series, table_refusal
from engine.timing.record import PERMUTE_TO
from engine.timing.series import Series
from engine.timing.signature import Filing, filing, operand_signature
from engine.timing.table import ExecTime
from engine.timing.time import NOT_IMPLEMENTED, NoTime, Source, Time
from engine.timing.work import work


def unit_time(times: ExecTime, unit: Unit, backend: Backend) -> Time | Refusal:
    """Its exact record, else its series, else the sum of its members, else an estimate.

    The Refusal is the table's "not implemented". What the backend itself refuses is for `backend.refusal` to say.
    """
    if isinstance(backend, DescribedBackend):
        return Time(work(unit).us(backend.rates_for(unit.lead)), Source.DESCRIBED)
    if isinstance(backend, ImportedBackend) and not times.knows(backend.name):
        times = backend.times
    if not times.knows(backend.name):
        return estimate(unit, backend)
    members = [member_series(times, backend.name, member) for member in unit.members]
    for member, series in zip(unit.members, members, strict=True):
        if series is NOT_IMPLEMENTED:
            return table_refusal(backend.name, member, NOT_IMPLEMENTED)
    return _filed_time(times, backend.name, filing(unit)) or _sum_of_members(times, unit, backend, members)


def estimate(unit: Unit, backend: Backend) -> Time:
    todo = work(unit)
    return Time(todo.us(backend.rates) + todo.overhead_us(backend.overheads), Source.ESTIMATED)


def permute_time(times: ExecTime, operand: Operand, source: Backend, destination: Backend) -> Time:
    """What moving and re-laying an operand costs: from the table, else from the speed of the link."""
    if any(isinstance(backend, DescribedBackend) for backend in (source, destination)):
        return Time(_link_us(operand, source, destination), Source.DESCRIBED)
    for backend in (source, destination):
        if isinstance(backend, ImportedBackend) and not times.knows(backend.name):
            times = backend.times
    for source_name in filter(times.knows, _names_in_table(source, destination)):
        for destination_name in _names_in_table(destination, source):
            if found := _filed_time(times, source_name, permute_filing(operand, destination_name)):
                return found
    return Time(_link_us(operand, source, destination), Source.ESTIMATED)


def permute_filing(operand: Operand, destination: str) -> Filing:
    signature = f"Permute({operand_signature(operand)})"
    return Filing(PERMUTE_TO + destination, operand.quantization is not None, 2 * operand.nbytes, signature)


def _filed_time(times: ExecTime, backend: str, filed: Filing) -> Time | None:
    record = times.exact(backend, filed.operation, filed.signature, quantized=filed.quantized)
    if record is not None and record.us is not None:
        return Time(record.us, record.source, record.spread_us if record.samples > 1 else None)
    return _series_time(times.series(backend, filed.operation, quantized=filed.quantized), filed.size)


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
    filed = filing(Unit.single(member))
    return _filed_time(times, backend, filed) or _series_time(series, filed.size)


def _names_in_table(backend: Backend, other_end: Backend) -> tuple[str, ...]:
    """An imported table knows host memory by the names of its own CPU backends."""
    if backend.memory == DEFAULT and isinstance(other_end, ImportedBackend):
        return (backend.name, *HOST_BACKENDS)
    return (backend.name,)


def _link_us(operand: Operand, source: Backend, destination: Backend) -> float:
    """A copy over the link of each end that has memory of its own, and a pass over the bytes to re-lay them."""
    devices = [backend for backend in (source, destination) if backend.memory != DEFAULT] or [destination]
    us = sum(device.rates.link_us + operand.nbytes / device.rates.link_gbps / 1000 for device in devices)
    if operand.relaid(source.layout) != operand.relaid(destination.layout):
        us += 2 * operand.nbytes / devices[-1].rates.memory_gbps / 1000
    return us
