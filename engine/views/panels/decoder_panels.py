"""A decoder's speed and memory against context, what limits it, and a token's time by module."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import plotly.graph_objects as go

from engine.analysis.decoding import Demands, Footprint, Limit, decode_at, demands, first_token_time, footprint
from engine.backends.base import Rates
from engine.common.progress import Progress, silent
from engine.common.quantities import counted, duration, factor, percent, size, three_digits
from engine.compiler.blueprint import Blueprint
from engine.decoding.answer import Answer
from engine.decoding.decoder import Decoder
from engine.ir import OperationIndex
from engine.measure.peaks import stored_peak
from engine.plan.evidence import plan_doubts
from engine.reasons.wording import listed, sources_of
from engine.shapes.bounds import NEW_LENGTH, PAST_LENGTH
from engine.timing import Source, Time
from engine.views.panels.headline import Metric
from engine.views.parts.breakdown import By, choices, totals_part
from engine.views.parts.charts import time_sources
from engine.views.parts.colors import CACHE_COLOR, NEUTRAL, PERMUTE_COLOR, backend_color
from engine.views.parts.figures import DASHED, blank_figure
from engine.views.parts.sheets import Cell, Content, Row, Sheet, SheetPart, muted
from engine.views.parts.spread import steps_time

POINTS = 8  # on the curve of speeds, after the first token's
HEIGHT = 230
MIB = 1 << 20
PART_COLORS = {"weights": NEUTRAL, "cache": CACHE_COLOR, "arena": "#2F86C5"}
REMEDIES = {
    Limit.BANDWIDTH: "Narrower weights or a shorter context would shorten it, and quicker arithmetic would not.",
    Limit.ARITHMETIC: "Quicker arithmetic would shorten it, and more bandwidth would not.",
    Limit.LAUNCHES: "Its kernels are too small to repay their launches, so fusing them would gain the most.",
    Limit.PERMUTES: "Copies between backends take longer than its work. The decode plan's Overview shows them.",
}


@dataclass(frozen=True)
class Outlook:
    """All that is predicted of a decoder whose cache has `held` tokens."""

    decoder: Decoder
    held: int
    token: Blueprint  # the decode plan, with the times of the next token
    first_token: Time  # after a prompt of `prompt_length`
    token_demands: Demands
    prompt_demands: Demands  # of one chunk
    rates: str  # where the rates of those come from
    token_us: dict[int, float]  # by context

    @property
    def prompt_length(self) -> int:
        return max(self.held, 1)


def outlook(decoder: Decoder, held: int | None = None, progress: Progress = silent) -> Outlook:
    """By default the next token fills the context, as it does for the times of the decoder's own plan."""
    context, chunk = decoder.context, min(decoder.chunk, decoder.context)
    held = context - 1 if held is None else min(held, context - 1)
    token_us = {}
    contexts = sorted({1, *(max(context * point // POINTS, 1) for point in range(1, POINTS + 1))})
    for done, length in enumerate(contexts):
        progress(done / len(contexts), f"At {length:,} tokens")
        token_us[length] = decode_at(decoder, length).predicted_us
    peaks, rates = _peaks(decoder.decode)
    return Outlook(
        decoder,
        held,
        decode_at(decoder, held + 1),
        first_token_time(decoder, max(held, 1)),
        demands(decoder.decode, {NEW_LENGTH: 1, PAST_LENGTH: held}, peaks),
        demands(decoder.prefill, {NEW_LENGTH: chunk, PAST_LENGTH: min(held, context - chunk)}, peaks),
        rates,
        token_us,
    )


def _peaks(plan: Blueprint) -> tuple[dict[str, Rates], str]:
    peaks, words = {}, []
    for backend in dict.fromkeys(plan.lowered.backends[index] for index in plan.lowered.units):
        rates, source = backend.rates, "described" if backend.described else "estimated"
        if not backend.emulated and (peak := stored_peak(backend)):
            rates, source = replace(rates, gflops=peak.gflops, memory_gbps=peak.memory_gbps), "measured"
            peaks[backend.name] = rates
        speeds = f"{three_digits(rates.gflops)} GFLOPS and {three_digits(rates.memory_gbps)} GB/s"
        words.append(f"{backend.name} has {speeds} ({source})")
    return peaks, "; ".join(words)


def decoder_metrics(seen: Outlook) -> Iterator[Metric]:
    memory, held = footprint(seen.decoder), counted(seen.held, "token")
    first = f"after a prompt of {seen.prompt_length:,}, from {seen.first_token.source} times"
    yield Metric("First token", duration(seen.first_token.us), first)
    speed = three_digits(_per_second(seen.token.predicted_us))
    yield Metric("Tokens a second", speed, f"after {held}, from {time_sources(seen.token)} times")
    yield Metric("Memory", size(memory.total), f"planned for {counted(memory.context, 'token')}")
    yield Metric("A token's limit", str(seen.token_demands.limit), f"a prompt's is {seen.prompt_demands.limit}")


def caveats(seen: Outlook) -> Iterator[str]:
    """What the reader must know before taking the figures for a chip's, or for this computer's."""
    plan = seen.token
    backend_us, units = plan.totals.of(plan.timeline).backend_us, plan.lowered.units
    for chip in (backend.name for backend in plan.options.backends if backend.emulated):
        if backend_us.get(chip, 0) < sum(backend_us.values()) / 2:
            refused = sum(chip in plan.candidates.refusals(index) for index in units)
            taken = sum(plan.lowered.backends[index].name == chip for index in units)
            yield (
                f"{chip} runs {taken:,} of a token's {len(units):,} units, and refuses {refused:,}. So these figures "
                f"are mostly those of {next(iter(backend_us))}. The Backends page edits what a chip accepts."
            )
    if plan_doubts(plan):
        yield "The measurements behind these times are in doubt. Measure again when this computer is quiet."


def answer_times(answer: Answer, decoder: Decoder) -> str:
    if not answer.tokens:
        return ""
    made = counted(len(answer.tokens), "token")
    if is_emulated(decoder):
        return f"{made}. This computer stood in for the chip, so their times say nothing about it."
    first = f"{duration(answer.times_us[0])} to the first, after a prompt of {len(answer.prompt):,}"
    later = f", then {three_digits(_per_second(answer.token_us))} tokens a second" if answer.token_us else ""
    return f"{made}, measured on this computer: {first}{later}."


def is_emulated(decoder: Decoder) -> bool:
    return any(each.emulated for plan in (decoder.prefill, decoder.decode) for each in plan.lowered.backends.values())


def speed_figure(seen: Outlook, answer: Answer | None = None) -> go.Figure:
    """The prediction as a line, and each token of an answer as a dot."""
    figure = blank_figure("context, tokens", "tokens a second", height=HEIGHT, showlegend=True)
    busiest = next(iter(seen.token.totals.of(seen.token.timeline).backend_us), "")
    is_measured = set(sources_of(seen.token)) <= {Source.MEASURED, Source.INTERPOLATED}
    figure.add_scatter(
        x=list(seen.token_us),
        y=list(map(_per_second, seen.token_us.values())),
        mode="lines",
        line={"color": backend_color(busiest), "dash": "solid" if is_measured else "dash"},
        name=f"predicted from {time_sources(seen.token)} times",
    )
    if answer and answer.token_us and not is_emulated(seen.decoder):
        speeds = list(map(_per_second, answer.times_us[1:]))
        contexts = [len(answer.prompt) + made for made in range(1, len(speeds) + 1)]
        marker = {"color": PERMUTE_COLOR, "size": 4}
        figure.add_scatter(x=contexts, y=speeds, mode="markers", marker=marker, name="measured in your answer")
    return figure.update_yaxes(rangemode="tozero").update_xaxes(rangemode="tozero")


def memory_figure(points: Sequence[Footprint], budget: int | None = None) -> go.Figure:
    """Each point is a decoder that was planned for that context."""
    figure = blank_figure("context that is planned for, tokens", "MiB", height=HEIGHT, showlegend=True)
    points = sorted({point.context: point for point in points}.values(), key=lambda point: point.context)
    for part, color in PART_COLORS.items():
        sizes = [getattr(point, part) for point in points]
        figure.add_scatter(
            x=[point.context for point in points],
            y=[nbytes / MIB for nbytes in sizes],
            hovertext=[f"{part}: {size(nbytes)}" for nbytes in sizes],
            hoverinfo="x+text",
            mode="lines+markers",
            stackgroup="memory",
            line={"color": color, "width": 1},
            name=part,
        )
    if budget is not None:
        figure.add_hline(budget / MIB, line=DASHED, annotation_text=f"budget {size(budget)}")
    return figure.update_layout(legend_traceorder="normal").update_xaxes(rangemode="tozero")


def budget_advice(decoder: Decoder, budget: int, longest: Footprint | None) -> str:
    if longest is None:
        return f"No context fits in {size(budget)}. The weights alone take {size(footprint(decoder).weights)}."
    parts = f"{size(longest.weights)} of weights, {size(longest.cache)} of cache and {size(longest.arena)} of arena"
    if longest.context == decoder.capacity:
        return f"All {longest.context:,} tokens that the model has room for fit in {size(budget)}: {parts}."
    return f"The longest context that fits in {size(budget)} is {counted(longest.context, 'token')}: {parts}."


def limit_sheet(seen: Outlook) -> Sheet:
    token, prompt = seen.token_demands, seen.prompt_demands
    rows = [Row([muted("FLOPs"), _count(token.flops), _count(prompt.flops)])]
    rows.append(Row([muted("bytes moved"), size(token.nbytes), size(prompt.nbytes)]))
    rows += [Row([str(limit), _least(token, limit), _least(prompt, limit)]) for limit in Limit]
    chunk = min(seen.decoder.chunk, seen.decoder.context)
    how = f"Each time holds if all else were free. {seen.rates}."
    blocks = [
        SheetPart(f"The limit of a token is {token.limit}", [REMEDIES[token.limit], _work_sentence(token)]),
        SheetPart("", [], ["", ">a token", f">{chunk:,} of a prompt"], rows),
        SheetPart("", [how]),
        SheetPart("Worth knowing", list(_remarks(seen))),
    ]
    return Sheet("What limits it", blocks)


def _work_sentence(needs: Demands) -> str:
    shorter, longer = sorted((Limit.ARITHMETIC, Limit.BANDWIDTH), key=needs.least_us.__getitem__)
    ratio = needs.least_us[longer] / max(needs.least_us[shorter], 1e-9)
    return f"In its kernels, {longer} needs {factor(ratio)} as long as {shorter}."


def _least(needs: Demands, limit: Limit) -> Cell:
    us = needs.least_us[limit]
    tone = "strong" if limit is needs.limit else None
    return Cell(duration(us), tone=tone, share=us / (needs.least_us[needs.limit] or 1))


def _remarks(seen: Outlook) -> Iterator[str]:
    decoder, memory = seen.decoder, footprint(seen.decoder)
    each = size(memory.cache / (memory.context if decoder.decode.model.symbols else decoder.capacity or memory.context))
    yield f"The cache takes {each} for each token, and {percent(memory.cache, memory.total)} of all the memory."
    if memory.arena > memory.cache and decoder.prefill.arena_bytes > 2 * decoder.decode.arena_bytes:
        yield "The arena is mostly prefill's. A shorter chunk would shrink it, as with glassrun generate --chunk."
    empty, full = seen.token_us[1], seen.token_us[decoder.context]
    if full > 1.05 * empty > 0:
        yield f"A token takes {factor(full / empty)} as long with a full cache as with an empty one."
    for name, share in decoder.decode.streamed.items():
        yield f"{percent(share, 1)} of the weights on {name} do not fit there, and cross its link for every token."
    if decoder.carried:
        yield f"{counted(len(decoder.carried), 'cache')} cannot stay in place, and will be copied at every token."
    lowered, times = seen.token.lowered, seen.token.times
    guessed = {lowered.backends[i].name for i in lowered.units if times[i].us and times[i].source is Source.ESTIMATED}
    if guessed:
        yield f"Some times of {listed(sorted(guessed))} are estimates. Press Measure to time it at several lengths."


def token_sheet(seen: Outlook) -> Sheet:
    plan = seen.token
    amounts = {index: span.us for index, span in plan.timeline.items()}
    all_us = sum(amounts.values())

    def cells(steps: Sequence[OperationIndex], bar: float) -> list[Content]:
        return [Cell(steps_time(plan, steps), share=bar), percent(sum(amounts[index] for index in steps), all_us)]

    offered = sorted(choices(plan), key=lambda by: by is not By.MODULE)
    parts = [replace(totals_part(plan, amounts, by, [">time", ">share"], cells), choice=str(by)) for by in offered]
    return Sheet("A token's time", parts, f"{duration(plan.predicted_us)}, {time_sources(plan)}")


def _per_second(us: float) -> float:
    return 1e6 / us if us else 0.0


def _count(number: int) -> str:
    for word, unit in (("billion", 10**9), ("million", 10**6)):
        if number >= unit:
            return f"{three_digits(number / unit)} {word}"
    return f"{number:,}"
