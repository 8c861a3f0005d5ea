"""A Diff: all that was found about two models, as a value."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from engine.common.display import Displayed
from engine.diffing.causes import Cause
from engine.diffing.costs import Cost, total_cost
from engine.diffing.effects import Effect
from engine.diffing.ports import Output
from engine.diffing.repair import Repair
from engine.diffing.tally import Histograms, json_db
from engine.ir import Origin
from engine.plan.gates import time_sources
from engine.plan.plan import Plan

VERSION = 2


class Status(StrEnum):
    SAME = "same"
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"


@dataclass(frozen=True, eq=False)
class Entry:
    """A matched operation, or one that only one model has. An error is None if it was not measured."""

    status: Status
    # The operation in each file, then any that are judged with it: a folded batch normalisation, say.
    a_members: tuple[Origin, ...]
    b_members: tuple[Origin, ...]
    costs: tuple[Cost, Cost]
    changes: tuple[str, ...] = ()
    unsure: str = ""  # why the match is in doubt
    sqnr_db: float | None = None
    own_sqnr_db: float | None = None
    clipped: float | None = None  # the share of the values that B's integers cannot reach
    worst_channel: int | None = None
    worst_channel_sqnr_db: float | None = None
    cause: Cause | None = None
    histograms: Histograms | None = field(default=None, repr=False)
    effect: Effect | None = None  # None if it has no error of its own to take away

    @property
    def output_gain_db(self) -> float | None:
        """What the worst output gains if this operation is made exact, together with any that hide it."""
        if self.effect:
            return self.effect.gain_db
        return 0.0 if self.own_sqnr_db == math.inf else None

    @property
    def a(self) -> int | None:
        return self.a_members[0].index if self.a_members else None

    @property
    def b(self) -> int | None:
        return self.b_members[0].index if self.b_members else None

    @property
    def origin(self) -> Origin:
        return (self.b_members or self.a_members)[0]

    @property
    def place(self) -> str:
        """Such as `@3`, `@3→@5`, `A@3` or `B@5`."""
        if self.a is None or self.b is None:
            return f"{'B' if self.a is None else 'A'}@{self.origin.index}"
        return f"@{self.a}" if self.a == self.b else f"@{self.a}→@{self.b}"

    def __str__(self) -> str:
        return f"{self.place} {self.origin.type}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "a": self.a,
            "b": self.b,
            "sqnr_db": json_db(self.sqnr_db),
            "own_sqnr_db": json_db(self.own_sqnr_db),
            "output_gain_db": json_db(self.output_gain_db),
            "gain_measured": self.effect.measured if self.effect else self.own_sqnr_db == math.inf,
            "status": str(self.status),
            "type": self.origin.type,
            "name": self.origin.name,
            "a_members": [origin.index for origin in self.a_members],
            "b_members": [origin.index for origin in self.b_members],
            "changes": list(self.changes),
            "unsure": self.unsure or None,
            "clipped": self.clipped,
            "worst_channel": self.worst_channel,
            "worst_channel_sqnr_db": json_db(self.worst_channel_sqnr_db),
            "cause": self.cause and str(self.cause.kind),
            "evidence": self.cause and self.cause.evidence,
            "keep_apart": list(self.cause.apart) if self.cause else [],
            **_side_by_side(*self.costs),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Displayed):
    """Made by `engine.diff`. Each pair is (A, B)."""

    plans: tuple[Plan, Plan]
    operations: tuple[Entry, ...]  # in B's order; a removed one follows what came before it in A
    outputs: tuple[Output, ...]
    unmatched_outputs: tuple[str, ...]
    other_costs: tuple[Cost, Cost]  # of no operation: the inputs, and the buffers that Vela adds
    samples: int
    not_run: str  # why only structure and cost were compared
    notes: tuple[str, ...]
    as_called: tuple[Output, ...] = ()  # what a caller gets, where that is worse than the matched outputs
    lost_names: tuple[str, ...] = ()  # sentences on the ports that a caller of A does not find in B
    repair: Repair | None = None

    @cached_property
    def costs(self) -> tuple[Cost, Cost]:
        return total_cost(self.plans[0]), total_cost(self.plans[1])

    @cached_property
    def blamed(self) -> list[Entry]:
        """The operations that have an error of their own, those whose repair helps the outputs most first."""
        erring = (entry for entry in self.operations if entry.effect or entry.own_sqnr_db not in (None, math.inf))
        return sorted(erring, key=lambda x: (x.effect.rank if x.effect else math.inf, x.own_sqnr_db or 0))

    @property
    def worst(self) -> Entry | None:
        return self.blamed[0] if self.blamed else None

    @property
    def exclude(self) -> list[str]:
        """The names of A's nodes to leave unquantised."""
        return [origin.name for origin in self.repair.nodes if origin.name] if self.repair else []

    @property
    def output_sqnr_db(self) -> float | None:
        """That of the worst part of any output, however a caller finds it. None if none was compared."""
        return min((output.db for output in self.outputs + self.as_called), default=None)

    @property
    def outputs_equal(self) -> bool | None:
        """None if there is no evidence: the models did not run, or agree on NaNs."""
        if self.not_run:
            return None
        if self.output_sqnr_db != math.inf or self.unmatched_outputs:
            return False
        return None if any(output.no_evidence for output in self.outputs) else True

    def with_status(self, status: Status) -> list[Entry]:
        return [entry for entry in self.operations if entry.status is status]

    def to_dict(self) -> dict[str, Any]:
        """JSON values; docs/diff.md lists the keys."""
        from engine.diffing.by_module import DiffTotals

        totals = DiffTotals(self)
        return {
            "version": VERSION,
            "models": [plan.model.name for plan in self.plans],
            "backends": [backend.name for backend in self.plans[1].options.backends],
            **_side_by_side(*self.costs),
            "time_sources": [list(map(str, time_sources(plan))) for plan in self.plans],
            "operations": [entry.to_dict() | {"module": totals.paths[entry]} for entry in self.operations],
            "modules": [total.to_dict() for total in totals.modules()],
            "worst": self.worst and self.worst.to_dict() | {"module": totals.paths[self.worst]},
            "added": [entry.b for entry in self.with_status(Status.ADDED)],
            "removed": [entry.a for entry in self.with_status(Status.REMOVED)],
            "outputs": [output.to_dict() for output in self.outputs],
            "as_called": [output.to_dict() for output in self.as_called],
            "output_sqnr_db": json_db(self.output_sqnr_db),
            "exclude": self.exclude,
            "repair": self.repair and self.repair.to_dict(),
            "outputs_equal": self.outputs_equal,
            "samples": self.samples,
            "not_run": self.not_run or None,
            "notes": list(self.notes),
        }

    def to_markdown(self) -> str:
        """A short summary, for a pull request."""
        from engine.diffing.summary import markdown

        return markdown(self)

    def __str__(self) -> str:
        from engine.diffing.summary import repair_sentences, sentences

        return " ".join(sentences(self) + repair_sentences(self))

    def __repr__(self) -> str:
        return f"<Diff of {self.plans[0].model.name!r} and {self.plans[1].model.name!r}: {self}>"


def _side_by_side(a: Cost, b: Cost) -> dict[str, list[float]]:
    return {name: [value, getattr(b, name)] for name, value in vars(a).items()}
