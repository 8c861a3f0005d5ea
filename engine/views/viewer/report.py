"""A plan's linked view as one HTML file that works offline."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from heapq import nlargest
from html import escape
from itertools import islice
from string import Template

from engine.common.quantities import counted, size
from engine.compiler.blueprint import Blueprint
from engine.reasons import advise, outside_arenas, summarize
from engine.views.graph.diagram import Detail, groups_of, section_diagram
from engine.views.panels.findings import model_sheet
from engine.views.panels.inspector import inspect
from engine.views.panels.operation_sheet import Depth
from engine.views.parts.charts import time_sources
from engine.views.parts.groups import Group, is_huge
from engine.views.parts.sheets import Sheet, message_sheet
from engine.views.parts.spread import plan_doubts, plan_time
from engine.views.parts.subject import Subject
from engine.views.viewer import FOLDER, STYLE, standalone_module
from engine.views.viewer.scene import Drawing, drawing, drawing_name, laid_out, overview, scene_of, to_json

# The report has no server, so it holds every inspector sheet. This limit keeps a huge model's to a few megabytes.
MOST_SHEETS = 3000
REPLANNING_WORK = 40_000  # in operations planned
SEARCH_FACTOR = 5  # a plan with overlap or a tight budget takes about this many times as long
LAYOUT_PROCESSES = 4
ALL_CLOSED = Detail(opened=())
LEFT_OUT = "This file has details for the slowest operations only. Open the model in the app for the rest."


def html_report(plan: Blueprint) -> str:
    subject = Subject.of(plan)
    advice = "Open the model in the app for advice." if is_huge(plan.graph) else advise(plan)
    data = {
        "scene": scene_of(subject, overview(plan, drawing(subject, ALL_CLOSED), advice)),
        "sections": _sections(subject),
        "summary": model_sheet(plan, summarize(plan)),
        "sheets": dict(_sheets(subject, plan)),
        "absent": message_sheet("Not in this file", LEFT_OUT),
    }
    options = plan.options
    doubt = " (in doubt: see Notes)" if plan_doubts(plan) else ""
    facts = (
        f"{plan_time(plan)} predicted from {time_sources(plan)} times{doubt}",
        counted(len(plan.lowered.permutes), "Permute"),
        f"{size(plan.arena_bytes)} of arenas" + (f", without {outside}" if (outside := outside_arenas(plan)) else ""),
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


def _sections(subject: Subject) -> dict[str, Drawing]:
    """A browser cannot run Graphviz, so each section of a huge graph is laid out now, on its own."""
    name = drawing_name(subject, ALL_CLOSED)

    def lay_out(section: Group) -> Drawing:
        return laid_out(subject, section_diagram(subject, section), section.title, f"{name}-{section.key}")

    with ThreadPoolExecutor(LAYOUT_PROCESSES) as pool:
        drawings = pool.map(lay_out, subject.sections)
        return {section.key: drawn for section, drawn in zip(subject.sections, drawings, strict=True)}


def _sheets(subject: Subject, plan: Blueprint) -> Iterator[tuple[str, Sheet | None]]:
    """Each "if moved" figure costs a whole plan, so a large model gets them for its slowest operations only."""
    searches = plan.unbudgeted_us is not None or not plan.placement.moves.serial
    cost = len(plan.timeline) * len(plan.candidates.backends) * (SEARCH_FACTOR if searches else 1)
    slowest = nlargest(REPLANNING_WORK // max(cost, 1), plan.lowered.units, key=lambda index: plan.times[index].us)
    priced = set(map(str, slowest))
    for key in islice(dict.fromkeys(_keys(subject, plan)), MOST_SHEETS):
        yield key, inspect(subject, key, detail=ALL_CLOSED, depth=Depth.PRICED if key in priced else Depth.PLAIN)


def _keys(subject: Subject, plan: Blueprint) -> Iterator[str]:
    """The keys of everything that can be selected, the most important first."""
    graph = plan.graph
    yield from map(str, graph.inputs + graph.outputs)
    yield from (group.key for group in groups_of(subject, Detail()))
    for index in sorted(plan.timeline, key=lambda index: -plan.timeline[index].us):
        yield from map(str, (index, *graph.operations[index].writes))
    yield from (group.key for group in subject.partitions)
    yield from map(str, (*graph.operands, *plan.model.operations))
