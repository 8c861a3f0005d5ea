"""The tensors that a run is given: read from files, made up, and checked against what the model takes."""

from engine.inputs.checking import check_inputs
from engine.inputs.files import Inputs, read_inputs
from engine.inputs.images import SCALINGS
from engine.inputs.synthetic import random_inputs
