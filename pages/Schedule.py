"""When each operation runs and where, the other schedulers' results, and the scheduler's decisions."""

import json

import streamlit as st

from engine.compiler.options import EXECUTORS
from engine.export.chrome_trace import chrome_trace
from engine.reasons import compare_schedulers, onert_map
from engine.reasons.board import compiler_places, on_board
from engine.schedule import SCHEDULERS
from engine.views.panels.decisions import decided_key, decision_chart, decision_sheet, order_sheet
from engine.views.panels.findings import findings_sheet, schedulers_sheet
from engine.views.panels.time_panels import accuracy_figure, accuracy_sentence
from engine.views.parts.charts import timeline_charts
from engine.views.parts.frames import operations_frame
from engine.views.viewer.scene import FITTED, Column, Slot
from engine.workbench.workspace import Workspace
from pages.common.frame import answer, page
from pages.common.linked import advice, below, linked, select
from pages.common.session import reported
from pages.common.widgets import bound, download, download_csv, explain, figure, kept, option, row, say, view_choice


def timeline(space: Workspace) -> None:
    plan, trace, advised = space.plan, space.trace, advice(space)
    with row("center"):
        hint = f"Add the scheduler optimal to the table. It searches for up to {plan.options.time_limit:g} seconds."
        optimal = not on_board(plan) and st.toggle("Include optimal", help=hint, **kept("with optimal", False))
        if space.setup.scheduler == "delegate":
            backend_order(space)
    job = space.analysis("Trying every scheduler", lambda _: compare_schedulers(plan, with_optimal=optimal))
    rivals = answer(job)

    def columns() -> list[Column]:
        charts = timeline_charts(plan, trace)
        table, findings = schedulers_sheet(rivals), findings_sheet(plan, advised)
        sheets = [findings, table] if on_board(plan) else [table, findings]
        return [Column([Slot(charts, 0.7 + 0.25 * len(charts[0].lanes)), Slot(sheets, 2.6)])]

    linked(space, columns, below(163))


def decisions(space: Workspace) -> None:
    plan, count = space.plan, len(space.plan.placement.schedule.steps)
    if plan.compilation:
        say(compiler_places(plan.compilation), "notice")
        return
    if not count:
        say("This schedule has no decisions to replay. Choose a list scheduler, such as heft.", "notice")
        return
    number = min(max(space.get("decision", 0), 0), count - 1)

    def go(number: int) -> None:
        space.put("decision", number)
        select(space, decided_key(plan, number))

    with row():
        st.button("Previous decision", on_click=go, args=(number - 1,), disabled=not number)
        st.button("Next decision", on_click=go, args=(number + 1,), disabled=number == count - 1)
        st.number_input(
            "Decision",
            1,
            count,
            label_visibility="collapsed",
            width=130,
            **bound("at", number + 1, lambda n: go(n - 1)),
        )

    def columns() -> list[Column]:
        slots = [
            Slot([decision_chart(plan, number)]),
            Slot([decision_sheet(plan, number)], FITTED),
            Slot([order_sheet(plan, number)], 1.1),
        ]
        return [Column(slots)]

    linked(space, columns, below(163), stepping=False)


def accuracy(space: Workspace) -> None:
    if space.trace is None:
        say("Press Run to compare each operation's measured time with its prediction.", "notice")
        return
    say(accuracy_sentence(space.plan, space.trace))
    figure(accuracy_figure(space.plan, space.trace), "accuracy", lambda key: select(space, key, "Overview"))
    say("Click a point to see that operation on the overview.", "quiet")


def backend_order(space: Workspace) -> None:
    names = space.setup.backends
    with st.popover("Order of the accelerators"):
        say("delegate gives each operation to the first of these accelerators that can run it.", "quiet")
        accelerators = [backend.name for backend in space.plan.options.backends if not backend.on_host]
        for earlier, name in zip([None, *accelerators], accelerators, strict=False):
            swapped = [{earlier: name, name: earlier}.get(other, other) for other in names]
            with row("center"):
                move = reported(space.choose_backends, swapped)
                st.button("Move up", f"move up {name}", on_click=move, disabled=earlier is None)
                say(name)


VIEWS = {"Timeline": timeline, "Decisions": decisions, "Predicted and measured": accuracy}

with page("Schedule") as space:
    plan, trace, name = space.plan, space.trace, space.plan.model.name
    with row():
        view = view_choice(list(VIEWS), "schedule view")
        backends = [backend.name for backend in plan.options.backends]
        option(space, "scheduler", [*(name for name in SCHEDULERS if name != "onert-profiling"), *backends])
        option(space, "executor", EXECUTORS)
        option(space, "policy", ("fusion", "debug"), width=135)
        with st.popover("Download"):
            download_csv("Operations as CSV", lambda: operations_frame(plan, trace), f"{name}-schedule.csv")
            download("Trace for Perfetto", lambda: json.dumps(chrome_trace(plan, trace)), f"{name}-trace.json")
            download("OP_BACKEND_MAP for onert", lambda: onert_map(plan), f"{name}-onert-map.txt")
        explain("scheduler", "executor", "policy", "unit", "Permute", "fallback", "pin")
    VIEWS[view](space)
