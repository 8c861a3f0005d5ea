"""`times`: the stored measurements."""

from pathlib import Path
from typing import Annotated

from typer import Option

from engine.cli.console import say, table
from engine.cli.options import flattened
from engine.common.files import require_writable
from engine.errors import OptionError


@flattened
def times(
    export: Annotated[int | None, Option(metavar="NUMBER", help="Write this store of the list to --output.")] = None,
    output: Annotated[Path | None, Option(help="A .json or .csv file.")] = None,
) -> None:
    """List the stored measurements, those from older kernels too, or export one store."""
    from engine.backends.choose import resolve_all, with_host_backends
    from engine.timing.store import all_stores

    stores = all_stores(with_host_backends(resolve_all(None)))
    if export is None and output is None:
        rows = [(number, len(store.times), store.status, store.identity) for number, store in enumerate(stores)]
        table(["number", "records", "status", "measured on"], rows)
    elif output is None or export is None or not 0 <= export < len(stores):
        raise OptionError(f"Give both --output and --export, with the number of one of the {len(stores)} stores.")
    else:
        require_writable(output, [store.path for store in stores])
        stores[export].times.save(output)
        say(f"Wrote {output}. Its times are {stores[export].status}.")
