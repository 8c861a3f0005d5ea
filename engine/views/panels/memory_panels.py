"""Panels about memory: the peak, views, other planners, trade-offs and training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from engine.analysis.tradeoffs import Tradeoff
from engine.analysis.training import TrainingPlan
from engine.common.quantities import duration, percent, size
from engine.compiler.arenas.report import LEFT_OUT, ViewSaving, arena_peak
from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.memory import PLANNERS, Allocation, Arena, Buffer, Memory
from engine.views.panels.compiler_panels import compiler_sheets
from engine.views.parts import text, what_if
from engine.views.parts.breakdown import with_totals
from engine.views.parts.charts import Chart, Rule
from engine.views.parts.colors import backend_color
from engine.views.parts.memory_charts import arena_chart
from engine.views.parts.sheets import Cell, Content, Replan, Row, Sheet, SheetPart, links, message_sheet, muted
from engine.views.parts.subject import touching

TENSORS_ONLY = "These figures count tensors only. For the arena to configure on a device, see the Fit page."
OTHER_PLANS = "Each row is a complete plan with another scheduler, executor, order or setting of a device's compiler."
VIEW_KINDS = {
    "reshape": "a reshape shares its input's bytes",
    "in-place": "an elementwise operation overwrites an input that nothing reads later",
    "concat": "a Concat's inputs are written directly into its output",
    "all": "all three together",
}
TRAINING_COLORS = {
    "activation": "#2F86C5",
    "label": "#56B4E9",
    "derivative": "#E69F00",
    "weight": "#009E73",
    "gradient": "#CC79A7",
    "optimizer": "#999933",
}


def arena_sheets(plan: Blueprint, arena: Arena, savings: Sequence[ViewSaving] | str) -> list[Sheet]:
    """Views are Glassrun's own, so an arena that its source fixed has no sheets about them."""
    choices = [] if arena.fixed else [views_sheet(plan, savings), left_out_sheet()]
    return [peak_sheet(plan, arena), *compiler_sheets(plan), *choices]


def peak_sheet(plan: Blueprint, arena: Arena) -> Sheet:
    peak, operation = arena_peak(plan.lowered, arena)
    if not peak.buffers or not plan.lowered.order:
        return message_sheet("At the peak", "This arena holds no tensor.")
    when = f"step {peak.step} of {arena.source}"
    if operation is not None:
        when = f"step {peak.step} ({operation} {plan.lowered.label(operation)})"
    sentence = f"These tensors are all alive during {when}"
    if arena.fixed:
        sentence += ". Some may share their bytes."
    else:
        sentence += f", and take {text.exact_size(peak.nbytes)}. No arena can be smaller with this execution order."
    rows = [_peak_row(plan, buffer, peak.nbytes) for buffer in peak.buffers]
    each = SheetPart(columns=["tensor", "shape", "views", ">bytes"], rows=rows)
    return Sheet("At the peak", [SheetPart(paragraphs=[sentence]), *_peak_totals(plan, each, peak.buffers)])


def _peak_totals(plan: Blueprint, each: SheetPart, buffers: Sequence[Buffer]) -> list[SheetPart]:
    """A tensor counts for the step that writes it, and a model input for the first that reads it."""
    graph, sizes = plan.graph, defaultdict(list)
    for buffer in buffers:
        source = next(iter(plan.memory.operands_in(buffer)), None)
        if source is not None and source in graph.operands and (steps := touching(graph, str(source))):
            sizes[min(steps, key=plan.lowered.positions.__getitem__)].append(buffer.size)

    def cells(steps: Sequence[OperationIndex], share: float) -> list[Content]:
        found = [nbytes for index in steps for nbytes in sizes[index]]
        return [f"{len(found):,}", Cell(f"{sum(found):,}", share=share)]

    return with_totals(plan, each, {index: sum(found) for index, found in sizes.items()}, [">tensors", ">bytes"], cells)


def _peak_row(plan: Blueprint, buffer: Buffer, total: int) -> Row:
    nbytes = Cell(f"{buffer.size:,}", share=buffer.size / (total or 1), tip=percent(buffer.size, total))
    operands = list(plan.memory.operands_in(buffer))
    if not operands or operands[0] not in plan.graph.operands:
        return Row([muted(buffer.usage or text.shortened(buffer.name, 22) or buffer.id), "", "", nbytes])
    source = plan.graph.operands[operands[0]]
    name = [Cell(str(source.index), tone="strong"), muted(text.shortened(source.name, 22))]
    return Row([name, text.extents(source), links(operands[1:], 3), nbytes], str(source.index))


def left_out_sheet() -> Sheet:
    return Sheet(
        "Left out", [SheetPart(paragraphs=[f"{TENSORS_ONLY} They leave out:"], rows=[Row([s]) for s in LEFT_OUT])]
    )


