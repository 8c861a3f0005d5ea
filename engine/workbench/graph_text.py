"""The open model as text that can be edited."""

from msgspec import structs

from engine.common.quantities import counted
from engine.errors import OptionError
from engine.frontend.text import to_text
from engine.passes import simplify
from engine.workbench.drafts import Draft
from engine.workbench.sources import ModelSource
from engine.workbench.workspace import Workspace

MOST_OPERATIONS = 300


def graph_draft(space: Workspace) -> Draft:
    """Raises OptionError, with the reason, for a model that has no text form."""
    text = space.built.setup.model.text
    return Draft(space, "graph text", space.remembered("as text", lambda: _printed(space)) if text is None else text)


def apply_text(space: Workspace, draft: Draft) -> None:
    """The options stay. Pins by index, shapes and inputs do not, because they were for the other graph."""
    setup = space.setup
    model = ModelSource(space.plan.model.name, text=draft.text) if setup.model.text is None else setup.model
    pins = {key: backend for key, backend in setup.pins.items() if not key.startswith("@")}
    edited = setup.replace(model=structs.replace(model, text=draft.text), pins=pins, shapes={}, inputs=())
    space.edit("edit the graph", edited, then=draft.discard)


def _printed(space: Workspace) -> str:
    model = space.source.graph
    if len(model.operations) > MOST_OPERATIONS:
        raise OptionError(
            f"This model has {counted(len(model.operations), 'operation')}. The editor takes up to {MOST_OPERATIONS}."
        )
    if any(operation.opset for operation in model.operations.values()):
        model = simplify(model, fold_operations=False)[-1].graph  # the text form has only the newest meanings
    return to_text(model)
