"""The lessons' pictures."""

from collections.abc import Sequence
from dataclasses import replace

import graphviz
from plotly.graph_objects import Figure

from engine.lessons.heft import PROBLEM, PROCESSORS, Walk
from engine.memory import Allocation, Buffer
from engine.views.graph.dot import FONT
from engine.views.graph.layout import dot_svg
from engine.views.panels.memory_panels import buffers_chart
from engine.views.parts.charts import Bar, Chart, in_lane
from engine.views.parts.colors import NEUTRAL, tint
from engine.views.parts.figures import chart_figure

PALETTE = ("#2F86C5", "#E69F00", "#009E73", "#CC79A7", "#56B4E9")
GANTT_END = 90


def buffers_figure(title: str, buffers: Sequence[Buffer], allocation: Allocation) -> Figure:
    colors = dict(zip(buffers, PALETTE, strict=False))
    chart = buffers_chart(title, buffers, allocation, colors.__getitem__)
    return chart_figure(replace(chart, curve=[]), labelled=True)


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
        edge_attr={"fontname": FONT, "fontsize": "10", "color": NEUTRAL, "fontcolor": NEUTRAL, "arrowsize": "0.6"},
    )
    colors = {step.task: PALETTE[PROCESSORS.index(step.choice)] for step in walk.taken}
    for step in sorted(Walk(len(PROBLEM.tasks)).taken):
        color, width = colors.get(step.task, NEUTRAL), "3" if step == walk.next_step else "1"
        label = rf"{PROBLEM.tasks[step.task].id}\nrank {step.rank:.3g}"
        dot.node(str(step.task), label, color=color, fillcolor=tint(color, 0.35), penwidth=width)
    for edge in PROBLEM.values:
        dot.edge(str(edge.producer), str(edge.consumers[0]), f" {max(edge.costs.values()):g}")
    return dot_svg(dot.source)
