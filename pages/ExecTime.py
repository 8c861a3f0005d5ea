"""What each operation costs on each backend, and where those figures came from."""

from functools import partial

import streamlit as st

from engine.backends.choose import resolve_all, with_host_backends
from engine.common.progress import Progress
from engine.measure.measuring import profiling_turn
from engine.measure.peaks import measure_peak, stored_peak
from engine.plan.imports import import_summary
from engine.timing import ExecTime, imported_backends
from engine.timing.store import CURRENT, all_stores
from engine.views.panels import time_panels as panels
from engine.views.parts.frames import times_frame
from engine.views.viewer.scene import Column, Slot
from engine.workbench.controls import import_times
from engine.workbench.workspace import MEASURING, Workspace
from pages.common.frame import page
from pages.common.linked import linked, select
from pages.common.session import reporting
from pages.common.widgets import download, figure, row, say, say_all, uploader, view_choice

EMPTY = "The table is empty, so the plan uses estimates. Press Measure, or import times from a device."
NUMBERS = {name: st.column_config.NumberColumn(format="%.1f") for name in ("us", "spread_us", "gflops", "gbps")}


def this_plan(space: Workspace) -> None:
    linked(space, "unit times", lambda: [Column([Slot([panels.unit_times_sheet(space.plan)])])])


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
    chosen = st.selectbox("Operation", keys, first, format_func=lambda key: panels.series_name(*key), width=360)
    figure(panels.series_figure(space.plan, *chosen), "series")
    say("An operation uses the record with its exact signature. If there is none, it uses the dotted line.", "quiet")


def roofline(space: Workspace) -> None:
    real = {backend.name: backend for backend in space.plan.options.backends if backend.peak_workloads()}
    if not real:
        say("A roofline needs real hardware. Switch numpy or opencl on.", "notice")
        return

    def measure(progress: Progress) -> object:
        with profiling_turn(progress):
            return measure_peak(backend)

    with row():
        backend = real[st.selectbox("Backend", list(real), len(real) - 1, label_visibility="collapsed", width=140)]
        st.button(
            "Measure its peak", on_click=space.start, args=(MEASURING, "Measuring the peak", measure, lambda _: None)
        )
    achieved, peak = panels.achieved_frame(space.plan, backend), stored_peak(backend)
    missing = ["Press Measure to time the operations."] * achieved.empty
    say_all(missing + ["Press Measure its peak to draw the roof."] * (peak is None), "notice")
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
    def take(files: dict[str, bytes]) -> None:
        with reporting(space):
            device, ticks = st.session_state["device"] or None, st.session_state["ticks"]
            (data,) = files.values()
            import_times(space, ExecTime.load(data, graph=space.plan.model, backend=device, ticks_per_second=ticks))

    times = space.plan.options.times
    say("Import", "heading")
    say(
        "You can import Glassrun's JSON or CSV, onert's exec_time.json or trace, ONNX Runtime's profile, or the CSV of "
        "LiteRT's benchmark_model or TFLite Micro's profiler. A trace or profile must come from the model that is open."
    )
    with row():
        st.text_input("Name of the device (optional)", key="device", width=240)
        st.number_input("Timer ticks per second (TFLite Micro only)", 1, value=None, key="ticks", width=280)
    uploader("A table or a profile", "times", take, width=530)
    if names := list(imported_backends(times)):
        say(f"Imported: {', '.join(names)}. Switch them on under Backends, in the sidebar, to plan for them.", "good")
    say_all(space.remembered("import summary", lambda: import_summary(space.plan)), "quiet")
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
    "This plan": this_plan,
    "Table": table,
    "Time against size": series,
    "Roofline": roofline,
    "Import and export": exchange,
}

with page("ExecTime") as space:
    say_all(space.plan.options.times.notes, "notice")
    VIEWS[view_choice(list(VIEWS), "times view")](space)
