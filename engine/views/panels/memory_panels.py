"""Panels about memory: the peak, views, rival planners, trade-offs, training, and the plan for TFLite Micro."""

from collections.abc import Callable, Mapping, Sequence

from engine.analysis.tradeoffs import Tradeoff
from engine.analysis.training import TrainingPlan
from engine.common.quantities import duration, percent, size
from engine.compiler.arenas.allocation import Arena
from engine.compiler.arenas.report import LEFT_OUT, ViewSaving, arena_peak
from engine.memory import PLANNERS, Allocation, Buffer, live_bytes, peak
from engine.plan.plan import Plan
from engine.views.parts import text
from engine.views.parts.charts import Bar, Chart, Rule, verdict
from engine.views.parts.colors import backend_color
from engine.views.parts.sheets import Block, Cell, Replan, Row, Sheet, links, muted, waiting

TENSORS_ONLY = "These figures count tensors only. They are not the arena size to configure on a device."
VIEW_KINDS = {
    "reshape": "a reshape shares its input's bytes",
    "in-place": "an elementwise operation writes over an input that dies there",
    "concat": "a Concat's inputs are made where they belong in its output",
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
    title: str,
    buffers: Sequence[Buffer],
    allocation: Allocation,
    color: Callable[[Buffer], str],
    ceiling: int = 0,
) -> Chart:
    """Any allocation as offset against time. Charts with one `ceiling` have one scale."""
    bars = [
        Bar(
            _key_in(b.id),
            b.lower,
            b.upper,
            offset,
            offset + b.size,
            color(b),
            b.id,
            f"{b.id}\n{text.exact_size(b.size)}",
        )
        for b, offset in zip(buffers, allocation.offsets, strict=True)
    ]
    levels = [Rule(allocation.lower_bound, f"lower bound {size(allocation.lower_bound)}")]
    if allocation.size > allocation.lower_bound:
        levels.append(Rule(allocation.size, f"arena {size(allocation.size)}"))
    caption = f"{text.exact_size(allocation.size)}, {verdict(allocation)}"
    moments = [Rule(peak(buffers, allocation.alignment).step + 0.5, "peak")]
    curve = live_bytes(buffers, allocation.alignment)
    return Chart(title, caption, "step", "bytes", bars, levels=levels, moments=moments, curve=curve, ceiling=ceiling)


def peak_sheet(plan: Plan, arena: Arena) -> Sheet:
    found = arena_peak(plan.lowered, arena)
    if found.operation is None or not found.tensors:
        return Sheet("At the peak", [Block(paragraphs=["This arena holds no tensor."])])
    rows = [
        Row(
            [
                [Cell(str(held.source.index), tone="strong"), muted(text.shortened(held.source.name, 22))],
                text.extents(held.source),
                links([view.index for view in held.views], 3),
                Cell(
                    f"{held.nbytes:,}", share=held.nbytes / (found.nbytes or 1), tip=percent(held.nbytes, found.nbytes)
                ),
            ],
            str(held.source.index),
        )
        for held in found.tensors
    ]
    sentence = (
        f"During step {found.step}, {found.operation} {plan.lowered.label(found.operation)}, these hold "
        f"{text.exact_size(found.nbytes)} at once. No arena can be smaller with this order."
    )
    return Sheet("At the peak", [Block("", [sentence], ["tensor", "shape", "views", ">bytes"], rows)])


def left_out_sheet() -> Sheet:
    return Sheet("Left out", [Block(paragraphs=[f"{TENSORS_ONLY} They leave out:"], rows=[Row([s]) for s in LEFT_OUT])])


def views_sheet(plan: Plan, savings: Sequence[ViewSaving] | str) -> Sheet:
    if isinstance(savings, str):
        return waiting("Views", savings)

    def switch(kind: str) -> Cell:
        kinds = {found.kind for found in savings[:-1]} if kind == "all" else {kind}
        on = set(plan.options.views)
        verb, views = ("off", on - kinds) if on & kinds else ("on", on | kinds)
        return Cell(f"Switch {verb}", action=Replan(f"switch {kind} views {verb}", {"views": sorted(views)}))

    rows = [Row([s.kind, muted(VIEW_KINDS[s.kind]), f"{s.views:,}", size(s.nbytes), switch(s.kind)]) for s in savings]
    return Sheet(
        "Views", [Block(columns=["kind", "", ">views", ">saves", ""], rows=rows)], "dashed, inside their source"
    )


