"""The schema lets an operator leave out its table of options. Vela reads the table without looking."""

from contextlib import suppress

from engine.errors import ModelError
from engine.formats.tflite.editing import open_model
from engine.formats.tflite.parse import parse
from engine.formats.tflite.serialize import needs_options, set_options
from engine.formats.tflite.writer import write


def with_default_options(data: bytes) -> bytes:
    """The file with each such table written out. Its tensors and operators keep their numbers."""
    operators = [operator for subgraph in parse(data).subgraphs for operator in subgraph.operators]
    lacking = [n for n, operator in enumerate(operators) if not operator.options and needs_options(operator)]
    if lacking:
        with suppress(ModelError):  # a file that cannot be written again whole stays as it is
            model = open_model(data)
            tables = [table for subgraph in model.file.root.subgraphs for table in subgraph.operators or ()]
            for number in lacking:
                set_options(tables[number], operators[number])
            return write(model)
    return data
