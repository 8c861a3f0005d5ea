"""The names of the open model's classes: those that the user uploaded, or else those in its file."""

from collections.abc import Mapping

from engine.common.schema import errors_at
from engine.formats.labels import Labels, read_labels
from engine.workbench.uploads import File, MissingFileError, upload
from engine.workbench.workspace import Workspace


def use_labels(space: Workspace, files: Mapping[str, bytes]) -> None:
    ((name, data),) = files.items()
    with errors_at(f"{name} cannot be used. "):
        read_labels(data)  # a bad list is refused before it is kept
    space.put(_key(space), upload(name, data), f"use the labels of {name}")


def labels_in_use(space: Workspace) -> tuple[Labels, str]:
    """The labels, and a sentence about where they are from."""
    file, own = space.get(_key(space), None, File), space.plan.model.labels
    origin = "The labels are from the model's file." if own else "The model's file names no classes."
    if file is None:
        return own, origin
    try:
        return space.remembered(file, lambda: read_labels(file.read())), f"The labels are from {file.name}."
    except MissingFileError as error:
        return own, f"{error} {origin}"


def _key(space: Workspace) -> str:
    return f"labels of {space.plan.model.name}"
