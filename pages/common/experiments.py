"""What a student can try in each lesson."""

import streamlit as st

from engine.common.quantities import counted, duration, size
from engine.errors import GlassrunError
from engine.frontend.text import parse
from engine.ir import Graph
from engine.lessons import charts, exec_time, greedy, heft, lifespans, permutes, use_def
from engine.lessons import playground as play
from engine.plan.plan import Plan
from engine.views.parts.charts import arena_chart, time_sources, timeline_chart
from engine.views.parts.spread import plan_time
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import Column, Slot, drawing
from engine.workbench.controls import open_model
from engine.workbench.sources import Source
from engine.workbench.workspace import Workspace
from pages.common.linked import below, show
from pages.common.widgets import figure, row, say, say_all


def _edited_graph(first: str, key: str, height: int) -> tuple[str, Graph | None]:
    text = st.text_area("The graph (Ctrl+Enter applies it)", first, height=height, key=key, persist_state="session")
    try:
        return text, parse(text, "student")
    except GlassrunError as error:
        say(str(error), "error")
        return text, None


def _totals(plan: Plan) -> str:
    latency = f"{plan_time(plan)} from {time_sources(plan)} times"
    return f"{counted(len(plan.lowered.permutes), 'Permute')}, {latency}, {size(plan.arena_bytes)} of arenas."


def _use_def() -> None:
    _, graph = _edited_graph(use_def.GRAPH, "use-def graph", 150)
    if graph:
        subject = Subject(graph)
        show(subject, [Column([Slot([drawing(subject), use_def.use_def_sheet(graph)])])], "use-def", below(290))


def _permutes() -> None:
    names, first = permutes.OPERATIONS, permutes.ON_GPU
    plan = permutes.placed(st.pills("On the GPU", names, default=first, selection_mode="multi"))
    say(f"{_totals(plan)} The fastest placement takes {duration(permutes.fastest().predicted_us)}.")
    subject = Subject.of(plan)
    show(subject, [Column([Slot([drawing(subject)], 3), Slot([timeline_chart(plan)])])], "permutes", below(190))


def _exec_time() -> None:
    entries: list[exec_time.Entry] = st.session_state.setdefault("entries", list(exec_time.FIRST_ENTRIES))
    with row():
        nbytes = st.number_input("Bytes", 1, 1_000_000, 15_000, 5000, width=150)
        us = st.number_input("µs", 1, 1_000_000, 500, 100, width=150)
        st.button("Record", on_click=entries.append, args=[(nbytes, us)])
    with row():
        st.button("Record “not implemented”", on_click=entries.append, args=[(0, None)])
        st.button("Start with an empty table", on_click=entries.clear)
    say(f"Asked for {nbytes:,} bytes, the table answers: {exec_time.look_up(entries, nbytes)}.", "notice")
    if points := exec_time.curve(entries, nbytes):
        st.line_chart(points, x="bytes", y="µs", height=260)


def _heft() -> None:
    walk: heft.Walk = st.session_state.setdefault("walk", heft.Walk())

    def guess(processor: str) -> None:
        st.session_state["walk"], st.session_state["walk reply"] = st.session_state["walk"].after(processor)

    def restart() -> None:
        st.session_state.update({"walk": heft.Walk(), "walk reply": ""})

    picture, words = st.columns([6, 5])
    picture.image(charts.tasks_svg(walk), width="stretch")
    with words:
        if reply := st.session_state.get("walk reply"):
            say(reply, "notice")
        if walk.next_step:
            st.markdown(walk.situation())
            with row():
                for processor in heft.PROCESSORS:
                    st.button(processor, on_click=guess, args=[processor])
        else:
            st.success(heft.conclusion())
            st.button("Start again", on_click=restart)
    figure(charts.gantt_figure(walk), "gantt")


def _lifespans() -> None:
    with row():
        step = st.slider("`head` is last used at step", 1, lifespans.LAST_STEP, lifespans.LAST_STEP, width=260)
        is_view = st.toggle("`head` is a view, not a copy", True)
    pool = lifespans.planned_pool(step, is_view)
    figure(charts.buffers_figure("The arena", pool.buffers(), pool.allocation), "pool")


def _greedy() -> None:
    with row():
        offsets = [
            st.number_input(f"Offset of {buffer.id}", 0, 200, first, 10, width=120)
            for buffer, first in zip(greedy.BUFFERS, greedy.greedy().offsets, strict=True)
        ]
    allocation, broken = greedy.judged(offsets)
    say_all(broken, "error")
    if allocation.optimal:
        st.success("That meets the lower bound, so no plan is smaller. The `best` planner searches for such plans.")
    figure(charts.buffers_figure("Your plan", greedy.BUFFERS, allocation), "buffers")


def playground(space: Workspace) -> None:
    editing, viewing = st.columns([1, 2], gap="medium")
    with editing:
        text, graph = _edited_graph(play.GRAPH, "playground graph", 360)
        st.caption(play.HELP)
    if graph is None:
        return
    plan = play.planned(graph)
    with editing:
        if st.button("Open it in the other pages"):
            open_model(space, Source("playground", text=text), tuple(b.name for b in plan.options.backends))
            st.session_state["go to"] = "Overview"
            st.rerun()
    with viewing:
        say(_totals(plan))
        subject, arenas = Subject.of(plan), [arena_chart(plan, arena) for arena in plan.memory.arenas]
        slots = [Slot([drawing(subject)], 3), Slot([timeline_chart(plan), *arenas], 1.3)]
        show(subject, [Column(slots)], "playground", below(120))


EXPERIMENTS = {
    "use-def": _use_def,
    "permutes": _permutes,
    "exec-time": _exec_time,
    "heft": _heft,
    "lifespans": _lifespans,
    "greedy": _greedy,
}
