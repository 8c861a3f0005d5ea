"""What each operation costs on each backend, and where those figures came from."""

from functools import partial

import streamlit as st

from engine.backends.choose import resolve_all, with_host_backends
from engine.common.notes import merged
from engine.common.progress import Progress
from engine.measure.measuring import profiling_turn
from engine.measure.peaks import measure_peak, stored_peak
from engine.plan.imports import import_summary, times_any_operation
from engine.timing import ExecTime, imported_backends
from engine.timing.store import CURRENT, all_stores
from engine.views.panels import time_chart
from engine.views.panels import time_panels as panels
from engine.views.parts.breakdown import By, choices
from engine.views.parts.frames import times_frame
from engine.views.parts.spread import time_notes
from engine.views.viewer.scene import Column, Slot
from engine.workbench.controls import import_times, measure, remove_times
from engine.workbench.workspace import MEASURING, Workspace
from pages.common.frame import page
from pages.common.linked import linked, select
from pages.common.session import reported
from pages.common.widgets import download, explain, figure, kept, pressed, row, say, say_all, uploader, view_choice

EMPTY = "The table is empty, so the plan uses estimates. Press Measure, or import times from a device."
KEY = f"{time_chart.CHOSEN} marks the backend that the plan uses. Only solid bars were timed on a device."
ORDERS = ("Slowest in the plan first", "In running order")
NUMBERS = {name: st.column_config.NumberColumn(format="%.1f") for name in ("us", "spread_us", "gflops", "gbps")}


def chart(space: Workspace) -> None:
    plan, note = space.plan, time_chart.estimates_note(space.plan)
    drawing, inspecting = st.columns([2.1, 1])
    with drawing:
        if note:
            with row(align="center"):
                say(note, "notice")
                st.button(
                    "Measure them", on_click=measure, args=[space], disabled=MEASURING in space.jobs, type="primary"
                )
        with row(align="center"):
            offered = list(map(str, choices(plan)))
            by = By(view_choice(offered, "times by") if offered[1:] else offered[0])
            units = time_chart.unit_lines(plan, by, by is By.MODULE or view_choice(ORDERS, "times order") == ORDERS[0])
            first = _first_shown(len(units))
            logarithmic = st.toggle("Logarithmic", **kept("logarithmic times", False))
            explain("ExecTime", "unit", "spread", "estimate", "interpolation", "described backend")
        say(KEY if units else "This model has no operation to time.", "quiet")
        if shown := units[first : first + time_chart.PAGE]:
            figure(time_chart.unit_times_figure(plan, shown, logarithmic), "unit times", partial(select, space))
    with inspecting, st.container(key="beside"):
        linked(space, list, stepping=False)


def _first_shown(count: int) -> int:
    if count <= time_chart.PAGE:
        return 0
    pages = {
        first: f"{first + 1:,}–{min(first + time_chart.PAGE, count):,}" for first in range(0, count, time_chart.PAGE)
    }
    return st.selectbox(
        "Operations",
        pages,
        format_func=lambda n: f"{pages[n]} of {count:,}",
        label_visibility="collapsed",
        width=170,
        **kept("first time", 0, among=pages),
    )


def this_plan(space: Workspace) -> None:
    plan = space.plan
    linked(space, lambda: [Column([Slot([panels.unit_times_sheet(plan)])])])


def table(space: Workspace) -> None:
    times = space.plan.options.times
    if not len(times):
        say(EMPTY, "notice")
        return
    say(
        '"not implemented" applies to every size, until you import a corrected table. '
        '"never measured" means that the table has no data.',
        "quiet",
    )
    st.dataframe(panels.series_frame(times), hide_index=True, height=270)
    say(f"All {len(times):,} records", "heading")
    st.dataframe(times_frame(times), hide_index=True, height=250, column_config=NUMBERS, placeholder="")


def series(space: Workspace) -> None:
    keys = panels.series_keys(space.plan.options.times)
    if not keys:
        say(EMPTY, "notice")
        return
    first = next((position for position, (name, _) in enumerate(keys) if name.startswith("Conv")), 0)
    names = {panels.series_name(*key): key for key in keys}
    with row():
        chosen = st.selectbox("Operation", names, width=300, **kept("series", list(names)[first], among=names))
        explain("ExecTime", "interpolation", "spread", "quantisation")
    figure(panels.series_figure(space.plan, *names[chosen]), "series")
    say("An operation uses the record with its exact signature. If there is none, it uses the dotted line.", "quiet")


