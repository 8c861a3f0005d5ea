"""The order of operations that keeps the fewest bytes alive.

A *cut point* is a job that every other job either leads to or follows from. What is alive there is the same in
every order, so the stretches between cut points are searched one by one, starting with the one that holds the peak.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

WORK = 400_000  # the most jobs that a search considers; about a second


@dataclass(frozen=True)
class MemoryUse:
    """An operation's effect on memory. Its outputs are claimed before its inputs are released."""

    reads: tuple[Hashable, ...]
    writes: tuple[Hashable, ...]
    after: tuple[int, ...] = ()  # the positions of jobs that must come first though no tensor says so
    overwrites: tuple[Hashable, ...] = ()  # inputs whose bytes its output can take, if it is their last reader


@dataclass(frozen=True)
class Reordering:
    order: tuple[int, ...]  # positions among the jobs given
    peak: int
    before: int  # the peak of the order given
    optimal: bool  # proven for these jobs and sizes


def reorder(
    jobs: Sequence[MemoryUse], sizes: Mapping[Any, int], kept: Collection[Hashable] = (), work: int = WORK
) -> Reordering:
    """`jobs` come in a valid order, which stays wherever changing it would not lower the peak.

    A tensor absent from `sizes` costs nothing, one that no job writes is alive from the start, and those `kept`
    stay alive to the end. The search ends after `work` steps, with the best order so far.
    """
    flow = _Flow(jobs, sizes, kept)
    given = range(len(jobs))
    before = max((alive + during for alive, during, _ in flow.walk(given)), default=0)
    stretches = flow.stretches()
    floor = max((stretch.floor for stretch in stretches), default=0)  # no order does better
    reached = floor
    for stretch in sorted(stretches, key=lambda stretch: -stretch.peak):
        work = stretch.improve(reached, work)
        reached = max(reached, stretch.peak)
        if stretch.proven:
            floor = max(floor, stretch.peak)
    if reached >= before:
        return Reordering(tuple(given), before, before, before == floor)
    return Reordering(tuple(job for stretch in stretches for job in stretch.order), reached, before, reached == floor)


class _Flow:
    """The jobs' dependencies, and what running one does to the bytes alive."""

    def __init__(self, jobs: Sequence[MemoryUse], sizes: Mapping[Any, int], kept: Collection[Hashable]) -> None:
        self.sizes, self.kept, self.jobs = sizes, set(kept), jobs
        writers = {tensor: position for position, job in enumerate(jobs) for tensor in job.writes}
        self.reads = [[tensor for tensor in dict.fromkeys(job.reads) if tensor in sizes] for job in jobs]
        self.readers = Counter(tensor for reads in self.reads for tensor in reads)
        self.readers.update(self.kept)  # an extra reader keeps them alive to the end
        self.claimed = [sum(sizes.get(tensor, 0) for tensor in job.writes) for job in jobs]
        self.left = [sum(sizes.get(tensor, 0) for tensor in job.writes if self.readers[tensor]) for job in jobs]
        self.initial = sum(sizes.get(tensor, 0) for tensor in self.readers if tensor not in writers)
        self.earlier = [sorted({*job.after, *(writers[t] for t in job.reads if t in writers)}) for job in jobs]
        self.later: list[list[int]] = [[] for _ in jobs]
        for position, earlier in enumerate(self.earlier):
            for other in earlier:
                self.later[other].append(position)

    def effect(self, job: int, readers: Mapping[Hashable, int]) -> tuple[int, int]:
        """The bytes that a job adds while it runs, and after it, given how many readers each tensor has left."""
        dying = [tensor for tensor in self.reads[job] if readers[tensor] == 1]
        reused = max((self.sizes[tensor] for tensor in self.jobs[job].overwrites if tensor in dying), default=0)
        return max(self.claimed[job] - reused, 0), self.left[job] - sum(self.sizes[tensor] for tensor in dying)

    def stretches(self) -> list["_Stretch"]:
        groups = self._groups()
        place = {job: position for position, group in enumerate(groups) for job in group}
        first_user = [min((place[job] for job in self.later[group[-1]]), default=len(groups)) for group in groups]
        last_producer = [
            max((place[job] for job in self.earlier[group[-1]] if place[job] < position), default=-1)
            for position, group in enumerate(groups)
        ]
        all_used_by = [0, *accumulate(first_user, max)]
        all_made_from = [*accumulate(reversed(last_producer), min)][::-1]
        cuts = [p + 1 for p in range(len(groups) - 1) if all_used_by[p] <= p <= all_made_from[p + 1]]

        walk = self.walk([job for group in groups for job in group])
        return [
            _Stretch(self, groups[start:end], walk) for start, end in pairwise([0, *cuts, len(groups)]) if start < end
        ]

    def _groups(self) -> list[list[int]]:
        """A job that reads nothing, such as the unpacking of weights, can wait for its only user. They form a group."""
        sources = defaultdict(list)
        groups = []
        for job in range(len(self.jobs)):
            starts_from_nothing = not self.earlier[job] and not self.reads[job]
            if starts_from_nothing and len(self.later[job]) == 1 and self.claimed[job] == self.left[job]:
                sources[self.later[job][0]].append(job)
            else:
                groups.append([*sources[job], job])
        return groups

    def walk(self, order: Sequence[int]) -> Iterator[tuple[int, int, Mapping[Hashable, int]]]:
        """Just before each job: the bytes alive, what the job adds while it runs, and the readers left."""
        alive, readers = self.initial, dict(self.readers)
        for job in order:
            during, growth = self.effect(job, readers)
            yield alive, during, readers
            alive += growth
            for tensor in self.reads[job]:
                readers[tensor] -= 1


