"""The check that a copy must pass before it is written."""

from collections.abc import Iterable, Sequence

from engine.diffing.outputs import Agreement, Runtime, compare_outputs
from engine.errors import RunError
from engine.formats.tflite.editing import EditableModel


def checked(
    original: bytes,
    copy: bytes,
    runtimes: Iterable[Runtime | None],
    edited: EditableModel | None = None,
    inner: Sequence[int] = (),
    exact: bool = True,
) -> Agreement:
    """Compares the files in the first runtime that can run the original. Raises RunError if the copy is wrong."""
    failures = []
    for runtime in filter(None, runtimes):
        agreement = compare_outputs(original, copy, runtime, edited, inner)
        if agreement.identical is None:
            failures.append(agreement)
            continue
        if agreement.failure or (exact and not agreement.within_rounding):
            raise RunError(f"No copy was written. {agreement} Use the model as it is, and please report this.")
        return agreement
    return failures[0]


def require_compared(agreement: Agreement) -> Agreement:
    if agreement.identical is None:
        raise RunError(
            f"No copy was written, because it could not be checked. {agreement} "
            "Use the model as it is, or make the copy where the tflite-micro package runs."
        )
    return agreement
