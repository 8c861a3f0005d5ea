"""Groups the loose operations beside a model's modules, such as those that make its attention mask."""

from collections.abc import Iterator, Set
from dataclasses import replace

from engine.ir import PERMUTE, Graph, OperationIndex
from engine.modules import Group, GroupKind, Tree

FEWEST = 6  # operations in a chain that is worth a box


def with_chains(tree: Tree, hidden: Set[OperationIndex]) -> Tree:
    """Each chain becomes a section. Only the root is searched, and the modules that hold most of it."""

    def regrouped(group: Group) -> Group:
        main = max(group.children, key=lambda child: len(child.members), default=None)
        if main is None or not group.is_module or 2 * len(group.operations) > len(group.members):
            return group
        is_wrapper = 2 * len(main.members) > len(tree.root.members)
        children = [regrouped(child) if child is main and is_wrapper else child for child in group.children]
        loose = [index for index in group.operations if index not in hidden]
        chains = [_section(tree.graph, chain) for chain in _connected(tree.graph, loose) if len(chain) >= FEWEST]
        taken = {index for chain in chains for index in chain.operations}
        operations = tuple(index for index in group.operations if index not in taken)
        return replace(group, operations=operations, children=(*children, *chains))

    return replace(tree, root=regrouped(tree.root))


def _connected(graph: Graph, operations: list[OperationIndex]) -> Iterator[list[OperationIndex]]:
    joined: dict[OperationIndex, set[OperationIndex]] = {}
    for index in operations:
        chain = {index}.union(*(joined[earlier] for earlier in graph.predecessors[index] if earlier in joined))
        joined.update(dict.fromkeys(chain, chain))
    for first in operations:
        if first == min(joined[first]):
            yield [index for index in operations if index in joined[first]]


def _section(graph: Graph, chain: list[OperationIndex]) -> Group:
    types = [type for index in chain if (type := graph.operations[index].type) != PERMUTE] or [PERMUTE]
    return Group(f"S{min(chain)}", GroupKind.SECTION, f"{types[0]} … {types[-1]}", tuple(chain))
