"""Panels about memory: the peak, views, other planners, trade-offs and training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from engine.analysis.tradeoffs import Tradeoff
from engine.analysis.training import TrainingPlan
from engine.common.quantities import duration, percent, size
from engine.compiler.arenas.allocation import Arena
from engine.compiler.arenas.report import LEFT_OUT, ViewSaving, arena_peak
from engine.compiler.blueprint import Blueprint
from engine.memory import PLANNERS, Allocation, Buffer
from engine.views.parts import text, what_if
from engine.views.parts.charts import Bar, Chart, Rule, allocation_chart
from engine.views.parts.colors import backend_color
from engine.views.parts.sheets import Cell, Replan, Row, Sheet, SheetPart, links, message_sheet, muted

TENSORS_ONLY = "These figures count tensors only. For the arena to configure on a device, see the Fit page."
OTHER_PLANS = "Each row is a complete plan with another scheduler, executor or order."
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


def buffers_chart(
    title: str, buffers: Sequence[Buffer], allocation: Allocation, color: Callable[[Buffer], str], ceiling: int = 0
) -> Chart:
    """Draws any allocation. Charts with the same `ceiling` have the same scale."""
    bars = []
    for buffer, offset in zip(buffers, allocation.offsets, strict=True):
        extent = (buffer.lower, buffer.upper, offset, offset + buffer.size)
        tip = f"{buffer.id}\n{text.exact_size(buffer.size)}"
        bars.append(Bar(_key_in(buffer.id), *extent, color(buffer), buffer.id, tip))
    return replace(allocation_chart(title, buffers, allocation, bars), ceiling=ceiling)


def peak_sheet(plan: Blueprint, arena: Arena) -> Sheet:
    peak = arena_peak(plan.lowered, arena)
    if peak.operation is None or not peak.tensors:
        return message_sheet("At the peak", "This arena holds no tensor.")
    rows = []
    for tensor in peak.tensors:
        key, views = str(tensor.source.index), links([view.index for view in tensor.views], 3)
        name = [Cell(key, tone="strong"), muted(text.shortened(tensor.source.name, 22))]
        share = tensor.nbytes / (peak.nbytes or 1)
        nbytes = Cell(f"{tensor.nbytes:,}", share=share, tip=percent(tensor.nbytes, peak.nbytes))
        rows.append(Row([name, text.extents(tensor.source), views, nbytes], key))
    sentence = (
        f"These tensors are all alive during step {peak.step} ({peak.operation} {plan.lowered.label(peak.operation)}), "
        f"and take {text.exact_size(peak.nbytes)}. No arena can be smaller with this execution order."
    )
    return Sheet("At the peak", [SheetPart("", [sentence], ["tensor", "shape", "views", ">bytes"], rows)])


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
        planner = Cell(name, tone="strong" if in_use else None, tip=PLANNERS[name])
        nbytes = Cell(f"{allocation.size:,}", share=allocation.size / most)
        excess = Cell("smallest", tone="good") if allocation.optimal else f"+{allocation.excess:.1%}"
        use = what_if.use(f"plan memory with {name}", {"planner": name}, in_use)
        rows.append(Row([planner, nbytes, excess, muted(PLANNERS[name]), use]))
    return Sheet("Planners", [SheetPart(columns=["planner", ">bytes", ">over bound", "how it places", ""], rows=rows)])


def planner_charts(arena: Arena, allocations: Mapping[str, Allocation]) -> list[Chart]:
    color, order = backend_color(arena.memory.name), sorted(allocations, key="tflite-micro".__ne__)
    return [buffers_chart(name, arena.problem, allocations[name], lambda _: color) for name in order]


def tradeoffs_sheet(points: Sequence[Tradeoff] | str, varied: str = OTHER_PLANS) -> Sheet:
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
    about = (
        f"{varied} A plan is beaten if another is at least as fast and at least as small."
    ) + " For this model, they all give the same result." * (len(points) == 1)
    return Sheet("Trade-offs", [SheetPart("", [about], ["plan", ">predicted", ">arenas", "", "", ""], rows)])


def training_panels(plan: TrainingPlan) -> tuple[Chart, Sheet]:
    total, inference = plan.allocation.size + plan.frozen_bytes, plan.inference_bytes + plan.weight_bytes
    chart = buffers_chart("Training arena", plan.buffers, plan.allocation, lambda b: TRAINING_COLORS[plan.kinds[b.id]])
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


def _key_in(buffer: str) -> str:
    """The key in a buffer's name, such as `%7` in `activation %7`, or `@3` in `@3 scratch 0`."""
    return next((word for word in buffer.split() if word[0] in "@%"), buffer)
