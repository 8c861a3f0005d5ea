"""Resource variables. Each becomes a state operand, which takes the index of its first handle."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.formats.tflite.records import OMITTED, FileTensor, Model, Subgraph

Key = tuple[str, str]


def handles(subgraph: Subgraph) -> dict[int, Key]:
    """The variable that each handle stands for."""
    return {
        index: (operator.options.get("container", ""), operator.options.get("shared_name", ""))
        for operator in subgraph.operators
        if operator.type == "VAR_HANDLE"
        for index in operator.outputs
    }


def loop_handles(model: Model, subgraph: Subgraph) -> Iterator[tuple[int, int]]:
    """Pairs of a loop's input and output, for each tensor that its body passes through unchanged, such as a handle."""
    for operator in subgraph.operators:
        number = operator.options.get("body_subgraph_index", 0)
        if operator.type == "WHILE" and 0 < number < len(model.subgraphs):
            body = model.subgraphs[number]
            carried = zip(operator.inputs, body.inputs, body.outputs, operator.outputs, strict=False)
            for given, body_input, body_output, result in carried:
                if body_input == body_output and result != OMITTED:
                    yield given, result


def widened_states(subgraph: Subgraph) -> dict[int, FileTensor]:
    """The variable tensors that a float16 model initialises with a DEQUANTIZE, which takes effect in the first run."""
    states = {}
    for operator in subgraph.operators:
        ends = (*operator.inputs, *operator.outputs)
        if operator.type == "DEQUANTIZE" and len(ends) == 2 and OMITTED not in ends:
            first, state = (subgraph.tensors[index] for index in ends)
            if state.variable and first.data is not None and first.dtype == np.float16:
                states[ends[1]] = replace(state, shape=first.shape, data=first.data.astype(state.dtype))
    return states


def first_values(model: Model, number: int) -> dict[Key, FileTensor] | None:
    """What an initialising subgraph assigns, or None if it does anything but assign constants."""
    if not 0 < number < len(model.subgraphs):
        return None
    subgraph = model.subgraphs[number]
    keys, values = handles(subgraph), {}
    for operator in subgraph.operators:
        if operator.type == "VAR_HANDLE":
            continue
        if operator.type != "ASSIGN_VARIABLE" or len(operator.inputs) != 2:
            return None
        handle, value = operator.inputs
        if handle not in keys or subgraph.tensors[value].data is None:
            return None
        values[keys[handle]] = subgraph.tensors[value]
    return values


def variables(model: Model, main: Subgraph) -> dict[Key, FileTensor]:
    """Each variable of an outermost graph as a tensor: its type, and its first value if the file gives one."""
    keys, states = handles(main), {}
    for operator in main.operators:
        if operator.type in ("READ_VARIABLE", "ASSIGN_VARIABLE") and operator.inputs and operator.inputs[0] in keys:
            value = (*operator.inputs, *operator.outputs)[-1]
            states[keys[operator.inputs[0]]] = replace(main.tensors[value], data=None)
    # Signatures share their variables, so the one that initialises them may be another.
    calls = (each for subgraph in model.subgraphs for each in subgraph.operators if each.type == "CALL_ONCE")
    own = [each for each in main.operators if each.type == "CALL_ONCE"]
    for number in (each.options.get("init_subgraph_index", 0) for each in (*calls, *own)):
        for key, first in (first_values(model, number) or {}).items():
            states[key] = replace(first, quantization=states.get(key, first).quantization)
    return {key: replace(tensor, name=key[1], variable=True, signature=None) for key, tensor in states.items()}
