"""The open model as text that can be edited."""

from functools import partial

from msgspec import structs

from engine.common.quantities import counted
from engine.errors import OptionError
from engine.frontend.text import parse, to_text
from engine.ir import Graph
from engine.passes import simplify
from engine.workbench.carrying import carried, left_behind
from engine.workbench.drafts import Draft
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource, load_model
from engine.workbench.workspace import Workspace

MOST_OPERATIONS = 300


def graph_draft(space: Workspace) -> Draft:
    """Raises OptionError, with the reason, for a model that has no text form."""
    model = space.built.setup.model
    text = space.remembered(partial(_printed, space.source.graph)) if model.text is None else model.text
    return Draft(space.person, "graph text", text, made_from=next(iter(model.files), None))


def apply_text(space: Workspace, draft: Draft) -> None:
    """The options stay, and so do the pins, shapes and inputs that the edited graph has a place for."""
    setup, before = space.setup, space.source.graph
    model = ModelSource(space.plan.model.name) if setup.model.text is None else setup.model
    model = structs.replace(model, text=draft.text)
    if setup.model.text is None:  # the text may spell a tensor's name otherwise than the file does
        setup, before = _as_printed(setup, before, parse(draft.applied))
    edited = carried(setup, before, model, load_model(model).graph)
    notice = left_behind(space.setup, edited, "the edited graph has no place for that")
    space.edit("edit the graph", edited, then=draft.clear, notice=notice)


def _as_printed(setup: Setup, model: Graph, printed: Graph) -> tuple[Setup, Graph]:
    """The set-up with its pins numbered as the text's lines are, if those are the model's operations."""
    if [node.type for node in model.nodes()] != [node.type for node in printed.nodes()]:
        return setup, model
    keys = {str(old): str(new) for old, new in zip(model.operations, printed.operations, strict=True)}
    return setup.replace(pins={keys.get(key, key): backend for key, backend in setup.pins.items()}), printed


def _printed(model: Graph) -> str:
    if len(model.operations) > MOST_OPERATIONS:
        raise OptionError(
            f"This model has {counted(len(model.operations), 'operation')}. The editor takes up to {MOST_OPERATIONS}."
        )
    if any(operation.opset for operation in model.operations.values()):
        model = simplify(model, fold_operations=False)[-1].graph  # the text form has only the newest meanings
    return to_text(model)
