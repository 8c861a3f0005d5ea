"""The samples of one plan, and which of them can be trusted. A disturbance only ever adds time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from engine.common.quantities import duration, percent
from engine.ir import OperationIndex
from engine.plan.plan import Plan

ROUNDS = 3  # this many must agree
TOLERANCE = 1.4  # a time is out of line if it is this many times another time of the same work
MOST_WAITING = 0.2  # the share of a typical run that may go on waiting for a core


@dataclass(frozen=True)
class Burst:
    """Runs that went back to back."""

    runs_us: Sequence[float]
    lost_share: float = 0.0  # of the whole burst, to other programs

    @property
    def us(self) -> float:
        return median(self.runs_us)

    @property
    def waiting(self) -> float:
        """The share of the median run that was lost. A loss that fell on a few slow runs does not move the median."""
        typical = self.us
        outliers_us = sum(max(us - typical, 0.0) for us in self.runs_us)
        lost_us = self.lost_share * sum(self.runs_us) - outliers_us
        return min(lost_us / (typical * len(self.runs_us)), 1.0) if lost_us > 0 and typical else 0.0


@dataclass(frozen=True, eq=False)
class Round:
    """Timing every operation slows a run down, so there are plain runs beside the traced ones."""

    plain: Burst
    traced: Burst
    costs: Sequence[Sequence[float]]  # of each operation, by traced run

    @property
    def waiting(self) -> float:
        return max(self.plain.waiting, self.traced.waiting)


@dataclass
class Samples:
    plan: Plan
    rounds: list[Round] = field(default_factory=list)
    checks: list[Burst] = field(default_factory=list)  # later whole runs, which take no part in the times

    @property
    def in_line(self) -> list[Round]:
        """The rounds that are close to the quickest runs seen, and did not wait for a core."""
        return [each for each in self.rounds if self._slowdown(each) <= TOLERANCE and each.waiting <= MOST_WAITING]

    @property
    def kept(self) -> list[Round]:
        """The rounds that the times come from: those in line, or else the least disturbed one."""
        return self.in_line or [min(self.rounds, key=self._slowdown)]

    @property
    def latency_us(self) -> float:
        return median(us for each in self.kept for us in each.plain.runs_us)

    def by_operation(self) -> dict[OperationIndex, list[float]]:
        """The costs, scaled so that their medians add up to the median plain run."""
        costs = list(zip(*(run for each in self.kept for run in each.costs), strict=True))
        scale = self.latency_us / max(sum(map(median, costs)), 1e-9)
        return {i: [us * scale for us in taken] for i, taken in zip(self.plan.lowered.order, costs, strict=True)}

    @property
    def disturbance(self) -> str | None:
        """A phrase that says what shows that the machine was too busy, or None."""
        if len(self.in_line) < ROUNDS:
            if (waiting := median(each.waiting for each in self.rounds)) > MOST_WAITING:
                return f"its runs waited for a core {percent(waiting, 1)} of the time"
            bursts = [*self.checks, *(burst for each in self.rounds for burst in (each.plain, each.traced))]
            low, high = (duration(end(burst.us for burst in bursts)) for end in (min, max))
            return f"only {len(self.in_line)} of {len(self.rounds)} rounds were steady, with runs of {low} to {high}"
        if self.checks and (whole_us := min(check.us for check in self.checks)) > TOLERANCE * self.latency_us:
            return f"its operations add up to {duration(self.latency_us)}, but a later run took {duration(whole_us)}"
        return None

    def _slowdown(self, one: Round) -> float:
        plain_us = min(burst.us for burst in (*self.checks, *(each.plain for each in self.rounds)))
        traced_us = min(each.traced.us for each in self.rounds)
        return max(one.plain.us / max(plain_us, 1e-9), one.traced.us / max(traced_us, 1e-9))