class _Stretch:
    """The groups of jobs between two cut points, and the best order for them so far."""

    def __init__(
        self, flow: _Flow, groups: list[list[int]], walk: Iterator[tuple[int, int, Mapping[Hashable, int]]]
    ) -> None:
        self._flow = flow
        self._groups = {group[-1]: group for group in groups}  # a group is identified by its last job
        self._bits = {job: position for position, job in enumerate(self._groups)}
        self._waiting_sources = {group[-1]: sum(flow.left[job] for job in group[:-1]) for group in groups}
        self._readers: dict[Hashable, int] = {}  # how many each tensor has left at the start
        self._dead_ends: set[int] = set()  # sets of groups done, from which the rest cannot stay under the peak
        self.order = [job for group in groups for job in group]

        usage = []
        for job, (alive, during, readers) in zip(self.order, walk, strict=False):
            usage.append((alive, alive + during))
            for tensor in flow.reads[job]:
                self._readers.setdefault(tensor, readers[tensor])
        self._initial = usage[0][0]
        self.peak = max(total for _, total in usage)
        self.proven = len(groups) == 1
        self.floor = self.peak if self.proven else max(map(self._own_need, self.order))

    def improve(self, enough: int, work: int) -> int:
        """Lower the peak until it is `enough`, proven the lowest, or the work is spent. Returns the work left."""
        while self.peak > enough and not self.proven and work > 0:
            work = self._search_lower_peak(work)
        return work

    def _own_need(self, job: int) -> int:
        read = sum(self._flow.sizes[tensor] for tensor in self._flow.reads[job])
        return read + self._flow.effect(job, defaultdict(lambda: 1))[0]

    def _search_lower_peak(self, work: int) -> int:
        """Search depth first for an order with a lower peak. A dead end is also one for every lower peak."""
        flow, readers = self._flow, dict(self._readers)
        waiting = {job: sum(other in self._groups for other in flow.earlier[job]) for job in self._groups}
        ready = {job for job, count in waiting.items() if not count}

        def mark(job: int, change: int) -> None:
            """Do a job (-1) or undo it (+1)."""
            for tensor in flow.reads[job]:
                readers[tensor] += change
            for user in (job, *flow.later[job]):
                if user in waiting:
                    waiting[user] += change
                    (ready.discard if waiting[user] else ready.add)(user)

        done, alive = 0, self._initial
        path: list[tuple[int, int, int]] = []  # the moves made: growth, job, bytes while it runs
        untried = [self._moves(ready, readers, alive)]
        while len(path) < len(self._groups):
            work -= 1 + len(self._groups) // 256  # a long stretch's sets take longer to handle, and more room
            if work <= 0:
                return 0
            if untried[-1]:
                growth, job, _ = move = untried[-1].pop()
                if (done | 1 << self._bits[job]) not in self._dead_ends:
                    path.append(move)
                    mark(job, -1)
                    done, alive = done | 1 << self._bits[job], alive + growth
                    untried.append(self._moves(ready, readers, alive))
                    work -= len(ready)
            elif path:
                self._dead_ends.add(done)
                untried.pop()
                growth, job, _ = path.pop()
                mark(job, +1)
                done, alive = done ^ 1 << self._bits[job], alive - growth
            else:
                self.proven = True
                return work
        self.order = [job for _, last, _ in path for job in self._groups[last]]
        self.peak = max(total for _, _, total in path)
        return work

    def _moves(self, ready: set[int], readers: Mapping[Hashable, int], alive: int) -> list[tuple[int, int, int]]:
        """The ready groups that stay under the peak, the most promising last."""
        moves = []
        for job in ready:
            during, growth = self._flow.effect(job, readers)
            sources = self._waiting_sources[job]
            if alive + sources + during < self.peak:
                moves.append((growth + sources, job, alive + sources + during))
        moves.sort(reverse=True)
        # A move that does not increase the bytes alive cannot hurt later moves, so no other is tried.
        return moves[-1:] if moves and moves[-1][0] <= 0 else moves
