"""The times of a unit with bounded dimensions: it is measured at several sizes, and interpolated between those.

Its series would not do. That also holds other units of its type, and it goes by bytes, while attention's time
grows with the product of two lengths.
"""

from dataclasses import replace

from engine.backends.numpy.units import as_dynamic
from engine.ir import Role, Sizes, Unit
from engine.timing.keys import TimingKey, timing_key
from engine.timing.record import Record
from engine.timing.series import Series
from engine.timing.table import ExecTime
from engine.timing.time import NoTime, Source, Time
from engine.timing.work import work

AMOUNT = " for an amount of "  # ends a signature, before the operations and bytes at the size that was timed


def sized_key(unit: Unit, sizes: Sizes | None = None) -> TimingKey:
    """The key under which the unit's time at these sizes is stored."""
    if not unit.varies:
        return timing_key(unit)
    resized = unit.at(sizes)
    return replace(timing_key(resized), signature=f"{_any_size(unit)}{_amount(resized)}")


def records_by_size(times: ExecTime, backend: str, unit: Unit) -> tuple[TimingKey, list[Record]]:
    """The unit's records at all sizes, and a key whose signature begins each of theirs."""
    key = replace(timing_key(unit), signature=_any_size(unit))
    series = times.series(backend, key.operation, quantized=key.quantized)
    records = () if isinstance(series, NoTime) else series.records.values()
    own = (record for record in records if record.signature.removeprefix(key.signature).isdecimal())
    return key, list(own)


def time_by_size(times: ExecTime, backend: str, unit: Unit, sizes: Sizes | None) -> Time | None:
    key, records = records_by_size(times, backend, unit)
    if not records:
        return None
    by_amount = {int(record.signature.removeprefix(key.signature)): record for record in records}
    amount = _amount(unit.at(sizes))
    if record := by_amount.get(amount):
        return Time(record.us or 0, record.source, record.spread_us if record.samples > 1 else None)
    line = Series(Record(backend, key.operation, n, each.us, source=Source.MEASURED) for n, each in by_amount.items())
    return line.growing_at(amount)


def _any_size(unit: Unit) -> str:
    """It is the same under every bound, so the times of one context serve another."""
    in_place = any(operand and operand.role is Role.CACHE for operand in unit.inputs)
    return f"{unit.with_operands(as_dynamic).signature}{' in place' if in_place else ''}{AMOUNT}"


def _amount(unit: Unit) -> int:
    needed = work(unit)
    return needed.flops + needed.nbytes
