"""The model that Compare sets against the open one, and the inputs for both. They are part of the set-up."""

from collections.abc import Mapping

from msgspec import Struct, structs

from engine.common.progress import Progress
from engine.diffing.comparing import diff
from engine.diffing.result import Diff
from engine.plan.compiling import compile
from engine.shapes import infer_shapes
from engine.timing import ExecTime, Source
from engine.workbench.jobs import Job
from engine.workbench.sources import ModelSource, load_model
from engine.workbench.uploads import File, upload
from engine.workbench.workspace import Workspace

KEY = "second model"


class SecondModel(Struct, frozen=True, omit_defaults=True):
    model: ModelSource | None = None
    is_a: bool = False  # otherwise the open model is A, the one before the change
    inputs: tuple[File, ...] = ()  # samples; without them, the inputs of a run


def second_model(space: Workspace) -> SecondModel:
    return space.get(KEY, SecondModel())


def open_second(space: Workspace, model: ModelSource) -> None:
    space.put(KEY, structs.replace(second_model(space), model=model), f"compare with {model.title}")


def swap_models(space: Workspace) -> None:
    second = second_model(space)
    space.put(KEY, structs.replace(second, is_a=not second.is_a), "swap A and B")


def use_samples(space: Workspace, files: Mapping[str, bytes]) -> None:
    inputs = tuple(upload(name, data) for name, data in sorted(files.items()))
    space.put(KEY, structs.replace(second_model(space), inputs=inputs), "change the inputs of the comparison")


def comparison(space: Workspace) -> Job[Diff] | None:
    """Both models are planned for the set-up's backends. Pins and budgets are for one model, so they are left out."""
    second, setup, opened, paths = second_model(space), space.history.setup, space.plan, space.paths
    if (source := second.model) is None:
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
        return diff(a, b, samples, scaling=setup.scaling, progress=progress)

    return space.analysis((KEY, second), "Comparing the models", work)
