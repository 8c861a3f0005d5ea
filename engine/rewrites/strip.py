"""Saves flash by leaving out what no runtime reads."""

from dataclasses import replace

from engine.formats.tflite.editing import EditableModel


def strip(model: EditableModel) -> EditableModel:
    """Inputs and outputs keep their names. Signatures, metadata, appended files and the memory plan stay."""
    summary = "The names and training ranges of inner tensors are gone, and so are unused tensors and buffers."
    return replace(model, stripped=True).noted("strip", summary)
