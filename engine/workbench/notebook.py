"""Shows a Graph, a Plan, a Diff or an ExecTime in a notebook, as HTML, a DataFrame, a figure or a live widget."""

from collections.abc import Callable, Mapping
from html import escape
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
import plotly.graph_objects as go

from engine.diffing.result import Diff
from engine.errors import OptionError
from engine.ir import Graph
from engine.plan.plan import Plan
from engine.timing import ExecTime
from engine.views.graph.dot import to_svg
from engine.views.parts.colors import NEUTRAL
from engine.views.parts.figures import add_records, arena_figure, blank_figure, lifespan_figure, timeline_figure
from engine.views.parts.frames import operands_frame, operations_frame, times_frame
from engine.views.parts.text import for_plotly

if TYPE_CHECKING:
    from engine.workbench.widget import PlanWidget

Made = TypeVar("Made")

HEIGHT = 620
MOST_ROWS = 30


def frame(shown: object, table: str | None) -> pd.DataFrame:
    if isinstance(shown, Diff):
        return _chosen(shown, "table", table, {"operations": lambda diff: pd.DataFrame(diff.to_dict()["operations"])})
    if isinstance(shown, ExecTime):
        return _chosen(shown, "table", table, {"records": times_frame})
    return _chosen(shown, "table", table, {"operations": operations_frame, "operands": operands_frame})


def figure(shown: object, chart: str | None) -> go.Figure:
    if isinstance(shown, Diff):
        return _chosen(shown, "chart", chart, {"errors": _errors})
    if isinstance(shown, Plan):
        charts = {"timeline": timeline_figure, "lifespans": lifespan_figure, "arena": arena_figure}
        return _chosen(shown, "chart", chart, charts)
    return _chosen(shown, "chart", chart, {"series": _series} if isinstance(shown, ExecTime) else {"bytes": _bytes})


def html(shown: object) -> str:
    if isinstance(shown, Plan | Diff):
        from engine.views.viewer.diff_scene import diff_report
        from engine.views.viewer.report import html_report

        report = html_report(shown) if isinstance(shown, Plan) else diff_report(shown)
        size = f"width: 100%; height: {HEIGHT}px; border: 0"
        allowed = "allow-scripts allow-downloads"
        return f'<iframe sandbox="{allowed}" style="{size}" srcdoc="{escape(report)}"></iframe>'
    title = f"<p>{escape(repr(shown))}</p>"
    if isinstance(shown, Graph):
        return f'{title}<div style="max-height: {HEIGHT}px; overflow: auto">{to_svg(shown)}</div>'
    if isinstance(shown, ExecTime):
        title += "".join(f"<p>{escape(note)}</p>" for note in shown.notes)
    return title + frame(shown, None).to_html(index=False, max_rows=MOST_ROWS, na_rep="")


def widget(plan: Plan) -> "PlanWidget":
    from engine.workbench.widget import PlanWidget

    return PlanWidget(plan)


def _chosen(shown: object, kind: str, name: str | None, makers: Mapping[str, Callable[[Any], Made]]) -> Made:
    if name is not None and name not in makers:
        raise OptionError(f"A {type(shown).__name__} has no {kind} {name!r}. Choose from {', '.join(makers)}.")
    return makers[name or next(iter(makers))](shown)


def _bytes(graph: Graph) -> go.Figure:
    nodes = list(graph.nodes())
    return blank_figure("operation, in execution order", "bytes written").add_bar(
        y=[sum(output.nbytes for output in node.outputs if output) for node in nodes],
        hovertext=[for_plotly(str(node)) for node in nodes],
        marker_color=NEUTRAL,
    )


def _errors(diff: Diff) -> go.Figure:
    entries = [entry for entry in diff.operations if entry.sqnr_db is not None]
    names = [for_plotly(str(entry)) for entry in entries]
    figure = blank_figure("matched operation, in B's order", "SQNR in dB", showlegend=True)
    figure.add_scatter(y=[entry.sqnr_db for entry in entries], hovertext=names, name="SQNR so far", mode="lines")
    figure.add_scatter(y=[entry.own_sqnr_db for entry in entries], hovertext=names, name="own SQNR", mode="markers")
    return figure.update_yaxes(autorange="reversed")


def _series(times: ExecTime) -> go.Figure:
    figure = blank_figure("bytes read and written", "µs", showlegend=True)
    for backend in times.backends:
        if records := [record for record in times if record.backend == backend and record.us is not None]:
            add_records(figure, backend, records, [for_plotly(f"{r.operation}, {r.source}") for r in records])
    return figure.update_xaxes(type="log").update_yaxes(type="log")
