"""`export`: a plan, in the formats that other tools read."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import engine
from engine.cli.console import note, say
from engine.cli.options import PlanOptions, flattened
from engine.cli.rewrite import tflite_source
from engine.common.files import require_writable, write_file
from engine.errors import ModelError, OptionError, UnimplementedError

Format = Literal["dot", "svg", "html", "trace", "buffers", "exec-time", "onert-map", "tflite-micro", "plan"]


@flattened
def export(
    options: PlanOptions,
    format: Annotated[Format, Option(help="docs/command-line.md describes each.")],
    output: Annotated[Path, Option(help="The file to write.")],
    arena: Annotated[str | None, Option(help="For buffers: whose arena. Default: the largest.")] = None,
) -> None:
    """Write a model's plan for another tool, or for a device."""
    require_writable(output, [options.model, options.saved, *(options.times or ())])
    content: str | bytes
    match format:
        case "dot" | "svg":
            from engine.views.graph.dot import to_dot, to_svg

            content = (to_dot if format == "dot" else to_svg)(options.compile())
        case "html":
            from engine.views.viewer.report import html_report

            content = html_report(options.compile())
        case "trace":
            content = _trace(options)
        case "buffers":
            content = _buffers(options, arena)
        case "exec-time":
            content = _exec_time(options, output)
        case "onert-map":
            from engine.reasons import onert_map

            content = onert_map(options.compile()) + "\n"
        case "tflite-micro":
            content = _tflite_micro(options)
        case "plan":
            from engine.plan.saving import plan_text

            content = plan_text(options.compile())
    write_file(output, content)
    say(f"Wrote {output}.")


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

    plan = options.compile()
    arenas = {arena.memory.name: arena for arena in plan.memory.arenas}
    if name is None:
        name = max(arenas, key=lambda name: arenas[name].nbytes)
        if len(arenas) > 1:
            note([f"These are the buffers of {name}. The plan's arenas are {', '.join(arenas)}: choose with --arena."])
    if name not in arenas:
        raise OptionError(f"The plan has no arena {name!r}. Choose from {', '.join(arenas)}.")
    return buffers_csv(arenas[name].buffers, arenas[name].allocation.offsets)


def _exec_time(options: PlanOptions, output: Path) -> str:
    from engine.timing.formats import times_text

    times = options.compile().options.times
    if not len(times):
        note(["Nothing has been measured yet, so the table is empty. Run `glassrun profile` first."])
    return times_text(times, "csv" if output.suffix.lower() == ".csv" else "onert")


def _tflite_micro(options: PlanOptions) -> bytes:
    from engine.export.micro import export_micro

    if options.shape or options.signature:
        raise OptionError("TFLite Micro runs the file's first graph at its own shapes. Drop --shape and --signature.")
    given = [each.name for each in fields(options) if getattr(options, each.name) != each.default]
    if ignored := [_flag(name) for name in given if name not in ("model", "reorder")]:
        raise OptionError(
            f"A plan for TFLite Micro takes only --reorder. Drop {', '.join(ignored)}. "
            "To hold the model to a budget, use `glassrun fit --ram`."
        )
    result = export_micro(tflite_source(options.model), options.reorder)
    before = f"instead of {result.head_before:,}" if result.head_after < result.head_before else "as it did before"
    say(f"The arena's head takes {result.head_after:,} bytes, {before} ({result.source}).")
    if result.measured:
        original, copy = result.measured
        say(f"With its tail, it takes {copy.total:,} bytes on this computer; the original takes {original.total:,}.")
    note(result.notes)
    return result.data


def _flag(option: str) -> str:
    return "--no-views" if option == "views" else "--" + option.replace("_", "-")
