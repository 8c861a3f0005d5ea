"""Resource variables. Each becomes a state operand, in the place of the first handle that names it."""

from dataclasses import replace

from engine.formats.tflite.records import Model, Subgraph, Tensor

Key = tuple[str, str]


def handles(subgraph: Subgraph) -> dict[int, Key]:
    """The variable that each handle stands for."""
    return {
        index: (operator.options.get("container", ""), operator.options.get("shared_name", ""))
        for operator in subgraph.operators
        if operator.type == "VAR_HANDLE"
        for index in operator.outputs
    }


def first_values(model: Model, number: int) -> dict[Key, Tensor] | None:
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


def variables(model: Model) -> dict[Key, Tensor]:
    """Each variable of the main graph as a tensor: its type, and its first value if the file gives one."""
    main = model.subgraphs[0]
    keys, found = handles(main), {}
    for operator in main.operators:
        if operator.type in ("READ_VARIABLE", "ASSIGN_VARIABLE") and operator.inputs and operator.inputs[0] in keys:
            value = (*operator.inputs, *operator.outputs)[-1]
            found[keys[operator.inputs[0]]] = replace(main.tensors[value], data=None)
    for number in {each.options.get("init_subgraph_index", 0) for each in main.operators if each.type == "CALL_ONCE"}:
        for key, first in (first_values(model, number) or {}).items():
            found[key] = replace(first, quantization=found.get(key, first).quantization)
    return {key: replace(tensor, name=key[1], variable=True, signature=None) for key, tensor in found.items()}
