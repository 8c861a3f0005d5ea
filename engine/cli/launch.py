"""`app` and `devices`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from engine.cli.console import say, table
from engine.errors import BackendError, ModelError

PACKAGE = Path(__file__).resolve().parents[1]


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

    from streamlit.web.cli import main as streamlit

    # Streamlit takes its settings from the .streamlit folder beside the script.
    sys.argv = ["streamlit", "run", str(script), *(["--server.port", str(port)] if port else [])]
    streamlit(prog_name="streamlit")


def devices() -> None:
    """List the backends, with the reason for any that cannot be used."""
    from engine.backends import availability
    from engine.backends.opencl import list_devices

    table(["backend", "usable", ""], [(b.name, "yes" if b.usable else "no", b.detail) for b in availability()])
    try:
        found = list_devices()
    except BackendError:  # the table has said why
        return
    say("\nOpenCL devices; choose one with GLASSRUN_DEVICE=NUMBER:")
    for device in found:
        say(f"  {device}" + (f" failed a trial launch: {device.problem}" if device.problem else ""))
