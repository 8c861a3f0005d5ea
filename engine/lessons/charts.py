"""The lessons' pictures."""

from collections.abc import Sequence
from dataclasses import replace

import graphviz
from plotly.graph_objects import Figure

from engine.lessons import cache, exec_time, greedy, lifespans
from engine.lessons.heft import PROBLEM, PROCESSORS, Walk
from engine.memory import Allocation, Arena, Buffer, Memory
from engine.timing import NoTime
from engine.views.graph.dot import FONT
from engine.views.graph.layout import dot_svg
from engine.views.parts.charts import Bar, Chart, in_lane
from engine.views.parts.colors import NEUTRAL, PERMUTE_COLOR, tint
from engine.views.parts.figures import DASHED, INK, blank_figure, chart_figure
from engine.views.parts.memory_charts import arena_chart

PALETTE = ("#2F86C5", "#E69F00", "#009E73", "#CC79A7", "#56B4E9")
GANTT_END = 90
POOL_CEILING = 3300
EDGE_TEXT = "#767F8B"  # readable on both themes


def _arena(title: str, buffers: Sequence[Buffer], allocation: Allocation) -> Chart:
    colors = dict(zip(buffers, PALETTE, strict=False))
    arena = Arena(Memory(title), tuple(buffers), allocation)
    return replace(arena_chart(arena, title, colors.__getitem__), curve=[])


def _steps_figure(chart: Chart) -> Figure:
    """Each step's number stands under the middle of its column."""
    steps = range(round(max(bar.right for bar in chart.bars)))
    figure = chart_figure(chart, labelled=True).update_layout(height=380, uniformtext_mode="show")
    return figure.update_xaxes(tickvals=[step + 0.5 for step in steps], ticktext=list(map(str, steps)))


def pool_figure(prefix: lifespans.Prefix) -> Figure:
    """The lifespans lesson's arena. As a view, `prefix` is drawn inside the bytes of `a`."""
    pool = lifespans.planned_pool(prefix.last_use, prefix.is_view)
    chart = _arena("The arena", pool.buffers(), pool.allocation)
    chart.caption, chart.levels = f"{pool.allocation.size:,} bytes", []
    chart.bars = [bar for bar in chart.bars if bar.key != "prefix"]
    low, words = pool.offset("prefix"), "prefix, a view of a" if prefix.is_view else "prefix, a copy"
    extent = (lifespans.FIRST_STEP, prefix.last_use + 1, low, low + 4 * lifespans.PREFIX)
    chart.bars.append(Bar("prefix", *extent, PERMUTE_COLOR, "", words, inner=prefix.is_view))
    figure = _steps_figure(chart).update_yaxes(range=[0, POOL_CEILING], tickvals=[0, 1024, 2048, 3072], tickformat=",")
    arrow = {"ax": 0, "ay": -20, "arrowcolor": PERMUTE_COLOR, "bgcolor": "white", "font": {"color": INK}}
    return figure.add_annotation(x=extent[1] - 0.5, y=extent[3], text=words, **arrow)


def offsets_figure(offsets: Sequence[int]) -> Figure:
    allocation, broken = greedy.judged(offsets)
    chart = _arena("Your plan", greedy.BUFFERS, allocation)
    over = allocation.size - allocation.lower_bound
    verdict = f"{over} over the lower bound" if over else "the lower bound"
    chart.caption = "not valid, because buffers overlap" if broken else f"{allocation.size} bytes, {verdict}"
    chart.levels = chart.levels[:1]
    return _steps_figure(chart).update_traces(marker_opacity=0.85).update_yaxes(range=[0, max(100, allocation.size)])


