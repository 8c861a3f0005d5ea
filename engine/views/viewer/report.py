"""A plan's linked view as one HTML file that works offline."""

from collections.abc import Iterator
from html import escape
from itertools import islice
from string import Template

from engine.common.quantities import counted, size
from engine.compiler.blueprint import Blueprint
from engine.reasons import advise, summarize
from engine.views.graph.diagram import Detail, groups_of, is_huge
from engine.views.inspector import inspect
from engine.views.panels.findings import model_sheet
from engine.views.parts.charts import time_sources
from engine.views.parts.sheets import message_sheet
from engine.views.parts.spread import plan_doubts, plan_time
from engine.views.parts.subject import Subject
from engine.views.viewer import FOLDER, STYLE, standalone_module
from engine.views.viewer.scene import drawing, overview, scene_of, to_json

# The report has no server, so it holds every inspector sheet. This limit keeps a huge model's to a few megabytes.
MOST_SHEETS = 3000
LEFT_OUT = "This file has details for the slowest operations only. Open the model in the app for the rest."


def html_report(plan: Blueprint) -> str:
    subject = Subject.of(plan)
    advice = "Open the model in the app for advice." if is_huge(plan.graph) else advise(plan)
    data = {
        "scene": scene_of(subject, overview(plan, drawing(subject), advice)),
        "summary": model_sheet(plan, summarize(plan)),
        "sheets": {key: inspect(subject, key) for key in islice(dict.fromkeys(_keys(subject, plan)), MOST_SHEETS)},
        "absent": message_sheet("Not in this file", LEFT_OUT),
    }
    options, in_doubt = plan.options, bool(plan_doubts(plan))
    facts = (
        f"{plan_time(plan)} predicted from {time_sources(plan)} times" + " (in doubt: see Notes)" * in_doubt,
        counted(len(plan.lowered.permutes), "Permute"),
        f"{size(plan.arena_bytes)} of arenas",
        f"scheduler {options.scheduler}, executor {options.executor}, planner {options.planner}",
    )
    page = Template((FOLDER / "report.html").read_text(encoding="utf-8"))
    return page.substitute(
        name=escape(plan.model.name),
        facts=escape(" · ".join(facts)),
        style=STYLE,
        script=standalone_module(FOLDER / "report.js"),
        data=to_json(data),
    )


def _keys(subject: Subject, plan: Blueprint) -> Iterator[str]:
    """The keys of everything that can be selected, the most important first."""
    graph = plan.graph
    yield from map(str, graph.inputs + graph.outputs)
    yield from (group.key for group in groups_of(subject, Detail()))
    for index in sorted(plan.timeline, key=lambda index: -plan.timeline[index].us):
        yield from map(str, (index, *graph.operations[index].writes))
    yield from (group.key for group in subject.partitions)
    yield from map(str, (*graph.operands, *plan.model.operations))
