"""The `glassrun` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import sys

import typer

from engine.cli import exercises, export, launch, models, rewrite, times, tuning
from engine.cli.console import printable
from engine.common.files import protecting_reads
from engine.common.limits import out_of_memory
from engine.errors import GlassrunError

commands = typer.Typer(
    help="An inference runtime that you can see through.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    launch.app,
    launch.devices,
    models.plan,
    models.profile,
    times.times,
    tuning.tune,
    models.run,
    models.verify,
    exercises.schedule,
    exercises.alloc,
    export.export,
    rewrite.rewrite,
):
    commands.command()(command)


def main(arguments: list[str] | None = None) -> None:
    try:
        with protecting_reads():
            commands(arguments, prog_name="glassrun")
    except GlassrunError as error:
        sys.exit(_complain(str(error)))
    except MemoryError as error:
        sys.exit(_complain(str(out_of_memory("This command", str(error)))))


def _complain(message: str) -> int:
    print(f"glassrun: {printable(message)}", file=sys.stderr)
    return 1
