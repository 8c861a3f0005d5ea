"""The `glassrun` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import json
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from engine import __version__
from engine.cli import diff, exercises, export, fit, generate, launch, models, rewrite, times, tuning
from engine.cli.console import failed, note
from engine.common.files import protecting_reads
from engine.common.limits import out_of_memory
from engine.errors import GlassrunError


class _Command(TyperCommand):
    """With --json, a script can always read the standard output: an error is printed there too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            _print_error(as_json, error.format_message())
            raise

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (GlassrunError, MemoryError) as error:
            _print_error(ctx.params.get("as_json", False), _message(error))
            raise


commands = typer.Typer(
    help="An inference runtime that you can see through.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"glassrun {__version__}")
        raise typer.Exit


@commands.callback()
def _common_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Typer needs a function to hang these options on."""


commands.command()(launch.app)  # a server, which reads and writes its own files again and again
for command in (
    launch.devices,
    models.plan,
    models.profile,
    times.times,
    tuning.tune,
    models.run,
    generate.generate,
    models.verify,
    diff.diff,
    exercises.schedule,
    exercises.alloc,
    export.export,
    fit.fit,
    rewrite.rewrite,
):
    commands.command(cls=_Command)(protecting_reads()(command))


def main(arguments: list[str] | None = None) -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note([str(message)])  # without Python's file and line
            commands(arguments, prog_name="glassrun")
    except (GlassrunError, MemoryError) as error:
        sys.exit(failed([_message(error)]))


def _message(error: Exception) -> str:
    return str(out_of_memory("This command", str(error)) if isinstance(error, MemoryError) else error)


def _print_error(as_json: bool, message: str) -> None:
    if as_json:
        print(json.dumps({"error": message}))
