"""Graphs and plans in Graphviz's language, and as SVG."""

import graphviz

from engine.compiler.blueprint import Blueprint
from engine.ir import Graph
from engine.views.graph.diagram import Box, Detail, Diagram, diagram
from engine.views.graph.layout import dot_svg
from engine.views.parts import text
from engine.views.parts.colors import NEUTRAL, tint
from engine.views.parts.subject import Subject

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
    return _labelled(diagram(shown, detail or Detail(opened=None)))


def to_svg(shown: Graph | Blueprint | Subject, detail: Detail | None = None) -> str:
    """Layout has a time limit, so by default a huge graph is drawn as collapsed sections."""
    return dot_svg(_labelled(diagram(shown, detail)))


def _labelled(drawn: Diagram) -> str:
    dot = graphviz.Digraph(
        "glassrun",
        graph_attr={"ranksep": "0.22", "nodesep": "0.2", "fontname": FONT, "fontsize": "10", "labeljust": "l"},
        node_attr={"fontname": FONT, "fontsize": "10", "height": "0.2", "margin": "0.12,0.04"},
        edge_attr={"color": NEUTRAL, "arrowsize": "0.6"},
    )
    for number, box in enumerate(drawn.boxes):
        dot.node(f"n{number}", **_node_attributes(box))
    for group, members in drawn.frames:
        with dot.subgraph(name=f"cluster_{group.key}") as cluster:
            cluster.attr(label=_literal(group.title), color=group.color, style="rounded")
            for number in members:
                cluster.node(f"n{number}")
    dot.edges((f"n{source}", f"n{target}") for source, target in drawn.arrows)
    return dot.source


def _node_attributes(box: Box) -> dict[str, str]:
    attributes = {"color": box.color, "fillcolor": tint(box.color, 0.22), **_SHAPES[box.kind]}
    if box.name:
        # Graphviz expands a tooltip's backslashes twice over, so none can be shown.
        attributes["tooltip"] = _literal(text.shortened(box.name, 200).replace("\\", "/"))
    return {"label": _literal(*box.lines), **attributes}


def _literal(*lines: str) -> str:
    """Escapes backslashes, entities and enclosing angle brackets, which Graphviz would interpret."""
    return graphviz.nohtml(r"\n".join(line.replace("\\", "\\\\").replace("&", "&amp;") for line in lines))
