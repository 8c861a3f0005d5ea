"""`rewrite`: a changed copy of a TFLite model."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import engine
from engine.cli.console import note, say
from engine.cli.options import EXAMPLE_PREFIX, VelaOptions, flattened
from engine.errors import OptionError

if TYPE_CHECKING:
    from engine.formats.tflite.editing import Change

TfliteModel = Annotated[str, Argument(metavar="MODEL", help="A .tflite file, or example:mobilenet_int8.")]
IntegerIo = Annotated[bool, Option("--integer-io", help="Remove the conversions of float inputs and outputs.")]
Strip = Annotated[bool, Option("--strip", help="Remove inner tensors' names and unused buffers, to save flash.")]


@flattened
def rewrite(
    model: TfliteModel,
    vela: VelaOptions,
    output: Annotated[Path, Option(help="The file to write.")],
    cut: Annotated[list[str] | None, Option(metavar="TENSOR", help="End the model here. A name, or %INDEX.")] = None,
    integer_io: IntegerIo = False,
    strip: Strip = False,
    backend: Annotated[
        str | None, Option("--for", metavar="BACKEND", help="Move more operations onto it, such as ethos-u55-128.")
    ] = None,
) -> None:
    """Write a changed copy of a TFLite model, and compare its outputs."""
    if not (cut or integer_io or strip or backend):
        raise OptionError("No change was asked for. `glassrun rewrite --help` lists the options.")
    chosen = vela.applied(backend)
    result = engine.rewrite(
        tflite_source(model),
        output,
        cut=cut or (),
        integer_io=integer_io,
        strip=strip,
        backend=chosen[0] if isinstance(chosen, list) else chosen,
    )
    say_changes(result.changes)
    for sentence in result.adaptation.sentences if result.adaptation else ():
        say(sentence)
    say(str(result.comparison))
    note(result.notes)
    say(f"Wrote {output}: {len(result.data):,} bytes{'' if result.changes else ', identical to the original'}.")


def say_changes(changes: Iterable["Change"]) -> None:
    for change in changes:
        say(f"{change.name}: {change.summary}")
        if change.caller:
            say(f"  {change.caller}")


def tflite_source(model: str) -> str | bytes:
    if not model.startswith(EXAMPLE_PREFIX):
        return model
    from engine.examples import EXAMPLES

    example = EXAMPLES.get(model.removeprefix(EXAMPLE_PREFIX))
    if example is None or example.file is None:
        raise OptionError(f"{model} is not an example with a TFLite file. Try {EXAMPLE_PREFIX}mobilenet_int8.")
    return example.file()
