"""Decides which times of a new profile are stored, and words the warnings about them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from engine.measure.samples import TOLERANCE
from engine.timing import ExecTime, Record
from engine.timing.doubts import Doubt, counterpart, doubted


@dataclass(frozen=True)
class Profile:
    times: ExecTime
    disturbances: Mapping[str, str] = field(default_factory=dict)  # by plan: what shows that the machine was busy
    by_plan: Mapping[str, ExecTime] = field(default_factory=dict)  # the records of each backend's own plan


def slowdown(records: Iterable[Record], stored: ExecTime) -> float:
    """The ratio of these times to the stored times of the same work. Work that is not stored counts as unchanged."""
    pairs = [(record, counterpart(stored, record) or record) for record in records]
    before_us = sum(old.us or 0 for _, old in pairs)
    return sum(new.us or 0 for new, _ in pairs) / before_us if before_us else 1.0


def trusted(stored: ExecTime) -> ExecTime:
    suspect = doubted(stored)
    return ExecTime(record for record in stored if record not in suspect)


def vet(profile: Profile, stored: ExecTime) -> tuple[ExecTime, list[str]]:
    """A steady profile replaces what is stored. Any other only fills gaps and replaces times that it proves too long.

    A disturbance can be steady and leave no trace but in the times. So a profile that is far slower than trusted times
    only casts doubt on them, and a second such profile replaces them.
    Returns the times to store, whose notes are stored with them, and the warnings that are shown only once.
    None names the model, since everybody on a server reads them.
    """
    times, kept = _cautiously(profile.times, stored)
    if profile.disturbances:
        signs = "; ".join(f"on {name}, {sign}" for name, sign in profile.disturbances.items())
        busy = f"The machine was too busy when these times were measured: {signs}."
        doubt = Doubt(f"{busy} The times may be too long. Measure again when the machine is quiet.").about(times)
        times.notes = (doubt,) if len(times) else ()
        unchanged = f"{busy} Earlier times were kept in place of {len(kept)} of the {len(profile.times)} new ones."
        return times, [Doubt(unchanged).about(kept)] if kept else []
    if slower := _slower_plans(profile, trusted(stored)):
        advice = "The machine may have been busy, so those were kept. If it has become slower, measure again."
        doubt = Doubt(f"The last profile took {slower} as the stored times. {advice}")
        records = [*times, *kept]
        return ExecTime(records, [doubt.about(records)]), []
    if slower := _slower_plans(profile, stored):
        replaced = f"This profile took {slower} as the stored times. Those were in doubt, and are replaced."
        return profile.times, [Doubt(replaced).about(profile.times)]
    return profile.times, []


def _slower_plans(profile: Profile, stored: ExecTime) -> str:
    ratios = {name: slowdown(records, stored) for name, records in profile.by_plan.items()}
    return " and ".join(f"{ratio:.1f} times as long on {name}" for name, ratio in ratios.items() if ratio > TOLERANCE)


def _cautiously(new: ExecTime, stored: ExecTime) -> tuple[ExecTime, list[Record]]:
    """The new records that are better than what is stored, and the stored ones that stay in place of the others."""
    suspect, better, kept = doubted(stored), ExecTime(), []
    for record in new:
        old = counterpart(stored, record)
        if old is None or (record.us or 0) * (1 if old in suspect else TOLERANCE) < (old.us or 0):
            better.add(record)
        else:
            kept.append(old)
    return better, kept
