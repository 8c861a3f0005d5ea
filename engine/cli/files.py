"""The files that commands write."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from engine.errors import OptionError


def require_new(output: Path, sources: Iterable[str | Path | None]) -> None:
    """Checked before any long work: the output has a folder, and is none of the files that it is made from."""
    if not output.parent.is_dir():
        raise OptionError(f"{output} cannot be written: there is no folder {output.parent}. Create it first.")
    for source in filter(None, sources):
        if output.exists() and Path(source).exists() and output.samefile(source):
            raise OptionError(f"{output} is a file that this command reads. Choose another name for the output.")


def npz_bytes(arrays: Mapping[str, Any]) -> bytes:
    """Like numpy.savez, but for any names, and never with a pickle."""
    import numpy as np

    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in tensors_in(arrays):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no way to name bfloat16 and its kin, or to hold strings as objects.
                plain = (
                    array.astype(str if array.dtype.hasobject else np.float32) if array.dtype.kind in "OV" else array
                )
                np.save(member, plain, allow_pickle=False)
    return stream.getvalue()


def tensors_in(outputs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A sequence gives `name[0]`, `name[1]` and so on; an empty optional gives nothing."""
    for name, value in outputs.items():
        if isinstance(value, list):
            yield from tensors_in({f"{name}[{position}]": item for position, item in enumerate(value)})
        elif isinstance(value, dict):
            yield from tensors_in({f"{name}[{key}]": item for key, item in value.items()})
        elif value is not None:
            import numpy as np

            yield name, np.asarray(value)
