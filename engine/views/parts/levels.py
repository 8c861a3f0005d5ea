"""Divides a tree of groups into drawings that each fit a screen.

A *level* is the inside of one group. Some groups in it are drawn open, and each of the others is one closed box, which
leads to a level of its own.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property

from engine.ir import OperationIndex
from engine.modules import Group, GroupKind, Tree
from engine.modules.likeness import family

# Heights in a drawing, in pixels. They are added up as if nothing stood side by side.
OPERATION, CLOSED, FRAME = 88, 54, 34
SCREEN = 620  # what is left of one between the inputs and the outputs
WRAPPED = 860  # for a wrapper, since closed it would be nearly all that there is to see
WRAPPER_SHARE = 0.75  # of a level's operations
NEARLY_ALL = 0.9  # a group with this share is opened whatever its height


class Levels:
    def __init__(self, tree: Tree, hidden: Set[OperationIndex]) -> None:
        """`hidden` are the operations that take no room."""
        self.tree, self.hidden = tree, hidden
        self.sizes: dict[Group, int] = {}
        for group in reversed(list(tree.groups.values())):
            self.sizes[group] = self._own(group) + sum(self.sizes[child] for child in group.children)
        self._opened: dict[Group, set[Group]] = {}

    @cached_property
    def positions(self) -> Mapping[OperationIndex, int]:
        return {index: position for position, index in enumerate(self.tree.graph.operations)}

    def find(self, key: str) -> Group:
        """Another stage or plan may lack a module. Then it is the nearest one around it, and at last the root."""
        while key not in self.tree.groups and "/" in key:
            key = "M" + key[1:].rpartition("/")[0]
        return self.tree.groups.get(key, self.tree.root)

    def is_closed(self, group: Group, level: Group) -> bool:
        """A group of one operation is never closed: it is drawn as that operation."""
        if level not in self._opened:
            self._opened[level] = self._fitting(level)
        return self.sizes[group] > 1 and group not in self._opened[level]

    def has_frame(self, group: Group) -> bool:
        """Whether it needs one when it is open. Not if it is nearly all of its parent, or only wraps a run."""
        if self._only_wraps(group) and group.children[0].kind is GroupKind.RUN:
            return False
        return 1 < self.sizes[group] < NEARLY_ALL * self.sizes[self.tree.parents[group]]

    def sole_module(self, index: OperationIndex) -> str:
        """The name of the outermost module that has no other operation, if there is one."""
        trail = self.tree.trail(self.tree.group_of[index])[1:]
        return next((group.title for group in trail if group.is_module and self.sizes[group] == 1), "")

    def way(self, group: Group) -> list[Group]:
        """The levels from the root's down to the one in which the group is open."""
        levels = [self.tree.root]
        for inner in self.tree.trail(group)[1:]:
            if self.is_closed(inner, levels[-1]):
                levels.append(inner)
        return levels

    def trail(self, level: Group) -> list[Group]:
        """The levels that lead to this one, and then itself."""
        return [*self.way(self.tree.parents[level]), level] if level in self.tree.parents else [level]

    def entry(self, group: Group) -> Group:
        """The level that opening a group shows. A run that does not fit opens on its first module."""
        if group.kind is GroupKind.RUN and self._height(group) + self._growth(group.modules) > SCREEN:
            return group.modules[0] if self.sizes[group.modules[0]] > 1 else group
        return group

    def exit(self, level: Group) -> Group | None:
        """The level that closing this one goes back to."""
        run = self.run_of(level)
        trail = self.trail(run if run and self.entry(run) is not run else level)
        return trail[-2] if len(trail) > 1 else None

    def showing(self, group: Group) -> Group:
        """The level in which a group is best seen."""
        run = self.run_of(group)
        if run and self.entry(run) is not run:
            return group
        return self.exit(group) or group

    def run_of(self, module: Group) -> Group | None:
        outer = self.tree.parents.get(module) if module.is_module else None
        while outer and outer.kind is GroupKind.SECTION:
            outer = self.tree.parents[outer]
        return outer if outer and outer.kind is GroupKind.RUN else None

    def holder(self, index: OperationIndex, trail: Sequence[Group]) -> Group | None:
        """The closed box that an operation is in, seen from the last level of the trail that contains it."""
        groups = self.tree.trail(self.tree.group_of[index])
        level = next(level for level in reversed(trail) if level in groups)
        closed = [group for group in groups[groups.index(level) + 1 :] if self.is_closed(group, level)]
        if closed and closed[0].kind is GroupKind.SECTION:  # a module says more than a section's number
            return next((group for group in closed if self.run_of(group)), closed[0])
        return closed[0] if closed else None

    def __iter__(self) -> Iterator[Group]:
        """Every level that opening closed boxes can reach."""
        return (group for group in self.tree.groups.values() if self.way(group)[-1] is group)

    def _fitting(self, level: Group) -> set[Group]:
        """Opens the largest groups first, while there is room. Namesakes open together, and runs stay closed."""
        opened: set[Group] = set()
        height, waiting = self._height(level), self._families(level)
        while waiting:
            waiting.sort(key=lambda groups: sum(map(self.sizes.__getitem__, groups)))
            groups = waiting.pop()
            share = self.sizes[groups[0]] / self.sizes[level]
            room = WRAPPED if share >= WRAPPER_SHARE else SCREEN
            if share < WRAPPER_SHARE and self._only_wraps(groups[0]):
                continue  # it would show the same box under another name
            if share >= NEARLY_ALL or height + self._growth(groups) <= room:
                opened.update(groups)
                height += self._growth(groups)
                waiting += [inner for group in groups for inner in self._families(group)]
        return opened

    def _only_wraps(self, group: Group) -> bool:
        return any(self.sizes[child] == self.sizes[group] for child in group.children)

    def _families(self, group: Group) -> list[list[Group]]:
        found = defaultdict(list)
        for child in group.children:
            if self.sizes[child] > 1 and child.kind is not GroupKind.RUN:
                found[family(child.title) if child.is_module else child.kind].append(child)
        return list(found.values())

    def _growth(self, groups: Sequence[Group]) -> int:
        return sum(self._height(group) + FRAME - CLOSED for group in groups if self.sizes[group] > 1)

    def _height(self, group: Group) -> int:
        """With all of its children closed."""
        sizes = [self.sizes[child] for child in group.children]
        return OPERATION * (self._own(group) + sizes.count(1)) + CLOSED * sum(size > 1 for size in sizes)

    def _own(self, group: Group) -> int:
        return sum(index not in self.hidden for index in group.operations)
