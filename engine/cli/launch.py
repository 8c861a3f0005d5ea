"""`app` and `devices`."""

import os
import runpy
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from engine.cli.console import note, progress_bar, say, table
from engine.cli.options import flattened
from engine.errors import ModelError

PACKAGE = Path(__file__).resolve().parents[1]


@flattened
def app(
    model: Annotated[Path | None, Argument(help="A model to open at once.")] = None,
    port: Annotated[int | None, Option(min=1, max=65535, help="Default: the first free one from 8501.")] = None,
) -> None:
    """Start the app."""
    if model:
        if not model.is_file():
            raise ModelError(f"There is no file {model}. Check the path.")
        os.environ["GLASSRUN_MODEL"] = str(model.resolve())
    installed = PACKAGE / "_app" / "app.py"
    script = installed if installed.exists() else PACKAGE.parent / "app.py"

    # Streamlit takes its settings from the .streamlit folder beside the script.
    sys.argv = ["streamlit", "run", str(script), *(["--server.port", str(port)] if port else [])]
    runpy.run_module("streamlit", run_name="__main__")


def devices(
    install: Annotated[bool, Option("--install", help="First install PoCL, an OpenCL driver for the CPU.")] = False,
    install_if_needed: Annotated[
        bool, Option("--install-if-needed", help="Install PoCL only if no device works, and list nothing.")
    ] = False,
) -> None:
    """List the backends, with the reason for any that cannot be used."""
    from engine.backends.opencl.devices import has_working_device

    if install or (install_if_needed and not has_working_device()):
        _install()
    if not install_if_needed:
        _list()


def _install() -> None:
    from engine.backends.opencl.disk import driver_folder
    from engine.backends.opencl.install import install_driver

    note([f"PoCL, an OpenCL driver for the CPU, goes from conda-forge into {driver_folder()}."])
    steps: set[str] = set()

    def show(fraction: float, doing: str) -> None:
        bar(fraction, doing)
        step = doing.partition(":")[0]
        if step not in steps and not sys.stderr.isatty():  # a log gets no bar
            steps.add(step)
            note([doing])

    try:
        with progress_bar() as bar:
            is_new = install_driver(show)
    except KeyboardInterrupt:
        note(["The install was interrupted, and nothing was changed. Run the same command to start again."])
        raise
    say("PoCL is installed.\n" if is_new else "PoCL was installed already, and it works.\n")


def _list() -> None:
    from engine.backends import availability
    from engine.views.panels.devices import device_lines

    backends = availability()
    table(["backend", "usable", ""], [(b.name, "yes" if b.usable else "no", b.detail) for b in backends])
    if lines := device_lines(backends):
        say("\nOpenCL devices; choose one with GLASSRUN_DEVICE=NUMBER:")
        for _, line in lines:
            say(f"  {line}")
