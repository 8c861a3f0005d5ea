"""`tune`: the OpenCL autotuner."""

from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

import engine
from engine.cli.console import note, progress_bar, say, table
from engine.cli.options import ModelOptions, flattened
from engine.common.progress import portion
from engine.common.quantities import duration

if TYPE_CHECKING:
    from engine.backends.opencl.backend import OpenCLBackend


@flattened
def tune(
    options: ModelOptions,
    time_limit: Annotated[float, Option(min=0, help="Seconds after which no further operation is begun.")] = 120.0,
) -> None:
    """Find the quickest variant of each OpenCL kernel on this device, store the choices, and profile again."""
    from engine.backends.opencl import open_backend

    backend = cast("OpenCLBackend", open_backend())  # first, since it explains a missing driver
    from engine.backends.opencl import tuning

    graph = options.load()
    plan = engine.compile(graph, ["numpy", backend], scheduler=backend.name)
    placed = [index for index in plan.lowered.units if plan.lowered.backends[index] is backend]
    placed.sort(key=lambda index: plan.timeline[index].start_us - plan.timeline[index].end_us)  # the slowest first
    with progress_bar() as progress:
        units = [plan.lowered.units[index] for index in placed if not plan.graph.bodies(index)]
        results = tuning.tune(backend, units, time_limit, portion(progress, 0, 0.8), plan.graph.symbols)
        note(engine.profile(graph, options.backends, progress=portion(progress, 0.8, 1)).notes)
    rows = ((str(tuned.unit), tuned.variant, duration(tuned.default_us), duration(tuned.best_us)) for tuned in results)
    table(["operation", "choice", "default", "chosen"], rows)
    say(f"\nTuned {len(results)} distinct kernels on {backend.device.name}.")
