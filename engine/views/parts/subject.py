"""The subject of a view: one graph, and the plan that it belongs to.

Views name things by *key*: `@3` is an operation, `%7` an operand, and any other a `Group`, such as `M:encoder`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from engine.compiler.blueprint import Blueprint
from engine.ir import PERMUTE, Graph, OperandIndex, OperationIndex
from engine.modules import GroupKind, Tree, module_tree, partition_tree
from engine.reasons import critical_path
from engine.views.parts.chains import with_chains
from engine.views.parts.colors import CHANGED, NEUTRAL, PERMUTE_COLOR, backend_color
from engine.views.parts.levels import Levels

MOST_NEIGHBOURS = 150
TINY, SMALL = 20, 40  # operations. A tiny graph opens flat, and so does a small one unless it is mostly one run
HUGE = 800  # operations; Graphviz takes seconds beyond this, so a larger graph is never drawn flat


@dataclass(frozen=True, eq=False)
class Subject:
    """`graph` is any stage of `plan`, from the file's graph to the lowered one. A body or a bare graph has no plan."""

    graph: Graph
    plan: Blueprint | None = None
    changed: frozenset[OperationIndex] = frozenset()  # what the last pass added or rewrote

    @classmethod
    def of(cls, shown: "Graph | Blueprint | Subject") -> "Subject":
        if isinstance(shown, Subject):
            return shown
        return cls(shown.graph, shown) if isinstance(shown, Blueprint) else cls(shown)

    @property
    def placed(self) -> Blueprint | None:
        """The plan, if this graph comes after placement, so that its operations have backends and times."""
        plan = self.plan
        return plan if plan and self.graph in (plan.graph, plan.candidates.units.graph) else None

    @cached_property
    def unit_of(self) -> Mapping[int, OperationIndex]:
        """The plan's step for each operation that is a step, or was fused or folded into one."""
        if self.plan is None:
            return {}
        steps = self.plan.graph.operations
        members: dict[int, OperationIndex] = {
            member.index: index for index, unit in self.plan.lowered.units.items() for member in unit.members
        }
        folded = {origin.index: index for index, operation in steps.items() for origin in operation.origins}
        return {**folded, **members, **{index: index for index in steps}}

    @cached_property
    def constant_chains(self) -> tuple[set[OperationIndex], set[OperandIndex]]:
        return constant_chains(self.graph)

    @cached_property
    def critical_path(self) -> frozenset[OperationIndex]:
        return frozenset(critical_path(self.placed) if self.placed else ())

    @cached_property
    def tree(self) -> Tree:
        """This graph's operations by module."""
        plan = self.plan
        if plan is None:
            return module_tree(self.graph)
        if self.graph is plan.graph:
            return plan.tree
        return module_tree(self.graph, plan.model, plan.candidates.units.source if self.placed else None)

    @cached_property
    def module_levels(self) -> Levels:
        return Levels(with_chains(self.tree, self.constant_chains[0]), self.constant_chains[0])

    @cached_property
    def partition_levels(self) -> Levels:
        """Only for a graph that is placed."""
        assert self.placed
        return Levels(partition_tree(self.graph, self.placed.partitions), self.constant_chains[0])

    @cached_property
    def is_small(self) -> bool:
        """Whether it opens flat. Permutes do not count, so that a pin does not change that."""
        units = self.placed.lowered.units if self.placed else None
        shown = [index for index in units or self.graph.operations if index not in self.constant_chains[0]]
        count = len(shown)
        unfused = sum(len(units[index].members) for index in shown) if units else count
        if unfused <= TINY or count > SMALL:
            return unfused <= TINY
        runs = [len(group.members) for group in self.tree.groups.values() if group.kind is GroupKind.RUN]
        return max(runs, default=0) < 0.75 * count

    @cached_property
    def stages(self) -> list["Subject"]:
        """The plan's graphs, from the lowered one back to the file's."""
        plan = self.plan
        return [Subject.of(plan), *(Subject(s.graph, plan) for s in reversed(plan.candidates.stages))] if plan else []

    def readers(self, constant: OperandIndex) -> list[OperationIndex]:
        """The operations that a constant ends up in, after any that only compute other constants from it."""
        graph, (chains, _) = self.graph, self.constant_chains
        reached, waiting = set(), list(graph.uses[constant])
        while waiting:
            if (index := waiting.pop()) not in reached:
                reached.add(index)
                if index in chains:
                    waiting += [user for written in graph.operations[index].writes for user in graph.uses[written]]
        return sorted({self.unit_of.get(index, index) for index in reached - chains} | reached - chains)

    def is_permute(self, index: OperationIndex) -> bool:
        return self.placed is not None and index not in self.placed.lowered.units

    def label(self, index: OperationIndex) -> str:
        return self.placed.lowered.label(index) if self.placed else self.graph.operations[index].type

    def owner(self, index: OperationIndex) -> str:
        """The operation's entry in the legend, which is usually its backend's name."""
        if self.placed:
            return PERMUTE if self.is_permute(index) else self.placed.lowered.backends[index].name
        return "added or rewritten" if index in self.changed else ""

    def color(self, index: OperationIndex) -> str:
        if self.placed:
            return PERMUTE_COLOR if self.is_permute(index) else backend_color(self.owner(index))
        return CHANGED if index in self.changed else NEUTRAL

    def operand_name(self, index: OperandIndex) -> str:
        graph = self.graph
        return graph.output_names[graph.outputs.index(index)] if index in graph.outputs else graph.operands[index].name


