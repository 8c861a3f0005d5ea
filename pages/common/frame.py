"""The sidebar, headline and progress bar around every page. There is no central script: any page can open first."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from time import monotonic
from typing import Any

import streamlit as st

from engine.common.glossary import define
from engine.common.quantities import counted
from engine.views.panels.headline import Metric, headline
from engine.views.parts.text import for_markdown, shortened
from engine.workbench.controls import measure
from engine.workbench.first_times import first_measuring, use_first_times
from engine.workbench.jobs import Job, message_for
from engine.workbench.workspace import MEASURING, Workspace
from pages.common.changed import changed_model
from pages.common.notices import notices
from pages.common.session import copy_link, keep_address, tab_query, workspace
from pages.common.sidebar import choices, navigation, script
from pages.common.streamlit_internals import StreamlitError, finish_callbacks_first
from pages.common.widgets import say

STYLE = Path(__file__).with_name("app.css").read_text(encoding="utf-8")
ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><rect width="9" height="9" x="1" y="1" rx="2" '
    'fill="#2F86C5"/><rect width="9" height="9" x="6" y="6" rx="2" fill="#E69F00" opacity=".75"/></svg>'
)
PLAN_WAIT = 2.5  # seconds; most plans come sooner, and then the page is drawn only once
POLL = 0.3
TERMS = {
    "Predicted": ("plan", "ExecTime"),
    "Permutes": ("Permute", "partition"),
    "Arenas": ("arena",),
    "Last run": ("trace",),
}


@contextmanager
def page(title: str, about_model: bool = True) -> Iterator[Workspace]:
    """Draws the sidebar and the headline, shows progress, and turns any error into a message."""
    try:
        finish_callbacks_first()
    except StreamlitError as error:
        st.error(str(error))
        st.stop()
    st.session_state["page"] = title
    st.set_page_config(f"{title} · Glassrun", ICON, layout="wide", initial_sidebar_state=212)
    st.html(f"<style>{STYLE}</style>")
    links, sidebar, sharing = st.sidebar.container(), st.sidebar.container(), st.sidebar.container()
    is_first = "workspace" not in st.session_state
    if is_first:
        with links:
            navigation(st.query_params.to_dict())  # now, so that the browser has something to do while a model opens
    space = workspace()
    st.session_state.pop("redraw", None)
    space.settle(PLAN_WAIT)
    if about_model:
        _measure_at_first(space)
    destination = st.session_state.pop("go to", title)
    if destination != title:
        st.switch_page(script(destination), query_params=tab_query())
    if not is_first:
        with links:
            navigation(tab_query())
    if about_model:
        with sidebar:
            choices(space)
        _headline(space)
    errors, status = st.container(key="errors"), st.container(key="status")
    with errors:
        notices(space, about_model)
    has_content = not (about_model and space.built.problem)
    try:
        if has_content:
            yield space
    except Exception as error:
        say(message_for(error), "error")
    keep_address(space)
    with sharing:
        copy_link(space)
    with status:
        _watch(space)
    if not has_content:
        st.stop()


def _measure_at_first(space: Workspace) -> None:
    job = first_measuring(space)
    if job and job.finished():
        use_first_times(space, job)
        space.settle(PLAN_WAIT)
    elif job:
        answer(job)  # the page is drawn again when it ends


def _headline(space: Workspace) -> None:
    plan, past, future, problem = space.plan, space.latest.past, space.latest.future, space.built.problem
    source = space.built.setup.model
    name = source.title if source.example or problem else plan.model.name
    about = "not open" if problem else f"{plan.model.format}, {counted(len(plan.model.operations), 'operation')}"
    if space.history.past and not problem and space.history.past[-1].setup.model == source:
        about = f"after: {space.history.past[-1].what}"
    lines = f"<small>Model</small><b>{escape(name)}</b><small>{escape(about)}</small>"
    model = f'<div class="model" title="{escape(name)}">{lines}</div>'
    metrics = "" if problem else "".join(map(_metric, headline(plan, space.plan_before, space.run)))
    busy = MEASURING in space.jobs or bool(problem)
    with st.container(key="headline", horizontal=True, vertical_alignment="center", gap="xsmall"):
        st.html(f'<div class="headline">{model}{metrics}</div>')
        if not problem:
            changed_model(space)
        for label, step, changes in (("Undo", space.undo, past), ("Redo", space.redo, future)):
            hint = for_markdown(f"{label}: {changes[-1].what}") if changes else f"There is nothing to {label.lower()}."
            st.button(label, key=label, on_click=step, disabled=not changes, help=hint)
        hint = "Time every operation on this machine's real backends, store the times, and plan again with them."
        st.button("Measure", on_click=measure, args=(space,), disabled=busy, help=hint)
        hint = "Run the plan that is shown, time it, and capture its tensors."
        st.button("Run", on_click=space.execute, disabled=busy, type="primary", help=hint)


def figures(metrics: Iterable[Metric]) -> None:
    """A page's own figures, drawn like the headline's."""
    st.html(f'<div class="headline">{"".join(map(_metric, metrics))}</div>')


def _metric(metric: Metric) -> str:
    tone = "better" if metric.better else ""
    change = f'<em class="{tone}">{metric.change}</em>' if metric.change else ""
    hint = define(*TERMS.get(metric.name, ())).replace("**", "")
    parts = f"<small>{metric.name}</small><span><b>{metric.value}</b>{change}</span><small>{metric.note}</small>"
    return f'<div data-figure="{metric.name}" title="{escape(hint)}">{parts}</div>'


def _watch(space: Workspace) -> None:
    """Start the page's analyses now that the rest is on screen, and draw the page again as each job ends."""
    jobs = [job for job, _ in space.jobs.values()]
    if not jobs:
        jobs = [
            job for job in space.analyses.values() if not job.finished() or job in st.session_state.get("awaited", ())
        ]
        for job in jobs:
            job.start()
    st.session_state["awaited"] = []
    if jobs:
        _progress(jobs, monotonic())


@st.fragment(run_every=POLL)
def _progress(jobs: list[Job[Any]], drawn_at: float) -> None:
    is_poll = monotonic() - drawn_at > POLL / 2  # an immediate rerun would delay the page's first display
    if is_poll and any(job.finished() for job in jobs):
        st.rerun()
    with st.container(key="progress"):
        say(shortened(jobs[0].title, 60))
        st.progress(jobs[0].fraction)
        say(shortened(jobs[0].doing, 70) or "…", "quiet")
        if st.button("Cancel", width="stretch"):
            jobs[0].cancel()
            st.rerun()


def answer(job: Job[Any]) -> Any:
    """An analysis's result, or a message if it failed or has not finished."""
    if job.finished():
        return job.error or job.result
    st.session_state.setdefault("awaited", []).append(job)  # it may end before this page does
    return f"{job.title}…"
