"""Lifespans and arenas as charts."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from engine.backends.micro.head import HEAD
from engine.common.quantities import size
from engine.compiler.blueprint import Blueprint
from engine.ir import OperandIndex
from engine.memory import Arena, Buffer, live_bytes, peak
from engine.reasons import outside_arenas
from engine.views.parts import text
from engine.views.parts.charts import Bar, Chart, Rule, in_lane
from engine.views.parts.colors import CACHE_COLOR, NEUTRAL, backend_color

AT_THE_BOUNDS = ", with each length at its bound"


def arena_chart(arena: Arena, title: str, color: Callable[[Buffer], str], ceiling: int = 0) -> Chart:
    """Offset against step, with a bar for each buffer in order. Charts with the same `ceiling` have the same scale."""
    bars = [_buffer_bar(buffer, offset, color(buffer)) for buffer, offset in arena.placed()]
    caption = f"{text.exact_size(arena.nbytes)}, {verdict(arena)}"
    chart = Chart(title, caption, "step", "bytes", bars, ceiling=ceiling)
    if arena.own_steps:
        chart.x_unit = "number"  # so it does not follow the plan's current step
        chart.caption += ", over its own steps"
    bound, alignment = arena.allocation.lower_bound, arena.allocation.alignment
    if not arena.fixed:
        chart.levels.append(Rule(bound, f"lower bound {size(bound)}"))
        chart.curve = live_bytes(arena.buffers, alignment)
        chart.moments = [Rule(peak(arena.buffers, alignment).step + 0.5, "peak")] if arena.buffers else []
    if arena.fixed or arena.nbytes > bound:
        whole = "head" if arena.memory == HEAD else "arena"
        chart.levels.append(Rule(arena.nbytes, f"{whole} {size(arena.nbytes)}"))
    return chart


def verdict(arena: Arena) -> str:
    """How good its size is, or whose it is if no planner had a choice."""
    if arena.fixed:
        return f"by {arena.source}"
    if arena.allocation.optimal:
        return "the smallest for these tensors in this order"
    return f"{arena.allocation.excess:.1%} over the lower bound"


def buffer_key(buffer: Buffer) -> str:
    """What a click on it selects."""
    if buffer.tensor is not None:
        return f"%{int(buffer.tensor)}"
    return buffer.id if buffer.operation is None else f"@{int(buffer.operation)}"


def _buffer_bar(buffer: Buffer, offset: int, color: str) -> Bar:
    tip = f"{text.shortened(buffer.name, 48) or buffer.id}\n{text.exact_size(buffer.size)}"
    if buffer.usage:
        tip += f", {buffer.usage}"
    return Bar(buffer_key(buffer), buffer.lower, buffer.upper, offset, offset + buffer.size, color, buffer.id, tip)


def plan_arena_charts(plan: Blueprint) -> list[Chart]:
    return [plan_arena_chart(plan, arena) for arena in plan.memory.largest_first.values()]


def plan_arena_chart(plan: Blueprint, arena: Arena) -> Chart:
    """The arena's chart, with what the plan knows: tensors' names and shapes, their views, and the budget."""
    name, budget = arena.memory.name, arena.budget
    chart = arena_chart(arena, f"{name} arena", lambda _: NEUTRAL)
    bars = [each for pair in zip(arena.buffers, chart.bars, strict=True) for each in _bars_in(plan, name, *pair)]
    chart.bars = sorted(bars, key=lambda bar: (bar.inner, bar.low - bar.high))  # scratch lies behind what it holds
    if plan.model.symbols:
        chart.caption += AT_THE_BOUNDS
    if name == plan.lowered.host.name and (outside := outside_arenas(plan)):
        chart.caption += f", without {outside}"
    if budget is not None and budget <= 3 * arena.nbytes:  # a line far above the bars would flatten them
        chart.levels.append(Rule(budget, f"budget {size(budget)}"))
    elif budget is not None and (plan.lowered.memories[name].owner.emulated or name in plan.options.budgets):
        chart.caption += f"; budget {size(budget)}"
    return chart


def _bars_in(plan: Blueprint, memory: str, buffer: Buffer, bar: Bar) -> Iterator[Bar]:
    """The bars of the buffer's tensor and of its views. A buffer that holds none of the plan's tensors stays grey."""
    operands = plan.memory.operands_in(buffer)
    if not operands or buffer.tensor not in plan.graph.operands:
        yield replace(bar, key="", label=buffer.usage)
        return
    source, *views = operands
    own = _tensor_bar(plan, source, memory, (buffer.lower, buffer.upper), (bar.low, bar.high))
    if buffer.usage:
        own.tip += f"\n{buffer.usage}: {size(buffer.size)}"
        own.color = own.color if source in plan.graph.defs else NEUTRAL
    yield own
    for view in views:
        low = bar.low + operands[view]
        inner = _tensor_bar(
            plan, view, memory, plan.memory.lifespans[view], (low, low + plan.graph.operands[view].nbytes)
        )
        yield replace(inner, inner=True, tip=f"{inner.tip}\na view inside {source}")


def lifespan_chart(plan: Blueprint) -> Chart:
    """One row for each tensor, sorted by the step that writes it. The viewer reuses rows if they do not all fit."""
    spans = sorted(plan.memory.lifespans.items(), key=lambda item: item[1])
    bars = []
    for row, (index, span) in enumerate(spans):
        holder = plan.memory.holders.get(index)
        bars.append(_tensor_bar(plan, index, holder[0].memory.name if holder else None, span, in_lane(row)))
    caption = "each tensor, from its def to its last use"
    if plan.lowered.caches:
        caption += "; a cache outlives the run"
    return Chart("Lifespans", caption, "step", "rows", bars)


def _tensor_bar(
    plan: Blueprint, index: OperandIndex, memory: str | None, span: tuple[int, int], height: tuple[float, float]
) -> Bar:
    """It has the colour of the backend that writes it. An input or a Permute's copy has that of its memory."""
    lowered, operand, writer = plan.lowered, plan.graph.operands[index], plan.graph.defs.get(index)
    owner = lowered.backends[writer] if writer is not None and writer in lowered.units else lowered.homes[index]
    tip = f"{index} {text.shortened(operand.name, 48)}\n{text.extents(operand)}, {size(operand.nbytes)}"
    if memory:
        tip += f" on {memory}"
    name, color = text.shortened(operand.name, 24), backend_color(owner.name)
    if index in lowered.caches.values():
        name, color = f"cache {name}", CACHE_COLOR
        tip += "\na cache: it is extended in place, and outlives the run"
    return Bar(str(index), *span, *height, color, str(index), tip, name=name)
