"""The inputs of a run, and the tensors that it computed."""

import io
from functools import partial

import numpy as np
import streamlit as st

from engine.common.notes import merged
from engine.inputs import SCALINGS
from engine.ir import Array, OperandIndex
from engine.views.panels import classes
from engine.views.panels import tensor_panels as panels
from engine.views.parts.runs import Run
from engine.views.parts.subject import operand_in, touching
from engine.views.parts.text import shortened
from engine.workbench.controls import use_inputs, use_scaling
from engine.workbench.labels import labels_in_use, use_labels
from engine.workbench.workspace import Workspace
from pages.common.frame import page
from pages.common.linked import select
from pages.common.widgets import bound, download, download_csv, explain, figure, kept, row, say, say_all, uploader

DEFAULT_SCALING = "guessed: 0..1 for floats, and as they are for 8 bits"
SHOWN_RUN = "shown run"  # the view keeps what was run, so that a reload runs it again


def choose_inputs(space: Workspace) -> None:
    model = space.plan.model
    say_all((f"{model.operands[index].name}: {model.operands[index].type_text}" for index in model.inputs), "quiet")
    descriptions = {name: scaling.description for name, scaling in SCALINGS.items()}
    scaling = space.setup.scaling if space.setup.scaling in SCALINGS else DEFAULT_SCALING
    st.selectbox(
        "A picture's pixels are",
        [DEFAULT_SCALING, *SCALINGS],
        format_func=lambda name: descriptions.get(name, name),
        **bound("scaling", scaling, lambda name: use_scaling(space, name if name in SCALINGS else None)),
    )
    uploader(
        "Run on .npy, .npz or .pb files, or a picture", "inputs", partial(use_inputs, space), several=True, width=360
    )
    st.button("Run on seeded random data", on_click=use_inputs, args=(space, {}))


def choose_tensor(space: Workspace, run: Run) -> OperandIndex:
    """The selected tensor, or the selected operation's output, or else the model's output."""
    graph, selection = run.plan.graph, space.focus.selection
    made = (index for operation in touching(graph, selection)[:1] for index in graph.operations[operation].writes)
    wishes = [operand_in(selection), *made, *graph.outputs, *run.statistics]
    chosen = next(index for index in wishes if index is not None and index in run.statistics)
    st.selectbox(
        "Tensor",
        list(run.statistics),
        format_func=lambda index: (
            f"{index} {shortened(graph.operands[index].name, 40)} {graph.operands[index].type_text}"
        ),
        label_visibility="collapsed",
        **bound("tensor", chosen, lambda index: select(space, f"%{int(index)}"), id(run)),
    )
    return chosen


def as_npy(value: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return file.getvalue()


def top_classes(space: Workspace, run: Run, index: OperandIndex) -> None:
    scores = classes.class_scores(run.plan.graph, index, run.values[index])
    if scores is None:
        return
    labels, origin = labels_in_use(space)
    ranked = classes.ranking(scores, labels)
    with row(align="center"):
        say("Top classes" if labels else "Highest values", "heading")
        with st.popover("Labels"):
            uploader("One label on each line, or JSON", "labels", partial(use_labels, space), width=300)
    say(f"{origin} {ranked.note}", "quiet")
    figure(classes.ranking_figure(ranked, run.plan.lowered.homes[index].name), "classes")


def pictures(run: Run, index: OperandIndex) -> None:
    operand, value = run.plan.graph.operands[index], run.values[index]
    maps = panels.channels(operand, value)
    left, right = st.columns([2, 3])
    with left:
        figure(panels.histogram_figure(operand, value, run.plan.lowered.homes[index].name), "histogram")
    with right, row():
        first = 0
        if len(maps) > panels.MAPS:
            choice = kept("first channel", 0, among=range(len(maps)))
            first = st.number_input(
                f"From channel, of {len(maps):,}", 0, len(maps) - 1, step=panels.MAPS, width=140, **choice
            )
        if len(maps):
            figure(panels.heat_map_figure(maps, first), "heat map")


def all_tensors(space: Workspace, run: Run) -> None:
    def pick() -> None:
        for position in st.session_state["statistics"].selection.rows:
            select(space, str(list(run.statistics)[position]))

    frame = space.remembered(lambda: panels.statistics_frame(run))
    st.dataframe(frame, hide_index=True, height=215, key="statistics", on_select=pick, selection_mode="single-row")


def tensors(space: Workspace, run: Run) -> None:
    with row():
        index = choose_tensor(space, run)
        with st.popover("Inputs"):
            choose_inputs(space)
        with st.popover("Download"):
            download_csv(
                "Statistics as CSV", lambda: panels.statistics_frame(run), f"{run.plan.model.name}-tensors.csv"
            )
            download(
                "This tensor as .npy",
                lambda: as_npy(run.values[index]),
                f"tensor-{int(index)}.npy",
                disabled=index not in run.values,
            )
        explain("tensor", "operand", "def", "layout", "quantisation")
    say(panels.statistics_sentence(run.plan.graph.operands[index], run.statistics[index]))
    say_all(merged(run.notes), "quiet")
    if index in run.values:
        top_classes(space, run, index)
        pictures(run, index)
    else:
        select(space, str(index))
        say("This tensor was not kept, because the capture limit was reached. Press Run again to capture it.", "notice")
    all_tensors(space, run)


with page("Tensors") as space:
    if space.run is None and not space.jobs and space.get(SHOWN_RUN, "") == space.history.setup.result_key:
        space.put(SHOWN_RUN, None)  # a run that fails or is cancelled does not start again
        space.execute()
    if space.run is None or not space.run.statistics:
        say("Press Run, or give inputs here. Every tensor is captured before its bytes are reused.", "notice")
        with st.container(width=420):
            choose_inputs(space)
    else:
        space.put(SHOWN_RUN, space.history.setup.result_key, per_model=True)
        tensors(space, space.run)
