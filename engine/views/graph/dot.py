"""Graphs and plans in Graphviz's language, and as SVG."""

import graphviz

from engine.compiler.blueprint import Blueprint
from engine.ir import Graph
from engine.modules import GroupKind
from engine.views.graph.boxes import Box
from engine.views.graph.diagram import Detail, Diagram, Frames, diagram
from engine.views.graph.layout import dot_svg
from engine.views.parts import text
from engine.views.parts.colors import NEUTRAL, tint
from engine.views.parts.subject import Subject, is_huge

FONT = "Helvetica,Arial,sans-serif"
_SHAPES = {
    "operation": {"shape": "box", "style": "rounded,filled"},
    "permute": {"shape": "hexagon", "style": "filled,bold", "margin": "0,0"},
    "group": {"shape": "box3d", "style": "filled"},
    "port": {"shape": "box", "style": "rounded,filled,bold", "fillcolor": "white"},
    "tensor": {"shape": "box", "style": "rounded,filled", "fillcolor": "white", "fontsize": "9"},
    "constant": {"shape": "note", "style": "filled", "fillcolor": "white", "fontsize": "9"},
    "copy": {"shape": "box", "style": "rounded,filled,dashed", "fillcolor": "white", "fontsize": "9"},
}


def to_dot(shown: Graph | Blueprint | Subject, detail: Detail | None = None) -> str:
    """Writes the whole graph by default. Node identifiers are generated, so a model's names appear only in labels."""
    return _labelled(diagram(shown, detail or Detail(flat=True)))


def to_svg(shown: Graph | Blueprint | Subject, detail: Detail | None = None) -> str:
    """Layout has a time limit, so by default a huge graph is drawn with its modules closed."""
    subject = Subject.of(shown)
    return dot_svg(_labelled(diagram(subject, detail or Detail(flat=not is_huge(subject.graph)))))


def _labelled(drawn: Diagram) -> str:
    dot = graphviz.Digraph(
        "glassrun",
        graph_attr={"ranksep": "0.22", "nodesep": "0.2", "fontname": FONT, "fontsize": "10", "labeljust": "l"},
        node_attr={"fontname": FONT, "fontsize": "10", "height": "0.2", "margin": "0.12,0.04"},
        edge_attr={"color": NEUTRAL, "arrowsize": "0.6"},
    )
    for number, box in enumerate(drawn.boxes):
        dot.node(f"n{number}", **_node_attributes(box))
    for frames in drawn.frames:
        if len(frames) == 1:
            dot.subgraph(_cluster(drawn, frames))
    dot.edges((f"n{source}", f"n{target}") for source, target in drawn.arrows)
    return dot.source


def _cluster(drawn: Diagram, frames: Frames) -> graphviz.Digraph:
    members = drawn.frames[frames]
    color = drawn.boxes[members[0]].color if members and frames[-1].kind is GroupKind.PARTITION else NEUTRAL
    cluster = graphviz.Digraph(f"cluster_{list(drawn.frames).index(frames)}")
    cluster.attr(label=_literal(frames[-1].title), color=color, style="rounded")
    for number in members:
        cluster.node(f"n{number}")
    for inner in drawn.frames:
        if inner[:-1] == frames:
            cluster.subgraph(_cluster(drawn, inner))
    return cluster


def _node_attributes(box: Box) -> dict[str, str]:
    attributes = {"color": box.color, "fillcolor": tint(box.color, 0.22), **_SHAPES[box.kind]}
    if box.name:
        # Graphviz expands a tooltip's backslashes twice over, so none can be shown.
        attributes["tooltip"] = _literal(text.shortened(box.name, 200).replace("\\", "/"))
    return {"label": _literal(*box.lines), **attributes}


def _literal(*lines: str) -> str:
    """Escapes backslashes, entities and enclosing angle brackets, which Graphviz would interpret."""
    return graphviz.nohtml(r"\n".join(line.replace("\\", "\\\\").replace("&", "&amp;") for line in lines))
