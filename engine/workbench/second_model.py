"""The model that Compare sets against the open one, and the inputs for both. They are part of the set-up."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from engine.common.progress import Progress
from engine.diffing.comparing import diff
from engine.diffing.result import Diff
from engine.plan.compiling import compile
from engine.shapes import infer_shapes
from engine.timing import ExecTime, Source
from engine.workbench.background import OPENING
from engine.workbench.jobs import Job
from engine.workbench.setup import NO_SECOND
from engine.workbench.sharing import COMPARED, TWO_MODELS
from engine.workbench.sources import ModelSource, load_model
from engine.workbench.workspace import Workspace

SELECTION, LEVELS = "compared operation", "compared levels"  # the view's keys


def open_second(space: Workspace, model: ModelSource) -> None:
    """A file that cannot be opened is refused."""

    def finish(_: object) -> None:
        _change(space, f"compare with {model.title}", model=model)

    if model.example:
        finish(None)
    else:
        space.start(OPENING, f"Opening {model.title}", lambda _: load_model(model, space.paths), finish)


def close_second(space: Workspace) -> None:
    _change(space, "remove the second model", **structs.asdict(NO_SECOND))


def compare_with_original(space: Workspace) -> None:
    _change(space, "compare with the original", model=space.setup.original, is_a=True)
    space.put(COMPARED, TWO_MODELS)


def set_target(space: Workspace, target_sqnr: float) -> None:
    _change(space, "change the repair's target", target_sqnr=float(target_sqnr))


def swap_models(space: Workspace) -> None:
    _change(space, "swap A and B", is_a=not space.setup.second.is_a)


def use_samples(space: Workspace, files: Mapping[str, bytes]) -> None:
    inputs = tuple(space.upload(name, data) for name, data in sorted(files.items()))
    _change(space, "change the inputs of the comparison", inputs=inputs)


def _change(space: Workspace, what: str, **fields: Any) -> None:
    if fields.keys() & {"model", "is_a"}:  # a new pair opens on its summary
        space.put(SELECTION, None)
        space.put(LEVELS, None)
    space.edit(what, space.setup.replace(second=structs.replace(space.setup.second, **fields)))


def comparison(space: Workspace) -> Job[Diff] | None:
    """Both models are planned for the set-up's backends. Pins and budgets are for one model, so they are left out."""
    setup, opened, paths = space.history.setup, space.plan, space.paths
    second, source = setup.second, setup.second.model
    if source is None:
        return None

    def work(progress: Progress) -> Diff:
        progress(0, f"Opening {source.title}")
        other = load_model(source, paths).graph
        names = {other.operands[index].name for index in other.inputs}
        shapes = {name: shape for name, shape in setup.shapes.items() if name in names}
        graphs = [opened.model, infer_shapes(other, shapes) if shapes else other]
        # Measurements of one model against estimates for the other would show a change that is not there.
        times = ExecTime(record for record in opened.options.times if record.source is not Source.MEASURED)
        options = opened.options
        plans = [compile(graph, options.backends, times, executor=options.executor) for graph in graphs]
        files = second.inputs or setup.inputs
        samples = ((file.name, file.read()) for file in files) if files else None
        a, b = reversed(plans) if second.is_a else plans
        return diff(a, b, samples, scaling=setup.scaling, target_sqnr=second.target_sqnr, progress=progress)

    return space.analysis("Comparing the models", work)