def planners_sheet(plan: Plan, allocations: Mapping[str, Allocation] | str) -> Sheet:
    if isinstance(allocations, str):
        return waiting("Planners", allocations)
    most = max(allocation.size for allocation in allocations.values()) or 1
    rows = [
        Row(
            [
                Cell(name, tone="strong" if name == plan.options.planner else None, tip=PLANNERS[name]),
                Cell(f"{found.size:,}", share=found.size / most),
                Cell("smallest", tone="good") if found.optimal else f"+{found.excess:.1%}",
                muted(PLANNERS[name]),
                muted("in use")
                if name == plan.options.planner
                else _use(f"plan memory with {name}", {"planner": name}),
            ]
        )
        for name, found in sorted(allocations.items(), key=lambda item: item[1].size)
    ]
    return Sheet("Planners", [Block(columns=["planner", ">bytes", ">over bound", "how it places", ""], rows=rows)])


def planner_charts(arena: Arena, allocations: Mapping[str, Allocation]) -> list[Chart]:
    color, order = backend_color(arena.memory.name), sorted(allocations, key="tflite-micro".__ne__)
    return [buffers_chart(name, arena.problem, allocations[name], lambda _: color) for name in order]


def tradeoffs_sheet(found: Sequence[Tradeoff] | str) -> Sheet:
    if isinstance(found, str):
        return waiting("Trade-offs", found)
    slowest, largest = max(t.predicted_us for t in found) or 1, max(t.arena_bytes for t in found) or 1
    rows = [
        Row(
            [
                Cell(point.label, tone=None if point.changes else "strong"),
                Cell(duration(point.predicted_us), share=point.predicted_us / slowest),
                Cell(size(point.arena_bytes), share=point.arena_bytes / largest),
                muted(", ".join(f"{name} {size(nbytes)}" for name, nbytes in point.arenas.items())),
                Cell("unbeaten", tone="good") if point.on_frontier else muted("beaten"),
                _use(f"take the plan {point.label}", point.changes) if point.changes else muted("in use"),
            ]
        )
        for point in found
    ]
    about = "Each row is a real plan, under another scheduler, executor or order. One that is beaten is no faster "
    about += (
        "and no smaller than another." if len(found) > 1 else "and no smaller than another. Here all come to the same."
    )
    return Sheet("Trade-offs", [Block("", [about], ["plan", ">predicted", ">arenas", "", "", ""], rows)])


def training_panels(found: TrainingPlan) -> tuple[Chart, Sheet]:
    total, times = found.allocation.size, found.allocation.size / (found.inference_bytes or 1)
    chart = buffers_chart(
        "Training arena", found.buffers, found.allocation, lambda b: TRAINING_COLORS[found.kinds[b.id]]
    )
    phases = [step.phase for step in found.steps]
    chart.moments = [Rule(phases.index("loss"), "backward")] if "loss" in phases else []
    sentence = (
        f"Training {len(found.trainable):,} operations takes {size(total)}, {times:.1f} times the "
        f"{size(found.inference_bytes)} of inference: each activation must live until the backward pass has used it. "
        "Freezing the first operations lets theirs die early."
    )
    rows = [
        Row([Cell(kind, color=TRAINING_COLORS[kind]), Cell(size(nbytes), share=nbytes / (total or 1))])
        for kind, nbytes in found.bytes_at_peak.items()
    ]
    return chart, Sheet("Training", [Block("", [sentence], ["at the peak", ">bytes"], rows)], found.label)


def _key_in(buffer: str) -> str:
    """What `activation %7` or `@3 scratch 0` belongs to."""
    return next((word for word in buffer.split() if word[0] in "@%"), buffer)


def _use(what: str, changes: Mapping[str, object]) -> Cell:
    return Cell("Use", action=Replan(what, changes), tip=what.capitalize())
