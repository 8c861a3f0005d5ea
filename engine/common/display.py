"""How graphs, plans and times show themselves in a notebook.

This is the one place where the lower layers reach up to the workbench, and they do so only when asked.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure


class Displayed:
    def to_frame(self, table: str | None = None) -> "DataFrame":
        """A graph or a plan has the tables "operations" and "operands"; an ExecTime has "records"."""
        from engine.workbench.notebook import frame

        return frame(self, table)

    def to_figure(self, chart: str | None = None) -> "Figure":
        """A plan has the charts "timeline", "lifespans" and "arena"; a graph has "bytes"; an ExecTime, "series"."""
        from engine.workbench.notebook import figure

        return figure(self, chart)

    def _repr_html_(self) -> str:
        from engine.workbench.notebook import html

        return html(self)


def live_view(plan: Any) -> Any:
    from engine.workbench.notebook import widget

    return widget(plan)
