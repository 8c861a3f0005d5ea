"""What a student can try in each lesson."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import streamlit as st

from engine.common.quantities import counted, duration, size
from engine.errors import GlassrunError
from engine.frontend.text import parse
from engine.ir import Graph
from engine.lessons import cache, charts, exec_time, greedy, heft, lifespans, permutes, tiles, use_def
from engine.lessons import playground as play
from engine.lessons.lesson import Attempt
from engine.plan.plan import Plan
from engine.views.graph.diagram import Detail
from engine.views.panels.fit_panels import head_figure
from engine.views.parts.charts import time_sources, timeline_chart
from engine.views.parts.memory_charts import plan_arena_chart
from engine.views.parts.spread import plan_time
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import Column, Slot, drawing
from engine.workbench.controls import open_model
from engine.workbench.sources import ModelSource
from engine.workbench.workspace import Workspace
from pages.common.editor import editor
from pages.common.linked import below, show
from pages.common.widgets import bound, figure, row, say, say_all

NAMED = Detail(flat=True, names=True)
State = TypeVar("State", bound=Attempt)


@dataclass(frozen=True)
class Desk(Generic[State]):
    """A student's attempt at one lesson, which is their own. Callbacks read it afresh, so quick clicks add up."""

    space: Workspace
    name: str
    type: type[State]

    @property
    def now(self) -> State:
        return self.space.person.get(f"lesson {self.name}", self.type())

    def keep(self, attempt: State) -> None:
        self.space.person.put(f"lesson {self.name}", None if attempt == self.type() else attempt)

    @property
    def earlier(self) -> State | None:
        """The work that Start again cleared, or that another tab had typed."""
        return self.space.person.get(f"earlier lesson {self.name}", None, self.type)

    def swap(self, attempt: State) -> None:
        """Keeps the attempt, and sets the present one aside."""
        self.space.person.put(f"earlier lesson {self.name}", None if self.now == self.type() else self.now)
        self.keep(attempt)

    def change(self, **changes: Any) -> None:
        self.keep(self.now.changed(**changes))

    def bound(self, field: str, convert: Callable[[Any], Any] = lambda value: value) -> dict[str, Any]:
        """The arguments that tie a widget to one field of the attempt."""
        shown = getattr(self.now, field)
        shown = list(shown) if isinstance(shown, tuple) else shown
        return bound(f"{self.name} {field}", shown, lambda value: self.change(**{field: convert(value)}))


def _edited_graph(desk: Desk[Any], height: int) -> Graph | None:
    text, graph, mistake = desk.now.text, None, None
    try:
        graph = parse(text, "student")
    except GlassrunError as error:
        mistake = str(error)

    def write(typed: str) -> None:
        is_unseen = desk.now.text not in (text, typed)  # another tab has typed since this one was drawn
        (desk.swap if is_unseen else desk.keep)(desk.now.changed(text=typed))

    editor("The graph", f"{desk.name} graph", text, write, mistake, height)
    return graph


def _conclude(attempt: Attempt) -> None:
    if conclusion := attempt.conclusion():
        st.success(conclusion)


def _totals(plan: Plan) -> str:
    permutes, arenas = counted(len(plan.lowered.permutes), "Permute"), size(plan.arena_bytes)
    return f"{permutes}, {plan_time(plan)} in all (from {time_sources(plan)} times), and {arenas} of memory."


def _use_def(desk: Desk[use_def.UseDef]) -> None:
    graph = _edited_graph(desk, 180)
    _conclude(desk.now)
    if graph:
        subject = Subject(graph)
        columns = [Column([Slot([drawing(subject, NAMED)])])]
        show(subject, columns, "use-def", below(270), idle=use_def.use_def_sheet(graph))


def _permutes(desk: Desk[permutes.Permutes]) -> None:
    st.pills("On the GPU", permutes.OPERATIONS, selection_mode="multi", **desk.bound("on_gpu", tuple))
    plan = permutes.placed(desk.now.on_gpu)
    say(f"{_totals(plan)} The fastest placement takes {duration(permutes.fastest_us())}.")
    _conclude(desk.now)
    subject = Subject.of(plan)
    slots = [Slot([drawing(subject, Detail(flat=True, names=True, tensors=False))], 3.5), Slot([timeline_chart(plan)])]
    show(subject, [Column(slots)], "permutes", below(190))


