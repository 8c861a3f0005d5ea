"""A classifier's top classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import plotly.graph_objects as go

from engine.ir import Array, Graph, OperandIndex
from engine.views.parts.colors import backend_color
from engine.views.parts.figures import blank_figure
from engine.views.parts.runs import real_values
from engine.views.parts.text import for_plotly, shortened

TOP = 5


@dataclass(frozen=True)
class Ranking:
    classes: list[tuple[int, str, float]]  # the number, label and score of the best classes, best first
    note: str


def class_scores(graph: Graph, index: OperandIndex, value: Array) -> Array | None:
    """The scores of the first item of the batch, if the tensor is a model output with one score for each class."""
    item_shape = value.shape[1:] if value.ndim > 1 else value.shape
    is_vector = sum(extent > 1 for extent in item_shape) == 1
    if index not in graph.outputs or not is_vector or not value.size:
        return None
    operand = graph.operands[index]
    if value.dtype.kind in "iub" and not operand.quantization:  # indices or flags, not scores
        return None
    real = real_values(operand, value)
    return (real[0] if value.ndim > 1 else real).ravel()


def ranking(scores: Array, labels: Sequence[str]) -> Ranking:
    names, note = _aligned(labels, len(scores))
    best = [int(number) for number in np.argsort(-scores, kind="stable")[:TOP] if np.isfinite(scores[number])]
    return Ranking([(number, names[number] if names else "", float(scores[number])) for number in best], note)


def _aligned(labels: Sequence[str], count: int) -> tuple[Sequence[str], str]:
    """ImageNet models and lists come with and without a background class at 0, which shifts every label."""
    sizes = f"There are {len(labels):,} labels for {count:,} scores"
    if not labels:
        return (), "If this is a classifier, upload its labels to name them."
    if len(labels) == count:
        return labels, ""
    if len(labels) == count - 1:
        return ["background", *labels], f"{sizes}, so class 0 is taken to be the background."
    if len(labels) == count + 1 and labels[0].strip("_ ").lower() in ("", "background", "dummy"):
        return labels[1:], f"{sizes}, so the first label is left out."
    return (), f"{sizes}, so the labels are not used. Upload this model's own list."


def ranking_figure(ranked: Ranking, backend: str) -> go.Figure:
    names = [f"{shortened(label, 30)} ({n})" if label else f"class {n}" for n, label, _ in ranked.classes]
    scores = [score for *_, score in ranked.classes]
    figure = blank_figure("score", "", height=190, margin={"l": 10, "r": 45, "t": 4, "b": 10})
    figure.add_bar(
        orientation="h",
        x=scores,
        y=list(map(for_plotly, names)),
        text=[f"{score:.3g}" for score in scores],
        textposition="outside",
        cliponaxis=False,
        marker_color=backend_color(backend),
        hoverinfo="x+y",
    )
    return figure.update_yaxes(autorange="reversed", type="category")
