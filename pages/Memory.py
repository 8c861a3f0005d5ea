"""Each tensor's offset and lifespan, and other memory plans."""

from functools import partial

import streamlit as st

from engine.analysis.tradeoffs import tradeoffs
from engine.analysis.training import OPTIMIZERS, plan_training, trainable_operations
from engine.backends.micro.backend import core_among
from engine.common.glossary import define
from engine.common.quantities import size
from engine.compiler.arenas.report import ViewSaving, compare_planners, every_arena, view_savings
from engine.memory import PLANNERS, Arena, buffers_csv
from engine.views.panels import memory_panels as panels
from engine.views.panels.compiler_panels import WHOLE_ARENA
from engine.views.parts.frames import operands_frame
from engine.views.parts.memory_charts import lifespan_chart, plan_arena_chart
from engine.views.parts.sheets import message_sheet
from engine.views.parts.text import shortened
from engine.views.viewer.scene import FITTED, Column, Slot
from engine.workbench.workspace import Workspace
from pages.common.frame import answer, page
from pages.common.linked import below, linked
from pages.common.widgets import bound, download, download_csv, explain, kept, option, row, say, size_field, view_choice

GREY_LINE = "The grey line is the bytes alive at each step."
FIT_GOES_LOWER = "This is for the model as it is. The Fit page may go lower, by changing the model."


def arenas(space: Workspace, arena: Arena) -> None:
    plan = space.plan
    savings: list[ViewSaving] | str = []
    if not arena.fixed:
        found = space.analysis("Planning without views", lambda _: view_savings(plan.lowered, plan.options))
        savings = answer(found)

    def columns() -> list[Column]:
        sheets = panels.arena_sheets(plan, arena, savings)
        return [Column([Slot([lifespan_chart(plan)], 0.8), Slot([plan_arena_chart(plan, arena)], 1.3), Slot(sheets)])]

    linked(space, columns, below(144))
    notes = [WHOLE_ARENA if core_among(plan.options.backends) else panels.TENSORS_ONLY]
    if not arena.fixed:
        notes.append(GREY_LINE)
    if space.source.tflite:
        notes.append(FIT_GOES_LOWER)
    say(" ".join(notes), "quiet")


def planners(space: Workspace, arena: Arena) -> None:
    plan = space.plan
    allocations = answer(space.analysis("Trying every planner", lambda _: compare_planners(arena)))

    def columns() -> list[Column]:
        charts = (
            [plan_arena_chart(plan, arena)]
            if isinstance(allocations, str)
            else panels.planner_charts(arena, allocations)
        )
        return [Column([Slot([panels.planners_sheet(plan, allocations)], FITTED), Slot(charts)])]

    linked(space, columns)


def trade_offs(space: Workspace, arena: Arena) -> None:
    plan = space.plan
    points = answer(space.analysis("Trying other plans", lambda progress: tradeoffs(plan, progress)))
    linked(
        space,
        lambda: [Column([Slot([panels.tradeoffs_sheet(points)], FITTED), Slot([plan_arena_chart(plan, arena)])])],
    )


def training(space: Workspace, arena: Arena) -> None:
    model = space.plan.model
    possible = space.remembered(lambda: trainable_operations(model))
    if not possible:
        say("This model has no operation with weights that could be trained.", "notice")
        return
    with row():
        label = f"Operations to freeze, from the first of {len(possible):,} with weights"
        frozen = st.slider(label, 0, len(possible), width=420, **kept("frozen", 0, among=range(len(possible) + 1)))
        optimizer = st.selectbox(
            "Optimizer", list(OPTIMIZERS), width=140, **kept("optimizer", next(iter(OPTIMIZERS)), among=OPTIMIZERS)
        )
    planned = answer(
        space.analysis("Planning a training step", lambda _: plan_training(model, possible[frozen:], optimizer))
    )

    def columns() -> list[Column]:
        if isinstance(planned, str):
            return [Column([Slot([message_sheet("Training", planned)])])]
        chart, sheet = panels.training_panels(planned)
        return [Column([Slot([sheet], FITTED), Slot([chart])])]

    linked(space, columns, below(190), stepping=False)


def budget(space: Workspace, name: str) -> None:
    def set_budget(nbytes: int | None) -> None:
        space.put("arena", name)  # it stays on screen, even if another arena becomes the largest
        space.edit(f"set the budget of {name}", space.setup.with_budget(name, nbytes))

    memory = space.plan.candidates.memories.get(name)
    whole = f"All {size(memory.capacity)}" if memory and memory.capacity else "No limit"
    size_field("Budget", f"budget of {name}", space.setup.budgets.get(name), set_budget, define("budget"), whole)


def settings(space: Workspace) -> None:
    with st.popover("Settings"):
        option(space, "planner", PLANNERS, width=260)
        reorder = bound("reorder", space.setup.reorder, lambda on: space.change("change the order", reorder=on))
        st.toggle("Reorder operations for the lowest peak", help=define("reordering"), **reorder)


VIEWS = {"Arenas": arenas, "Planners": planners, "Trade-offs": trade_offs, "Training": training}
FIXED_VIEWS = ("Arenas", "Trade-offs")  # for an arena whose offsets Glassrun cannot choose


def memory(space: Workspace) -> None:
    plan = space.plan
    by_name = every_arena(plan.memory, plan.candidates.memories.values())
    arena = by_name.get(space.get("arena", ""), next(iter(by_name.values())))
    with row():
        view = view_choice(list(FIXED_VIEWS if arena.fixed else VIEWS), "memory view")
        if VIEWS[view] is not training:
            choice = bound("arena choice", arena.memory.name, partial(space.put, "arena"))
            st.selectbox(
                "Arena",
                list(by_name),
                format_func=lambda name: f"{shortened(name, 20)} arena",
                label_visibility="collapsed",
                width=150,
                **choice,
            )
            if not arena.fixed:
                budget(space, arena.memory.name)
                settings(space)
            with st.popover("Download"):
                download(
                    "This arena, as MiniMalloc's CSV",
                    lambda: buffers_csv(arena.buffers, arena.allocation.offsets),
                    f"{plan.model.name}-buffers.csv",
                )
                download_csv("All tensors as CSV", lambda: operands_frame(plan), f"{plan.model.name}-operands.csv")
        explain("arena", "planner", "step", "lifespan", "view", "lower bound")
    VIEWS[view](space, arena)


with page("Memory") as space:
    memory(space)