def is_huge(graph: Graph) -> bool:
    return len(graph.operations) > HUGE and len(graph.operations) - len(constant_chains(graph)[0]) > HUGE


def constant_chains(graph: Graph) -> tuple[set[OperationIndex], set[OperandIndex]]:
    """Returns the operations that read only constants, and all constant operands, including their outputs."""
    constants = {index for index, operand in graph.operands.items() if operand.constant}
    outputs, chains = set(graph.outputs), set()
    for index, operation in graph.operations.items():
        if operation.reads and constants.issuperset(operation.reads) and outputs.isdisjoint(operation.writes):
            chains.add(index)
            constants.update(operation.writes)
    return chains, constants


def operation_in(key: str | None) -> OperationIndex | None:
    number = _number_in(key, "@")
    return None if number is None else OperationIndex(number)


def operand_in(key: str | None) -> OperandIndex | None:
    number = _number_in(key, "%")
    return None if number is None else OperandIndex(number)


def _number_in(key: str | None, prefix: str) -> int | None:
    if key and key.startswith(prefix) and key[1:].isdecimal() and len(key) < 12:
        return int(key[1:])
    return None


def touching(graph: Graph, key: str | None) -> list[OperationIndex]:
    """The operation that a key names, or the def and uses of the operand that it names."""
    operation, operand = operation_in(key), operand_in(key)
    if operation is not None and operation in graph.operations:
        return [operation]
    if operand is not None and operand in graph.operands:
        return ([graph.defs[operand]] if operand in graph.defs else []) + sorted(graph.uses[operand])
    return []


def bodies_of(graph: Graph, index: OperationIndex) -> dict[str, Graph]:
    """An operation's bodies, by a title that is unique in the graph, such as `then_branch of @3 If`."""
    return {f"{name} of {index} {graph.operations[index].type}": body for name, body in graph.bodies(index).items()}


def neighbourhood(graph: Graph, key: str, radius: int) -> set[OperationIndex]:
    """The operations within `radius` edges upstream or downstream of the key. If too many, it keeps the nearest."""
    reached = dict.fromkeys(touching(graph, key))
    upstream, downstream = list(reached), list(reached)
    for _ in range(radius):
        upstream = [earlier for index in upstream for earlier in graph.predecessors[index] if earlier not in reached]
        written = (operand for index in downstream for operand in graph.operations[index].writes)
        downstream = [later for operand in written for later in sorted(graph.uses[operand]) if later not in reached]
        upstream, downstream = (list(dict.fromkeys(side))[:MOST_NEIGHBOURS] for side in (upstream, downstream))
        reached.update(dict.fromkeys(upstream + downstream))
    return set(list(reached)[:MOST_NEIGHBOURS])
