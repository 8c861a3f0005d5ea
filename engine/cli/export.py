"""`export`: a plan, in the formats that other tools read."""

import json
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

import engine
from engine.cli.console import note, say
from engine.cli.files import require_new
from engine.cli.options import EXAMPLE_PREFIX, PlanOptions, flattened
from engine.common.files import write_file
from engine.errors import ModelError, OptionError, UnimplementedError


class Format(StrEnum):
    DOT = "dot"
    SVG = "svg"
    HTML = "html"
    TRACE = "trace"
    BUFFERS = "buffers"
    EXEC_TIME = "exec-time"
    ONERT_MAP = "onert-map"
    TFLITE_MICRO = "tflite-micro"
    PLAN = "plan"


@flattened
def export(
    options: PlanOptions,
    format: Annotated[Format, Option(help="docs/command-line.md describes each.")],
    output: Annotated[Path, Option(help="The file to write.")],
    arena: Annotated[str | None, Option(help="For buffers: whose arena. Default: the largest.")] = None,
) -> None:
    """Write a model's plan for another tool, or for a device."""
    require_new(output, [options.model, options.saved, *(options.times or ())])
    if format is Format.BUFFERS:
        content: str | bytes = _buffers(options, arena)
    elif format is Format.EXEC_TIME:
        content = _exec_time(options, output)
    else:
        content = _WRITERS[format](options)
    write_file(output, content)
    say(f"Wrote {output}.")


def _dot(options: PlanOptions) -> str:
    from engine.views.graph.dot import to_dot

    return to_dot(options.compile())


def _svg(options: PlanOptions) -> str:
    from engine.views.graph.dot import to_svg

    return to_svg(options.compile())


def _html(options: PlanOptions) -> str:
    from engine.views.viewer.report import html_report

    return html_report(options.compile())


def _trace(options: PlanOptions) -> str:
    from engine.export.chrome_trace import chrome_trace

    plan = options.compile()
    try:
        plan.prepare()
    except (ModelError, UnimplementedError) as error:
        note([f"The trace holds the predicted times alone. {error}"])
        return json.dumps(chrome_trace(plan))
    inputs = engine.random_inputs(plan.model)
    plan.run(inputs)  # the first run is cold
    return json.dumps(chrome_trace(plan, plan.trace(inputs)))


def _buffers(options: PlanOptions, name: str | None) -> str:
    from engine.memory import buffers_csv

    arenas = {arena.memory.name: arena for arena in options.compile().memory.arenas}
    if name is None:
        name = max(arenas, key=lambda name: arenas[name].nbytes)
        if len(arenas) > 1:
            note([f"These are the buffers of {name}. The plan's arenas are {', '.join(arenas)}: choose with --arena."])
    if name not in arenas:
        raise OptionError(f"The plan has no arena {name!r}. Choose from {', '.join(arenas)}.")
    return buffers_csv(arenas[name].problem, [buffer.offset for buffer in arenas[name].buffers])


def _exec_time(options: PlanOptions, output: Path) -> str:
    from engine.timing.formats import times_text

    times = options.compile().options.times
    if not len(times):
        note(["Nothing has been measured yet, so the table is empty. Run `glassrun profile` first."])
    return times_text(times, "csv" if output.suffix.lower() == ".csv" else "onert")


def _onert_map(options: PlanOptions) -> str:
    from engine.reasons import onert_map

    return onert_map(options.compile()) + "\n"


def _tflite_micro(options: PlanOptions) -> bytes:
    from engine.examples import EXAMPLES
    from engine.export.micro import export_micro

    example = EXAMPLES.get(options.model.removeprefix(EXAMPLE_PREFIX)) if options.is_example else None
    if example and not example.file:
        raise OptionError(f"{options.model} is not a TFLite file. Try {EXAMPLE_PREFIX}mobilenet_int8.")
    made = export_micro(example.file() if example and example.file else Path(options.model), options.reorder)
    before = f"instead of {made.head_before:,}" if made.head_after < made.head_before else "as it did before"
    say(f"The arena's head takes {made.head_after:,} bytes, {before}.")
    note(made.notes)
    return made.data


def _plan(options: PlanOptions) -> str:
    from engine.plan.saving import plan_text

    return plan_text(options.compile())


_WRITERS: dict[Format, Callable[[PlanOptions], str | bytes]] = {
    Format.DOT: _dot,
    Format.SVG: _svg,
    Format.HTML: _html,
    Format.TRACE: _trace,
    Format.ONERT_MAP: _onert_map,
    Format.TFLITE_MICRO: _tflite_micro,
    Format.PLAN: _plan,
}
