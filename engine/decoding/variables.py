"""A TFLite decoder may keep its cache in resource variables. As inputs and outputs, they can stay in an arena."""

from dataclasses import replace

from engine.ir import Graph, Node, OperandIndex
from engine.ops.caches import extensions
from engine.passes.editing import Edit, only_user
from engine.runtime.session import variables_of

READ, ASSIGN = "tflite.ReadVariable", "tflite.AssignVariable"


def with_cache_ports(signatures: list[Graph]) -> list[Graph]:
    """A variable that is a cache in all these graphs becomes an input under its own name, and an output."""
    named = [(graph, {"/".join(key): index for key, index in variables_of(graph).items()}) for graph in signatures]
    caches = [name for name in named[0][1] if all(name in own and _is_cache(graph, own[name]) for graph, own in named)]
    return [_with_ports(graph, {name: own[name] for name in caches}) for graph, own in named]


def _with_ports(graph: Graph, variables: dict[str, OperandIndex]) -> Graph:
    edit, pasts, presents = Edit(graph), [], {}
    for name, index in variables.items():
        read, assign, *later = _users(graph, index)
        for node in (read, assign, *later):
            edit.replace(node.index)
        for node in later:
            edit.alias(node.output().index, assign.input(1).index)
        edit.operands[read.output().index] = replace(read.output(), name=name)
        pasts.append(read.output().index)
        presents[f"{name}/present"] = assign.input(1).index
    return edit.apply(
        inputs=(*graph.inputs, *pasts),
        outputs=(*map(edit.resolve, graph.outputs), *presents.values()),
        output_names=(*graph.output_names, *presents),
    )


def _users(graph: Graph, variable: OperandIndex) -> list[Node]:
    return [graph.node(index) for index in sorted(graph.uses[variable])]


def _is_cache(graph: Graph, variable: OperandIndex) -> bool:
    """Whether it starts as zeros, and a run reads it, updates it and assigns it once."""
    users, first = _users(graph, variable), graph.operands[variable].data
    if [node.type for node in users[:2]] != [READ, ASSIGN] or any(node.type != READ for node in users[2:]):
        return False
    past, present = users[0].output(), users[1].input(1)
    update = only_user(graph, past.index)
    is_update = update is not None and (past, present) in extensions(update)
    return is_update and len(past.shape) > 2 and (first is None or not first.any())