def roofline(space: Workspace) -> None:
    real = {backend.name: backend for backend in space.plan.options.backends if backend.peak_workloads()}
    if not real:
        say("A roofline needs real hardware. Switch numpy or opencl on.", "notice")
        return

    def work(progress: Progress) -> object:
        with profiling_turn(progress):
            return measure_peak(backend)

    choice = kept("roofline backend", list(real)[-1], among=real)
    with row():
        backend = real[st.selectbox("Backend", real, label_visibility="collapsed", width=140, **choice)]
        st.button(
            "Measure its peak", on_click=space.start, args=(MEASURING, "Measuring the peak", work, lambda _: None)
        )
        explain("roofline", "backend")
    achieved, peak = panels.achieved_frame(space.plan, backend), stored_peak(backend)
    missing = []
    if achieved.empty:
        missing.append("Press Measure to time the operations.")
    if peak is None:
        missing.append("Press Measure its peak to draw the roof.")
    say_all(missing, "notice")
    if achieved.empty and peak is None:
        return
    left, right = st.columns([3, 2])
    with left:
        figure(panels.roofline_figure(space.plan, backend, peak), "roofline", partial(select, space, then="Overview"))
    right.dataframe(achieved.sort_values("us", ascending=False), hide_index=True, column_config=NUMBERS)
    say(
        "Under the slope, memory limits an operation; under the flat part, arithmetic does. A point can be above the "
        "roof: Winograd convolution needs fewer multiplications than are counted, and integers can outrun float32.",
        "quiet",
    )


def exchange(space: Workspace) -> None:
    def read(data: bytes) -> None:
        device, ticks = st.session_state["device"] or None, st.session_state["ticks"]
        import_times(space, ExecTime.load(data, graph=space.plan.model, backend=device, ticks_per_second=ticks))

    times = space.plan.options.times
    say("Import", "heading")
    say(
        "You can import Glassrun's JSON or CSV, onert's exec_time.json or trace, ONNX Runtime's profile, or a log of "
        "LiteRT's benchmark_model or TFLite Micro's profiler. A profile or log must come from the model that is open."
    )
    with row():
        hint = "If a described chip has this name, it takes these times."
        st.text_input("Name of the device (optional)", key="device", help=hint, width=240)
        st.number_input("Timer ticks per second (TFLite Micro only)", 1, value=None, key="ticks", width=280)
    uploader("A table, a profile or a log", "times", lambda files: read(*files.values()), width=530)
    hint = "Copy it from the serial monitor or logcat as it is. Other lines do no harm."
    pasted = st.text_area("Or paste its text", key="pasted log", placeholder=hint, height=100, width=530)
    pressed(st.button("Import the text"), lambda: read(pasted.encode()))
    for name in imported_backends(times):
        with row("center"):
            if times_any_operation(space.plan, name):
                say(f"Imported: {name}. To plan for it, choose its device in the sidebar.", "good")
            else:
                say(f"The times of {name} match no operation of this model.", "error")
            st.button("Remove", f"remove times {name}", on_click=reported(remove_times, space, name), type="tertiary")
    say_all(space.remembered(partial(import_summary, space.plan)), "quiet")
    say("Export", "heading")
    with row():
        for label, format, name in (
            ("CSV", "csv", "times.csv"),
            ("JSON", "json", "times.json"),
            ("onert's exec_time.json", "onert", "exec_time.json"),
        ):
            download(label, partial(times.to_text, format), name, disabled=not len(times))
    if unused := [store for store in all_stores(with_host_backends(resolve_all(None))) if store.status != CURRENT]:
        say("Stored times that plans do not use", "heading")
    for store in unused:
        with row(align="center"):
            download(store.path.name, store.times.to_text, store.path.name, width=240)
            say(f"{len(store.times):,} records, {store.status}: {store.identity}", "quiet")


VIEWS = {
    "Chart": chart,
    "This plan": this_plan,
    "Table": table,
    "Time against size": series,
    "Roofline": roofline,
    "Import and export": exchange,
}

with page("ExecTime") as space:
    say_all(merged(time_notes(space.plan)), "notice")
    VIEWS[view_choice(list(VIEWS), "times view")](space)
