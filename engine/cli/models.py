"""`plan`, `profile`, `run` and `verify`."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Exit, Option

import engine
from engine.cli.console import failed, note, progress_bar, say, table
from engine.cli.files import npz_bytes, tensors_in
from engine.cli.options import InputOptions, ModelOptions, PlanOptions, flattened
from engine.common.files import require_writable, write_file
from engine.common.quantities import counted, duration, percent
from engine.errors import FileFormatError

if TYPE_CHECKING:
    from engine.plan.plan import Plan


@flattened
def plan(
    options: PlanOptions,
    as_json: Annotated[bool, Option("--json", help="Print the whole plan as JSON.")] = False,
    explain: Annotated[bool, Option("--explain", help="Give each operation's reason, and advice.")] = False,
    by: Annotated[Literal["module", "operation"] | None, Option(help="Total by module, or by alike operation.")] = None,
    max_latency: Annotated[float | None, Option(min=0, metavar="US", help="Exit 1 if the plan is slower.")] = None,
    max_fallbacks: Annotated[int | None, Option(min=0, help="Exit 1 if more operations fall back.")] = None,
) -> None:
    """Plan a model and print a summary."""
    gated = max_latency is not None or max_fallbacks is not None
    made, failures = options.compile(portable=gated), []
    if gated:
        from engine.plan.gates import plan_failures, require_reproducible

        require_reproducible(made)
        failures = list(plan_failures(made, max_latency, max_fallbacks))
    if as_json:
        print(json.dumps(made.to_dict() | ({"failures": failures} if gated else {}), indent=1))
    else:
        from engine.cli.summary import print_alike_operations, print_explanation, print_modules, print_summary

        print_summary(made)
        if by == "module":
            print_modules(made)
        elif by == "operation":
            print_alike_operations(made)
        if explain:
            print_explanation(made)
    if failures:
        raise Exit(failed(failures))


@flattened
def profile(
    options: ModelOptions,
    context: Annotated[int | None, Option(min=1, help="For a language model: the longest context to measure.")] = None,
) -> None:
    """Measure a model's operations and Permutes on each backend, and store the times."""
    from engine.cli.summary import print_summary
    from engine.common.home import home

    graph = options.load()
    engine.compile(graph, ["numpy"]).require_room()
    with progress_bar() as progress:
        times = engine.profile(graph, options.backends, progress=progress, context=context)
    note(text for text in times.notes if text not in times.store_failures)
    counts = ", ".join(f"{count} for {name}" for name, count in Counter(record.backend for record in times).items())
    if not times.store_failures:
        say(f"The store in {home()} now holds these records: {counts or 'none'}.\n")
    print_summary(engine.compile(graph, options.backends, times))
    if times.store_failures:
        raise FileFormatError(f"{' '.join(times.store_failures)} Set GLASSRUN_HOME to a folder that can be written.")


@flattened
def run(
    options: PlanOptions,
    inputs: InputOptions,
    outputs: Annotated[Path | None, Option(help="Write the outputs to this .npz file.")] = None,
    repeat: Annotated[int, Option(min=0, help="Then time this many warm runs, for their median and spread.")] = 0,
) -> None:
    """Run a model."""
    if outputs:
        require_writable(outputs, [options.model, options.saved, *(options.times or ()), *(inputs.inputs or ())])
    made = options.compile()
    if not inputs.inputs:  # files may have other shapes, and so need other arenas
        made.require_room()
    arrays = inputs.read(made.model)
    made = made.fitting(arrays)
    with progress_bar() as progress:
        made.prepare(progress)
    trace = made.trace(arrays)
    if outputs:
        write_file(outputs, npz_bytes(trace.outputs))
    rows = ((name, x.dtype.name, list(x.shape), *_range(x)) for name, x in tensors_in(trace.outputs))
    table(["output", "dtype", "shape", "min", "max"], rows)
    used = Counter(made.lowered.backends[index] for index in made.lowered.units)
    where = ", ".join(
        f"{n} on {backend.name}{' (emulated on the host)' if backend.emulated else ''}" for backend, n in used.items()
    )
    say(f"\nOperations: {where or 'none'}. This first, cold run took {duration(trace.total_us)}.")
    if repeat:
        _print_warm_runs(made, arrays, repeat)
    else:
        say("That is one sample. For the warm latency and its spread, add --repeat 20.")


def _print_warm_runs(made: "Plan", arrays: Mapping[str, Any], count: int) -> None:
    from engine.measure.measuring import timed_runs
    from engine.measure.samples import MOST_WAITING
    from engine.views.parts.spread import MEANING, spread_of, with_spread

    timed = timed_runs(made, arrays, count)
    spread_us = spread_of(timed.runs_us)
    meaning = "" if spread_us is None else f"; {MEANING}"
    say(f"The median of {counted(count, 'warm run')} is {with_spread(timed.us, spread_us)}{meaning}.")
    if timed.waiting > MOST_WAITING:
        note([f"The machine was too busy: the runs waited for a core {percent(timed.waiting, 1)} of the time."])


@flattened
def verify(options: ModelOptions, inputs: InputOptions) -> None:
    """Compare the backends tensor by tensor. Exit 1 if one diverges or makes a harmful NaN or infinity."""
    from engine.backends import DEFAULT, resolve_all

    graph = options.load()
    if not inputs.inputs:
        engine.compile(graph, ["numpy"]).require_room()
    arrays = inputs.read(graph)
    with progress_bar() as progress:
        result = engine.verify(graph, arrays, options.backends, progress)
    say(str(result))
    if result.first_problem:
        raise Exit(1)
    tested = {DEFAULT, *(check.backend for check in result.comparisons if check.tests_backend)}
    named = resolve_all(options.backends) if options.backends else ()
    if idle := [backend.name for backend in named if not backend.emulated and backend.name not in tested]:
        raise Exit(
            failed(f"{name} computed no tensor, so it is not verified. `plan --explain` says why." for name in idle)
        )


def _range(array: Any) -> tuple[str, str]:
    if not array.size or array.dtype.kind not in "fiub":
        return "", ""
    return f"{float(array.min()):.6g}", f"{float(array.max()):.6g}"
