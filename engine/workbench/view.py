"""How a person looks at a set-up. It goes into links, and Undo leaves it alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct, structs

from engine.ir import Graph
from engine.views.graph.diagram import Detail
from engine.views.parts.subject import bodies_of
from engine.workbench.focus import Focus

Value = TypeVar("Value")


class View(Struct, frozen=True, omit_defaults=True):
    selection: str | None = None
    detail: Detail | None = None
    bodies: tuple[tuple[str, str | None], ...] = ()  # the title of each that was entered, and the selection in it
    values: dict[str, Any] = {}  # tabs, switches and the like: see `Workspace.put`
    model_values: dict[str, Any] = {}  # those that mean nothing for another model
    body_detail: Detail | None = None  # of the innermost body

    def replace(self, **fields: Any) -> Self:
        return structs.replace(self, **fields)

    def get(self, key: str, default: Value, kind: Any = None) -> Value:
        return read_value(self.values | self.model_values, key, default, kind)

    def with_value(self, key: str, value: Any, per_model: bool = False) -> Self:
        return self.replace(
            values=with_value(self.values, key, None if per_model else value),
            model_values=with_value(self.model_values, key, value if per_model else None),
        )

    def for_another_model(self) -> "View":
        return View(values=self.values)


@dataclass(frozen=True)
class ShownBody:
    title: str
    graph: Graph
    focus: Focus


def bodies_shown(view: View, graph: Graph) -> list[ShownBody]:
    """The view's bodies, as far as the graph has them."""
    bodies = []
    for title, selection in view.bodies:
        found = (bodies_of(graph, index).get(title) for index in graph.operations)
        body = next(filter(None, found), None)
        if body is None:
            break
        bodies.append(ShownBody(title, body, Focus(selection)))
        graph = body
    if bodies and len(bodies) == len(view.bodies):
        bodies[-1].focus.detail = replace(view.body_detail or Detail(), around=None)
    return bodies


def with_value(values: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """`value` is anything that msgspec can write: JSON values, dataclasses or Structs. None removes the key."""
    if value is None:
        return {other: kept for other, kept in values.items() if other != key}
    return {**values, key: msgspec.json.decode(msgspec.json.encode(value))}


def read_value(values: Mapping[str, Any], key: str, default: Value, kind: Any = None) -> Value:
    """A link may hold anything, so what is not a `kind` gives the default. Without a `kind`, it is the default's."""
    try:
        return msgspec.convert(values[key], kind or type(default))
    except (KeyError, msgspec.ValidationError):
        return default
