"""The files that commands write."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any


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
