"""A model as its author thinks of it: a tree of modules, some of which repeat."""

from engine.modules.groups import Group, GroupKind, Tree
from engine.modules.paths import ROOT, is_inside, module_paths, parent_of, path_finder
from engine.modules.trees import module_tree, partition_tree

__all__ = [
    "ROOT",
    "Group",
    "GroupKind",
    "Tree",
    "is_inside",
    "module_paths",
    "module_tree",
    "parent_of",
    "partition_tree",
    "path_finder",
]