def views_sheet(plan: Blueprint, savings: Sequence[ViewSaving] | str) -> Sheet:
    if isinstance(savings, str):
        return message_sheet("Views", savings)

    def switch(kind: str) -> Cell:
        kinds = {saving.kind for saving in savings[:-1]} if kind == "all" else {kind}
        on = set(plan.options.views)
        verb, views = ("off", on - kinds) if on & kinds else ("on", on | kinds)
        return Cell(f"Switch {verb}", action=Replan(f"switch {kind} views {verb}", {"views": sorted(views)}))

    rows = [Row([s.kind, muted(VIEW_KINDS[s.kind]), f"{s.views:,}", size(s.nbytes), switch(s.kind)]) for s in savings]
    block = SheetPart(columns=["kind", "", ">views", ">saves", ""], rows=rows)
    return Sheet("Views", [block], "drawn dashed, inside their source")


def planners_sheet(plan: Blueprint, allocations: Mapping[str, Allocation] | str) -> Sheet:
    if isinstance(allocations, str):
        return message_sheet("Planners", allocations)
    most = max(allocation.size for allocation in allocations.values()) or 1
    rows = []
    for name, allocation in sorted(allocations.items(), key=lambda item: item[1].size):
        in_use = name == plan.options.planner
        how = PLANNERS.get(name, "Your own function.")
        planner = Cell(name, tone="strong" if in_use else None, tip=how)
        nbytes = Cell(f"{allocation.size:,}", share=allocation.size / most)
        excess = Cell("smallest", tone="good") if allocation.optimal else f"+{allocation.excess:.1%}"
        use = what_if.use(f"plan memory with {name}", {"planner": name}, in_use)
        rows.append(Row([planner, nbytes, excess, muted(how), use]))
    return Sheet("Planners", [SheetPart(columns=["planner", ">bytes", ">over bound", "how it places", ""], rows=rows)])


def planner_charts(arena: Arena, allocations: Mapping[str, Allocation]) -> list[Chart]:
    color = backend_color(arena.memory.name)
    order = sorted(allocations, key=lambda name: name != "tflite-micro")  # the one that most people know comes first
    return [arena_chart(replace(arena, allocation=allocations[name]), name, lambda _: color) for name in order]


def tradeoffs_sheet(points: Sequence[Tradeoff] | str) -> Sheet:
    if isinstance(points, str):
        return message_sheet("Trade-offs", points)
    slowest, largest = max(p.predicted_us for p in points) or 1, max(p.arena_bytes for p in points) or 1
    rows = []
    for point in points:
        cells = [
            Cell(point.label, tone=None if point.changes else "strong"),
            Cell(duration(point.predicted_us), share=point.predicted_us / slowest),
            Cell(size(point.arena_bytes), share=point.arena_bytes / largest),
            muted(", ".join(f"{name} {size(nbytes)}" for name, nbytes in point.arenas.items())),
            Cell("unbeaten", tone="good") if point.on_frontier else muted("beaten"),
            what_if.use(f"take the plan {point.label}", point.changes, in_use=not point.changes),
        ]
        rows.append(Row(cells))
    about = f"{OTHER_PLANS} A plan is beaten if another is at least as fast and at least as small."
    if len(points) == 1:
        about += " For this model, they all give the same result."
    return Sheet("Trade-offs", [SheetPart("", [about], ["plan", ">predicted", ">arenas", "", "", ""], rows)])


def training_panels(plan: TrainingPlan) -> tuple[Chart, Sheet]:
    total, inference = plan.allocation.size + plan.frozen_bytes, plan.inference_bytes + plan.weight_bytes
    arena = Arena(Memory("training"), plan.buffers, plan.allocation)
    chart = arena_chart(arena, "Training arena", lambda buffer: TRAINING_COLORS[plan.kinds[buffer.id]])
    phases = [step.phase for step in plan.steps]
    chart.moments = [Rule(phases.index("loss"), "backward")] if "loss" in phases else []
    sentence = (
        f"Training {len(plan.trainable):,} operations takes {size(total)}, {total / (inference or 1):.1f} times the "
        f"{size(inference)} of inference. Both figures include all {size(plan.weight_bytes)} of weights. "
        "Each activation must live until the backward pass has used it. "
        "If you freeze the first operations, their activations are freed early."
    )
    rows = [
        Row([Cell(kind, color=TRAINING_COLORS[kind]), Cell(size(nbytes), share=nbytes / (total or 1))])
        for kind, nbytes in plan.bytes_at_peak.items()
    ]
    if plan.frozen_bytes:
        rows.append(Row([muted("frozen weights, outside the arena"), size(plan.frozen_bytes)]))
    return chart, Sheet("Training", [SheetPart("", [sentence], ["at the peak", ">bytes"], rows)], plan.label)
