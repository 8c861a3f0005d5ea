"""Weights that do not fit in a described chip's memory beside its arena. They cross the link in every run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from engine.backends import Backend
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.candidates import Candidates
from engine.compiler.lowering import Lowered
from engine.ir import OperandIndex, Unit
from engine.timing import Source, Time
from engine.timing.work import work


def streamed_shares(lowered: Lowered, memory: MemoryPlan) -> dict[str, float]:
    """For each memory that is too small, the fraction of its weights that it has no room for."""
    weights: dict[str, dict[OperandIndex, int]] = defaultdict(dict)
    for index, unit in lowered.units.items():
        backend = lowered.backends[index]
        if backend.described and not backend.on_host:
            weights[backend.memory] |= _weights(unit)
    arenas = {arena.memory.name: arena.nbytes for arena in memory.arenas}
    shares = {}
    for name, sizes in weights.items():
        capacity, needed = lowered.memories[name].capacity, sum(sizes.values())
        if capacity is not None and needed > (room := max(capacity - arenas.get(name, 0), 0)):
            shares[name] = 1 - room / needed
    return shares


def with_streaming(candidates: Candidates, shares: Mapping[str, float]) -> Candidates:
    """Each unit on such a memory fetches that fraction of its weights. An imported time includes this already."""

    def longer(time: Time, unit: Unit, backend: Backend) -> Time:
        read = min(sum(_weights(unit).values()), work(unit).nbytes)  # a Gather reads only some rows of its table
        nbytes = read * shares.get(backend.memory, 0)
        if not nbytes or time.source is not Source.DESCRIBED:
            return time
        return Time(time.us + backend.rates.link_us + nbytes / backend.rates.link_gbps / 1000, time.source)

    units, backends = candidates.units.by_index, candidates.backends
    times = {
        index: {name: longer(time, units[index], backends[name]) for name, time in by_backend.items()}
        for index, by_backend in candidates.times.items()
    }
    return replace(candidates, times=times, revision=None)  # without a revision, no other plan reuses these times


def _weights(unit: Unit) -> dict[OperandIndex, int]:
    return {operand.index: operand.nbytes for operand in unit.inputs if operand and operand.constant}
