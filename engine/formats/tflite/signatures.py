"""Signatures: the entry points of a file, each a subgraph with the author's own names for its inputs and outputs."""

from engine.errors import OptionError
from engine.formats.tflite.records import Model
from engine.formats.tflite.variables import handles

MOST_LISTED = 8  # outputs in a note; a language model has dozens, for its caches


def entry_point(model: Model, name: str | None) -> int:
    """The subgraph to open. Without a name it is the first, which is also the one that LiteRT invokes."""
    if name is None:
        return 0
    for signature in model.signatures:
        if signature.name == name:
            return signature.subgraph
    names = ", ".join(repr(signature.name) for signature in model.signatures)
    advice = f"Choose from {names}." if names else "It has none, so open it without one."
    raise OptionError(f"The model has no signature {name!r}. {advice}")


def signature_notes(model: Model, opened: int) -> list[str]:
    notes = []
    others = [repr(signature.name) for signature in model.signatures if signature.subgraph != opened]
    own = next((signature for signature in model.signatures if signature.subgraph == opened), None)
    if others:
        notes.append(
            f"This is the file's {f'signature {own.name!r}' if own else 'first graph'}. It also has "
            f"{', '.join(others)}: open one with signature= or --signature."
        )
    keys = set(handles(model.subgraphs[opened]).values())
    for other in model.signatures:
        if other.subgraph != opened and keys.intersection(handles(model.subgraphs[other.subgraph]).values()):
            notes.append(
                f"It shares variables with {other.name!r}. To run both on the same values, use "
                f"plan.signature({other.name!r}) in Python. Opened by itself, each starts from the first values."
            )
    # The converter shuffles the outputs and numbers their tensors, so only the signature tells which is which.
    if own and 1 < len(own.outputs) <= MOST_LISTED:
        tensors = model.subgraphs[opened].tensors
        names = {name: tensors[index].name for name, index in own.outputs.items()}
        if pairs := ", ".join(f"{name!r} is {tensor!r}" for name, tensor in names.items() if name != tensor):
            notes.append(f"Of the signature's outputs, {pairs}.")
    return notes
