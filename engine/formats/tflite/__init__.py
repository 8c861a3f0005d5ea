"""TFLite and Circle files, which share one schema."""

from engine.formats.tflite import translators
from engine.formats.tflite.parse import parse
from engine.formats.tflite.scope import Translation
from engine.formats.tflite.signatures import entry_point, signature_notes
from engine.formats.tflite.site import CUSTOM_TRANSLATORS, TRANSLATORS
from engine.ir import Graph

__all__ = ["BUILTINS", "read", "translators"]

BUILTINS = tuple(sorted(TRANSLATORS | CUSTOM_TRANSLATORS))


def read(data: bytes, signature: str | None = None) -> Graph:
    """The graph of this signature, or else the file's first, with the shapes that it declares."""
    model = parse(data)
    number = entry_point(model, signature)
    translation = Translation(model, number)
    graph = translation.graph(number)
    return graph.replace(notes=(*translation.notes, *signature_notes(model, number)), file=data, subgraph=number)
