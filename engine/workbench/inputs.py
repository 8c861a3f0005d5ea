"""The inputs of a set-up's runs."""

from engine.decoding.graphs import stage_inputs
from engine.errors import InputError
from engine.inputs import Inputs, random_inputs, read_inputs
from engine.ir import Graph
from engine.workbench.setup import Setup
from engine.workbench.uploads import MissingFileError


def inputs_of(setup: Setup, model: Graph) -> Inputs | None:
    """None stands for random ones."""
    try:
        files = [(file.name, file.read()) for file in setup.inputs]
    except MissingFileError as error:
        raise InputError(f"The input {error} Upload it on the Tensors page, or run on random data there.") from None
    return read_inputs(model, files, setup.scaling, fill=True) if files else None


def seeded_inputs(model: Graph) -> Inputs:
    if model.caches:
        return Inputs(stage_inputs(model), ("The tokens are seeded random ones, and the cache holds zeros.",))
    return Inputs(random_inputs(model), ("The inputs are seeded random data.",))


def input_choices(setup: Setup) -> object:
    """Set-ups with equal choices have the same inputs."""
    return (setup.inputs, setup.scaling) if setup.inputs else None
