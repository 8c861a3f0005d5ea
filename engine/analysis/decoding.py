"""What a language model costs at each context: time, memory, and what limits its speed. Nothing here runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from engine.backends.base import Rates
from engine.common.progress import Progress, silent
from engine.compiler.blueprint import Blueprint
from engine.decoding.decoder import Decoder
from engine.errors import BudgetError, LimitError, OptionError
from engine.memory import BufferKind
from engine.shapes.bounds import NEW_LENGTH, PAST_LENGTH
from engine.timing import Source, Time
from engine.timing.work import work

LONGEST_CONTEXT = 1 << 20  # the search ends here if the model sets no limit
GUESSES = 5  # after so many, the search halves its range instead


def decode_at(decoder: Decoder, context: int) -> Blueprint:
    """The decode plan, with the times of the token that brings the cache to `context` tokens."""
    _require_within(decoder, context)
    return _at(decoder.decode, {PAST_LENGTH: context - 1})


def token_time(decoder: Decoder, context: int) -> Time:
    return plan_time(decode_at(decoder, context))


def first_token_time(decoder: Decoder, prompt_length: int) -> Time:
    """For a prompt in an empty cache. A run's time grows evenly with the cache, so the middle run stands for all."""
    _require_within(decoder, prompt_length)
    total = Time(0, Source.MEASURED)
    for (plan, length), starts in decoder.runs_for(prompt_length).items():
        one = plan_time(_at(plan, {NEW_LENGTH: length, PAST_LENGTH: sum(starts) // len(starts)}))
        total += replace(one, us=one.us * len(starts))
    return total


def plan_time(plan: Blueprint) -> Time:
    """The predicted latency, with the source of its least reliable step."""
    timed = (time for time in plan.times.values() if time.us or time.source is Source.UNKNOWN)
    return replace(sum(timed, Time(0, Source.MEASURED)), us=plan.predicted_us)


def _at(plan: Blueprint, sizes: Mapping[str, int]) -> Blueprint:
    """A static cache has no length, and a prefill signature no free count of tokens."""
    return plan.at({symbol.name: sizes[symbol.name] for symbol in plan.model.symbols if symbol.name in sizes})


def _require_within(decoder: Decoder, tokens: int) -> None:
    if not 1 <= tokens <= decoder.context:
        raise OptionError(f"The decoder holds from 1 to {decoder.context:,} tokens, not {tokens:,}.")


class Limit(StrEnum):
    ARITHMETIC = "arithmetic"
    BANDWIDTH = "bandwidth"
    LAUNCHES = "launches"
    PERMUTES = "Permutes"


@dataclass(frozen=True)
class Demands:
    """What one run asks of the hardware."""

    flops: int
    nbytes: int  # read and written, at the least
    least_us: Mapping[Limit, float]  # the time that each would take if all else were free

    @property
    def limit(self) -> Limit:
        return max(self.least_us, key=self.least_us.__getitem__)


def demands(plan: Blueprint, sizes: Mapping[str, int], peaks: Mapping[str, Rates] | None = None) -> Demands:
    """`peaks` replace the rates of the backends that they name. A size that the plan lacks is ignored."""
    timed, lowered = _at(plan, sizes), plan.lowered
    sizes = {symbol.name: sizes.get(symbol.name, symbol.size) for symbol in plan.model.symbols}
    flops, nbytes, least_us = 0, 0, dict.fromkeys(Limit, 0.0)
    for index, unit in lowered.units.items():
        if index not in plan.memory.elided:
            backend, needed = lowered.backends[index], work(unit.at(sizes))
            rates = (peaks or {}).get(backend.name) or backend.rates_for(unit.lead)
            flops, nbytes = flops + needed.flops, nbytes + needed.nbytes
            least_us[Limit.ARITHMETIC] += needed.flops / rates.gflops / 1000
            least_us[Limit.BANDWIDTH] += needed.nbytes / rates.memory_gbps / 1000
            least_us[Limit.LAUNCHES] += min(rates.launch_us, timed.times[index].us)
            if share := plan.streamed.get(backend.memory):
                weights = sum(operand.nbytes for operand in unit.inputs if operand and operand.constant)
                least_us[Limit.BANDWIDTH] += share * min(weights, needed.nbytes) / rates.link_gbps / 1000
    least_us[Limit.PERMUTES] = sum(timed.times[index].us for index in lowered.permutes)
    return Demands(flops, nbytes, least_us)


@dataclass(frozen=True)
class Footprint:
    """The bytes that a decoder for this context needs, in all its memories together."""

    context: int
    weights: int
    cache: int
    arena: int  # without the cache; prefill and decode share it

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.arena


def footprint(decoder: Decoder) -> Footprint:
    decode, prefill = decoder.decode.arena_sizes, decoder.prefill.arena_sizes
    arenas = sum(max(decode.get(name, 0), prefill.get(name, 0)) for name in decode | prefill)
    buffers = (buffer for arena in decoder.decode.memory.arenas for buffer in arena.buffers)
    kept = sum(buffer.size for buffer in buffers if buffer.kind is BufferKind.STATE)
    weights = decoder.decode.totals.of(decoder.decode.lowered.order).weight_bytes
    return Footprint(decoder.context, weights, decoder.cache_bytes, arenas - kept)


def footprints(decoder: Decoder, progress: Progress = silent) -> list[Footprint]:
    """Its own, after those of the same decoder planned for two shorter contexts."""
    shorter = sorted({max(decoder.context // divisor, decoder.chunk) for divisor in (16, 4)} - {decoder.context})
    found = []
    for done, context in enumerate(shorter):
        progress(done / len(shorter), f"Planning for {context:,} tokens")
        found.append(footprint(decoder.with_context(context)))
    return [*found, footprint(decoder)]


def longest_context(decoder: Decoder, budget: int, progress: Progress = silent) -> Footprint | None:
    """The longest context whose weights, cache and arenas fit in `budget` bytes, or None if none does.

    The answer has been planned, and so has a context of one token more, unless the model has no room for that.
    """
    known = footprint(decoder)
    if known.weights > budget:
        return None

    def planned(context: int) -> Footprint | None:
        progress(0.5, f"Planning for {context:,} tokens")
        try:
            return footprint(decoder.with_context(context))
        except (BudgetError, LimitError):
            return None

    return _search(planned, known, budget, decoder.capacity or LONGEST_CONTEXT)


def _search(planned: Callable[[int], Footprint | None], known: Footprint, budget: int, most: int) -> Footprint | None:
    """Memory is nearly a straight line of the context, so the line through the last two plans soon finds the end."""
    tried, last = [known], known.context
    best, too_long = (known, most + 1) if known.total <= budget else (None, known.context)
    guesses = 0
    while too_long - (fits := best.context if best else 0) > 1:
        newest = tried[-1]
        if len(tried) > 1:
            slope = (newest.total - tried[-2].total) / (newest.context - tried[-2].context)
        else:
            slope = (newest.cache + newest.arena) / newest.context
        if guesses < GUESSES and newest.context == last:
            guess = newest.context + int((budget - newest.total) // max(slope, 1e-9))
        else:
            guess = (fits + too_long) // 2
        last, guesses = min(max(guess, fits + 1), too_long - 1), guesses + 1
        found = planned(last)
        if found:
            tried.append(found)
        if found and found.total <= budget:
            best = found
        else:
            too_long = last
    return best