def _exec_time(desk: Desk[exec_time.Records]) -> None:
    def record(entry: exec_time.Entry | None = None) -> None:
        typed = st.session_state["record bytes"], st.session_state["record us"]
        desk.change(entries=(*desk.now.entries, entry or typed)[-exec_time.MOST_ENTRIES :])

    records = desk.now
    with st.form("record", border=False), row():  # a form sends its fields with the click, never after it
        st.number_input("Bytes", 1, exec_time.LARGEST, 15_000, 5000, width=140, key="record bytes")
        st.number_input("µs", 1, 1_000_000, 500, 100, width=140, key="record us")
        st.form_submit_button("Record", on_click=record)
    with row():
        st.button("Record “not implemented”", on_click=record, args=[exec_time.NO_KERNEL])
        st.button("Start with an empty table", on_click=partial(desk.change, entries=()))
    say("Recorded so far: " + ("; ".join(records.log()) or "nothing") + ".")
    st.slider("Look up a size, in bytes", 0, exec_time.LARGEST, step=500, width=420, **desk.bound("asked"))
    say(records.answer(), "notice")
    _conclude(records)
    if drawn := charts.records_figure(records):
        figure(drawn, "records")


def _heft(desk: Desk[heft.Walk]) -> None:
    walk = desk.now
    words, picture = st.columns([5, 6])
    with words:
        with row(align="center"):  # the buttons come first, so that they never move away from under the pointer
            say("Put it on")
            for processor in heft.PROCESSORS:
                guess = partial(lambda processor: desk.keep(desk.now.after(processor)), processor)
                st.button(processor, on_click=guess, disabled=not walk.next_step, key=f"guess {processor}")
        if walk.next_step:
            st.markdown(walk.situation())
        _conclude(walk)
        say_all([walk.reply()], "error" if walk.wrong_guess else "good")
    picture.image(charts.tasks_svg(walk), width="stretch")
    figure(charts.gantt_figure(walk), "gantt")


def _lifespans(desk: Desk[lifespans.Prefix]) -> None:
    with row():
        steps = range(lifespans.FIRST_STEP, lifespans.LAST_STEP + 1)
        st.segmented_control("`prefix` is last used at step", steps, required=True, **desk.bound("last_use"))
        st.toggle("`prefix` is a view, not a copy", **desk.bound("is_view"))
    figure(charts.pool_figure(desk.now), "pool")
    _conclude(desk.now)


def _greedy(desk: Desk[greedy.Offsets]) -> None:
    def move(name: str, offset: int) -> None:
        desk.change(moved=desk.now.moved | {name: offset})

    offsets = desk.now.offsets
    with row():
        for buffer, offset in zip(greedy.BUFFERS, offsets, strict=True):
            tied = bound(f"offset {buffer.id}", offset, partial(move, buffer.id))
            st.number_input(f"Offset of {buffer.id}", 0, greedy.HIGHEST, step=10, width=108, **tied)
    figure(charts.offsets_figure(offsets), "buffers")
    say_all(greedy.clashes(offsets), "error")
    _conclude(desk.now)


def _tiles(desk: Desk[tiles.Strips]) -> None:
    st.segmented_control("Strips", sorted({*tiles.STRIPS, desk.now.count}), required=True, **desk.bound("count"))
    now, whole = tiles.in_strips(desk.now.count), tiles.in_strips(1)
    say(desk.now.figures())
    _conclude(desk.now)
    figure(head_figure("Each strip in its own colour", now.model, now.head, whole.head), "tiles")


def _cache(desk: Desk[cache.TextLength]) -> None:
    st.slider("Tokens in the text", cache.STEP, cache.CONTEXT, step=cache.STEP, width=420, **desk.bound("tokens"))
    say(desk.now.figures())
    _conclude(desk.now)
    for column, drawn, key in zip(st.columns(2), charts.cache_figures(desk.now), ("arithmetic", "cache"), strict=True):
        with column:
            figure(drawn, key)


def playground(desk: Desk[play.Playground]) -> None:
    space = desk.space
    editing, viewing = st.columns([1, 2], gap="medium")
    with editing:
        graph = _edited_graph(desk, 360)
        st.markdown(play.HELP)
    if graph is None:
        return
    plan = play.planned(graph)
    with editing:
        if st.button("Open it in the other pages"):
            open_model(space, ModelSource("playground", text=desk.now.text), play.BACKENDS)
            st.session_state["go to"] = "Overview"
            st.rerun()
    with viewing:
        say(_totals(plan))
        subject, arenas = Subject.of(plan), [plan_arena_chart(plan, arena) for arena in plan.memory.arenas]
        slots = [Slot([drawing(subject, NAMED)], 3), Slot([timeline_chart(plan), *arenas], 1.3)]
        show(subject, [Column(slots)], "playground", below(120))


EXPERIMENTS: dict[str, Callable[[Desk[Any]], None]] = {
    "use-def": _use_def,
    "permutes": _permutes,
    "exec-time": _exec_time,
    "heft": _heft,
    "lifespans": _lifespans,
    "greedy": _greedy,
    "tiles": _tiles,
    "cache": _cache,
}
