"""`fit`: whether a model fits a microcontroller, and a copy that does."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import engine
from engine.cli.console import note, progress_bar, say, table
from engine.cli.rewrite import IntegerIo, Strip, TfliteModel, say_changes, tflite_source
from engine.common.files import require_writable, write_file
from engine.errors import OptionError

if TYPE_CHECKING:
    from engine.fitting.fit import Fit
    from engine.fitting.verdict import Verdict


def fit(
    model: TfliteModel,
    ram: Annotated[str | None, Option(metavar="SIZE", help="The RAM for the arena: 65536, 64K or 64KiB.")] = None,
    flash: Annotated[
        str | None, Option(metavar="SIZE", help="The flash for the model, and a named core's code.")
    ] = None,
    cpu: Annotated[
        str | None,
        Option(metavar="CORE", help="cortex-m4, cortex-m55, ..., esp32-s3 or host. Default: the largest arena."),
    ] = None,
    kernels: Annotated[str | None, Option(help="cmsis-nn, the default, or reference.")] = None,
    board: Annotated[str | None, Option(metavar="NAME", help="A board, with its core, clock and memories.")] = None,
    output: Annotated[Path | None, Option(help="Write the copy that fits, or else the smallest.")] = None,
    max_extra_compute: Annotated[float, Option(help="The most arithmetic to add, as a fraction.")] = 0.15,
    integer_io: IntegerIo = False,
    strip: Strip = False,
    mend: Annotated[bool, Option("--mend", help="Allow changes that alter the outputs, so that it runs.")] = False,
    header: Annotated[Path | None, Option(help="Write a C++ header with the model and its resolver.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Tell whether a TFLite model fits a board in TFLite Micro, and make it fit."""
    if header:
        require_writable(header, [model])
        if output and header.expanduser().resolve() == output.expanduser().resolve():
            raise OptionError("--header and --output name the same file. Give each its own.")
    with progress_bar() as progress:
        result = engine.fit(
            tflite_source(model),
            ram,
            flash,
            output,
            cpu=cpu,
            kernels=kernels,
            board=board,
            max_extra_compute=max_extra_compute,
            integer_io=integer_io,
            strip=strip,
            mend=mend,
            progress=progress,
        )
    if header and not result.failure:
        write_file(header, result.header(header.stem))
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        _report(result)
        for path in filter(None, () if result.failure else (output, header)):
            say(f"Wrote {path}.")
        if not (result.fits or result.failure or output):
            say("Add --output FILE to search for a copy that fits.")
        if result.offers:
            say("A copy with these changes would have every kernel and shape that TFLite Micro needs:")
            say_changes(result.offers)
            say(f"Add {_missing_options(result, output)} to write it.")
        note(result.remarks)
    raise Exit(0 if result.fits else 1)


def _missing_options(result: "Fit", output: Path | None) -> str:
    if result.offers_are_exact:
        return "--output FILE"
    return "--mend" if output else "--mend --output FILE"


def _sizes(verdict: "Verdict") -> dict[str, int]:
    sizes = {
        "arena to configure": verdict.arena_bytes,
        "  head: tensors": verdict.head_bytes - verdict.scratch_bytes,
        "  head: scratch": verdict.scratch_bytes,
        "  tail": verdict.tail_bytes,
        "  more while planning": verdict.planning_bytes,
        "flash": verdict.flash_bytes + verdict.code_bytes,
        "  weights": verdict.weight_bytes,
        "  overhead": verdict.flash_bytes - verdict.weight_bytes,
    }
    if verdict.code_bytes:
        sizes["  runtime and kernels"] = verdict.code_bytes
    return sizes


def _report(result: "Fit") -> None:
    say(result.summary)
    say()
    verdicts = {"original": result.original, "copy": result} if result.original else {"model": result}
    columns = [_sizes(verdict) for verdict in verdicts.values()]
    table(
        ["bytes", *(f"{name:>10}" for name in verdicts)],
        ([name, *(f"{sizes[name]:>10,}" for sizes in columns)] for name in columns[0]),
    )
    say()
    say(result.basis)
    if result.timing:
        say(result.timing)
    say(f"Operators: {', '.join(result.operators)}")
    say_changes(result.rewrites)
    if result.original:
        say(result.cost)
    for sentence in filter(None, (result.comparison, result.floor)):
        say(str(sentence))
