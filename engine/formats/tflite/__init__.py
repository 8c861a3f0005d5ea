"""TFLite and Circle files, which share one schema."""

from engine.formats.tflite import shapes, translators
from engine.formats.tflite.parse import parse
from engine.formats.tflite.scope import Translation
from engine.formats.tflite.site import CUSTOM_TRANSLATORS, TRANSLATORS
from engine.ir import Graph

__all__ = ["BUILTINS", "read", "shapes", "translators"]

BUILTINS = tuple(sorted(TRANSLATORS | CUSTOM_TRANSLATORS))


def read(data: bytes) -> Graph:
    """The file's first graph, with the shapes that it declares."""
    translation = Translation(parse(data))
    return translation.graph(0).replace(notes=tuple(translation.notes))
