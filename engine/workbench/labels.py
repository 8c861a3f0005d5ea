"""The names of the open model's classes: those that the user uploaded, or else those in its file."""

from collections.abc import Mapping

from engine.common.schema import errors_at
from engine.formats.labels import Labels, read_labels
from engine.workbench.uploads import MissingFileError
from engine.workbench.workspace import Workspace


def use_labels(space: Workspace, files: Mapping[str, bytes]) -> None:
    """They come back whenever the person opens a model of this name."""
    ((name, data),) = files.items()
    with errors_at(f"{name} cannot be used. "):
        read_labels(data)  # a bad list is refused before it is kept
    file, model = space.upload(name, data), space.setup.model.stem
    space.person.update(lambda own: own.replace(labels=own.labels | {model: file}))
    space.edit(f"use the labels of {name}", space.setup.replace(labels=file))


def labels_in_use(space: Workspace) -> tuple[Labels, str]:
    """The labels, and a sentence about where they are from."""
    file, own = space.setup.labels, space.plan.model.labels
    origin = "The labels are from the model's file." if own else "The model's file names no classes."
    if file is None:
        return own, origin
    try:
        return space.remembered(lambda: read_labels(file.read())), f"The labels are from {file.name}."
    except MissingFileError as error:
        return own, f"{error} {origin}"