def records_figure(records: exec_time.Records) -> Figure | None:
    """The recorded times, the line between them, and the answer. There is none if the table has no times."""
    series = exec_time.table(records.entries).series(exec_time.BACKEND, exec_time.OPERATION)
    if isinstance(series, NoTime):
        return None
    sizes = sorted({*series.sizes, *range(0, exec_time.LARGEST + 1, 500)})
    figure = blank_figure("bytes", "µs", height=260, showlegend=True)
    figure.add_scatter(x=sizes, y=[series.at(size).us for size in sizes], mode="lines", line=DASHED, name="worked out")
    marker = {"color": PALETTE[0], "size": 9}
    figure.add_scatter(x=series.sizes, y=series.times_us, mode="markers", marker=marker, name="recorded")
    marker = {"color": PERMUTE_COLOR, "size": 14, "symbol": "circle-open", "line": {"width": 2}}
    answer = series.at(records.asked).us
    return figure.add_scatter(x=[records.asked], y=[answer], mode="markers", marker=marker, name="the answer")


def gantt_figure(walk: Walk) -> Figure:
    bars = []
    for task, processor, start, end in walk.slots:
        lane, tip = PROCESSORS.index(processor), f"task {task}: {start:g} to {end:g}"
        bars.append(Bar(task, start, end, *in_lane(lane), PALETTE[lane], task, tip))
    chart = Chart("Schedule", f"makespan {walk.makespan:g} so far", "number", "lanes", bars, list(PROCESSORS))
    figure = chart_figure(chart, labelled=True).update_layout(height=220)
    # Fixed axes, so that nothing moves as the schedule grows.
    return figure.update_xaxes(range=[0, GANTT_END]).update_yaxes(range=[len(PROCESSORS), 0], autorange=False)


def tasks_svg(walk: Walk) -> str:
    """Each task with its rank, in its processor's colour once placed. An edge shows what a transfer costs."""
    dot = graphviz.Digraph(
        graph_attr={"bgcolor": "transparent", "ranksep": "0.25", "nodesep": "0.15"},
        node_attr={"fontname": FONT, "fontsize": "11", "shape": "box", "style": "rounded,filled", "margin": "0.05"},
        edge_attr={"fontname": FONT, "fontsize": "10", "color": NEUTRAL, "fontcolor": EDGE_TEXT, "arrowsize": "0.6"},
    )
    colors = {step.task: PALETTE[PROCESSORS.index(step.choice)] for step in walk.taken}
    for step in sorted(Walk(done=len(PROBLEM.tasks)).taken):
        color, width = colors.get(step.task, NEUTRAL), "3" if step == walk.next_step else "1"
        label = rf"{PROBLEM.tasks[step.task].id}\nrank {step.rank:.3g}"
        dot.node(str(step.task), label, color=color, fillcolor=tint(color, 0.35), penwidth=width)
    for edge in PROBLEM.values:
        dot.edge(str(edge.producer), str(edge.consumers[0]), f" {max(edge.costs.values()):g}")
    return dot_svg(dot.source)


def cache_figures(length: cache.TextLength) -> tuple[Figure, Figure]:
    """A token's arithmetic with and without a cache, and the cache's size, up to the student's length."""
    shown = [token for token in cache.LENGTHS if token <= length.tokens]
    cached, uncached, nbytes = zip(*map(cache.cost_of, shown), strict=True)
    arithmetic, memory = blank_figure("token", "FLOPs for that token"), blank_figure("token", "cache, KiB")
    arithmetic.add_scatter(x=shown, y=uncached, name="without a cache", line_color=PERMUTE_COLOR)
    arithmetic.add_scatter(x=shown, y=cached, name="with a cache", line_color=PALETTE[0])
    memory.add_scatter(x=shown, y=[each / 1024 for each in nbytes], fill="tozeroy", line_color=PALETTE[1])
    memory.add_hline(cache.BUDGET / 1024, line=DASHED, annotation_text="the chip's room")
    memory.update_yaxes(range=[0, cache.cost_of(cache.CONTEXT).cache_bytes / 1024])
    return arithmetic.update_xaxes(range=[0, cache.CONTEXT]), memory.update_xaxes(range=[0, cache.CONTEXT])
