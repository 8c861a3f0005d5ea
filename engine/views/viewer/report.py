"""A plan's linked view as one HTML file that works offline."""

from collections.abc import Iterator
from functools import partial
from heapq import nlargest
from html import escape
from itertools import islice
from string import Template

from engine.common.quantities import counted, size
from engine.compiler.blueprint import Blueprint
from engine.modules import GroupKind
from engine.plan.evidence import plan_doubts
from engine.reasons import advise, outside_arenas, summarize
from engine.views.graph.diagram import Detail
from engine.views.panels.findings import model_sheet
from engine.views.panels.inspector import inspect
from engine.views.panels.operation_sheet import Depth
from engine.views.parts.charts import time_sources
from engine.views.parts.sheets import Sheet, message_sheet
from engine.views.parts.spread import plan_time
from engine.views.parts.subject import Subject, is_huge
from engine.views.viewer import FOLDER, STYLE, standalone_module
from engine.views.viewer.scene import all_levels, drawing, overview, scene_of, to_json

# The report has no server, so it holds every inspector sheet. This limit keeps a huge model's to a few megabytes.
MOST_SHEETS = 3000
REPLANNING_WORK = 40_000  # in operations planned
SEARCH_FACTOR = 5  # a plan with overlap or a tight budget takes about this many times as long
LEFT_OUT = "This file has details for the slowest operations only. Open the model in the app for the rest."


def html_report(plan: Blueprint) -> str:
    subject = Subject.of(plan)
    advice = "Open the model in the app for advice." if is_huge(plan.graph) else advise(plan)
    data = {
        "scene": scene_of(subject, overview(plan, advice)),
        "levels": {"Graph": all_levels(subject, partial(drawing, subject), Detail())},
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


def _sheets(subject: Subject, plan: Blueprint) -> Iterator[tuple[str, Sheet | None]]:
    """Each "if moved" figure costs a whole plan, so a large model gets them for its slowest operations only."""
    searches = plan.unbudgeted_us is not None or not plan.placement.moves.serial
    cost = len(plan.timeline) * len(plan.candidates.backends) * (SEARCH_FACTOR if searches else 1)
    slowest = nlargest(REPLANNING_WORK // max(cost, 1), plan.lowered.units, key=lambda index: plan.times[index].us)
    priced = {*map(str, slowest), *islice(_outline(subject), REPLANNING_WORK // max(4 * cost, 1))}
    for key in islice(dict.fromkeys(_keys(subject, plan)), MOST_SHEETS):
        yield key, inspect(subject, key, depth=Depth.PRICED if key in priced else Depth.PLAIN)


def _outline(subject: Subject) -> Iterator[str]:
    """The runs, and then each kind of module once, the outermost first."""
    tree = subject.tree
    yield from (group.key for group in tree.groups.values() if group.kind is GroupKind.RUN)
    yield from (group.instances[0].key for _, group in sorted(tree.outline, key=lambda line: line[0]))


def _keys(subject: Subject, plan: Blueprint) -> Iterator[str]:
    """The keys of everything that can be selected, the most important first."""
    graph = plan.graph
    yield from map(str, graph.inputs + graph.outputs)
    yield from _outline(subject)
    yield from (group.key for _, group in subject.tree.outline)
    if not subject.is_small:
        levels = subject.module_levels
        drawn = (key for key, group in levels.tree.groups.items() if levels.sizes[group] > 1)
        yield from islice(drawn, MOST_SHEETS // 3)
    for index in sorted(plan.timeline, key=lambda index: -plan.timeline[index].us):
        yield from map(str, (index, *graph.operations[index].writes))
    yield from (group.key for group in (*subject.tree.alike_operations, *subject.tree.groups.values()))
    yield from subject.partition_levels.tree.groups
    yield from map(str, (*graph.operands, *plan.model.operations))
