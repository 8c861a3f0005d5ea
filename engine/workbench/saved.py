"""The saved set-up. It is a saved plan with one more key, so `engine.open_plan` reads it too."""

import json
from typing import Any

from engine.backends import resolve
from engine.backends.described import SHIPPED
from engine.common.schema import errors_at, parse_json
from engine.common.text import decode_text
from engine.compiler.blueprint import Blueprint
from engine.errors import OptionError
from engine.examples import EXAMPLES
from engine.inputs.checking import model_inputs
from engine.plan.saving import FORMAT, open_plan, plan_text, with_decisions
from engine.timing import ExecTime, Source
from engine.workbench import links
from engine.workbench.background import OPENING
from engine.workbench.building import with_options
from engine.workbench.chips import chip_of
from engine.workbench.setup import Setup
from engine.workbench.sharing import EVERY_PAGE, shared
from engine.workbench.sources import ModelSource, load_model
from engine.workbench.tables import imported_table, measured_table
from engine.workbench.view import View
from engine.workbench.workspace import Workspace

KEY = "workbench"


def saved_text(space: Workspace) -> str:
    setup, view = shared(space.history.setup, space.written_view(), EVERY_PAGE)
    written = links.to_dict(setup, view, (space.history.setup.imported, space.history.setup.measured))
    return json.dumps(json.loads(plan_text(space.plan)) | {KEY: written}, indent=1) + "\n"


def is_saved(data: bytes) -> bool:
    """Whether it is meant as one: no model starts as JSON does."""
    start = data[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return (
        start.startswith(b"{") and data[4:8] not in (b"TFL3", b"CIR0") and FORMAT.encode() in data.replace(b"\0", b"")
    )


def open_saved(space: Workspace, name: str, data: bytes, model: ModelSource | None = None) -> None:
    """`model` was uploaded with it."""
    with errors_at(f"{name} cannot be opened. "):
        saved = parse_json(decode_text(data))
        written = links.from_dict(saved[KEY]) if KEY in saved else links.Written(links.VERSION)
    setup = written.opened_by(space.person, EVERY_PAGE)
    if setup is None:
        _open_plain_plan(space, name, data, model or _model_for(space, saved))
        return
    # Another server gives the same file another id.
    setup = setup.replace(model=setup.model.found_in(model or space.setup.model) or setup.model)
    _go(space, name, setup, saved, written.view)


def _open_plain_plan(space: Workspace, name: str, data: bytes, model: ModelSource) -> None:
    """A file from `plan.save` or from an earlier release, which does not say where its model is."""
    present, built = space.setup, space.built

    def work(_: object) -> Setup:
        loaded = built.model if built.setup.model == model and not built.problem else load_model(model, space.paths)
        return _setup_of(open_plan(data, loaded.graph), model, present, space)

    def finish(setup: Setup) -> None:
        _go(space, name, setup, parse_json(decode_text(data)), space.view.for_another_model())

    space.start(OPENING, f"Opening {name}", work, finish)


def _go(space: Workspace, name: str, setup: Setup, saved: dict[str, Any], view: View) -> None:
    space.go(
        space.latest.after(f"open {name}", setup),
        f"Opening {name}",
        lambda: space.restore_view(view),
        decide=lambda model, options, _: with_decisions(saved, model, options),
    )


def _model_for(space: Workspace, saved: dict[str, Any]) -> ModelSource:
    about = saved.get("model") if isinstance(saved.get("model"), dict) else {}
    if about and about.get("sha256") != space.plan.model.digest and str(about.get("name")) in EXAMPLES:
        return ModelSource(example=about["name"])
    if space.built.problem:
        raise OptionError("A saved plan needs its model. Upload the two together.")
    return space.setup.model


def _setup_of(plan: Blueprint, model: ModelSource, present: Setup, space: Workspace) -> Setup:
    options, inputs = plan.options, model_inputs(plan.model)
    own = (b for b in options.backends if b.name not in SHIPPED or b != resolve(b.name))
    others = {name: chip for name, chip in present.chips.items() if name not in plan.candidates.backends}
    setup = Setup(
        model,
        shapes={operand.name: tuple(map(int, operand.shape)) for operand in inputs if not operand.dynamic},
        bounds=dict(plan.model.bounds),
        chips=others | {backend.name: chip for backend in own if (chip := chip_of(backend))},
        measured=measured_table(ExecTime(r for r in options.times if r.source is Source.MEASURED)),
        imported=imported_table(ExecTime(r for r in options.times if r.source is not Source.MEASURED), space.upload),
        second=present.second,
    )
    return with_options(setup, options)
