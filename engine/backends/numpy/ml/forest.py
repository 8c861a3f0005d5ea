"""Decision trees as flat arrays. All rows walk down all trees together, one level at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.backends.numpy.kernels.generators import check_size
from engine.ir import Array

WALKS_AT_ONCE = 1 << 15  # pairs of a row and a tree, times the weights of a leaf
BYTES_PER_WALK = 128
SIDES = ("true", "false")

# Whether a branch's test holds if the feature is below its threshold, equal to it, above it, or NaN.
# The modes are in the order of their numbers in TreeEnsemble.
TESTS = {
    "BRANCH_LEQ": (1, 1, 0, 0),
    "BRANCH_LT": (1, 0, 0, 0),
    "BRANCH_GTE": (0, 1, 1, 0),
    "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 1, 0, 0),
    "BRANCH_NEQ": (1, 0, 1, 1),
    "BRANCH_MEMBER": (0, 1, 0, 0),  # a member of the branch's set counts as equal
}
MODES = {name: number for number, name in enumerate([*TESTS, "LEAF"])}
# In the order of their numbers in TreeEnsemble.
AGGREGATES: dict[str, np.ufunc] = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}


@dataclass(frozen=True)
class Forest:
    """A node is a branch's position if it is not negative. Otherwise it is `~position` of a leaf."""

    roots: Array
    features: Array
    thresholds: Array
    children: Array  # [branch, outcome], with the four outcomes of TESTS
    is_set: Array  # whether each branch tests membership
    members: Array  # `branch + 1j * value` for each member of a set
    targets: Array  # [leaf, entry]: the column that each weight goes to, or -1 as padding
    weights: Array

    def scores(self, rows: Array, columns: int, aggregate: str = "SUM") -> tuple[Array, Array]:
        """[row, column]: the combined weights, and whether any leaf gave that column a weight."""
        if self.features.max(initial=-1) >= rows.shape[1] or self.targets.max(initial=-1) >= columns:
            raise ValueError(f"its trees do not fit {rows.shape[1]} features and {columns} scores")
        combine = AGGREGATES[aggregate]
        shape = check_size((len(rows), columns + 1), rows.dtype)  # the last column takes the padding
        totals, reached = np.full(shape, 0 if combine is np.add else np.nan, rows.dtype), np.zeros(shape, bool)
        step = max(WALKS_AT_ONCE // (len(self.roots) * self.targets.shape[1]), 1)
        for first in range(0, len(rows), step):
            leaves = self._leaves(rows[first : first + step])
            starts = np.arange(first, first + len(leaves))[:, None, None] * shape[1]
            places = (starts + self.targets[leaves] % shape[1]).ravel()
            combine.at(totals.reshape(-1), places, self.weights[leaves].astype(rows.dtype, copy=False).ravel())
            reached.reshape(-1)[places] = True
        totals[~reached] = 0
        return totals[:, :-1] / (len(self.roots) if aggregate == "AVERAGE" else 1), reached[:, :-1]

    @property
    def scratch_bytes(self) -> int:
        return BYTES_PER_WALK * (max(WALKS_AT_ONCE, len(self.roots) * self.targets.shape[1]) + len(self.members))

    def _leaves(self, rows: Array) -> Array:
        """[row, tree]: the leaf at which each walk ends."""
        nodes = np.tile(self.roots, len(rows))
        walks = np.flatnonzero(nodes >= 0)
        while walks.size:
            branches = nodes[walks]
            values = rows[walks // len(self.roots), self.features[branches]]
            thresholds = self.thresholds[branches].astype(rows.dtype, copy=False)
            outcomes = (values >= thresholds).astype(np.intp) + (values > thresholds)
            if self.members.size:
                outcomes = np.where(self.is_set[branches], np.isin(branches + 1j * values, self.members), outcomes)
            outcomes[np.isnan(values)] = 3
            nodes[walks] = following = self.children[branches, outcomes]
            walks = walks[following >= 0]
        return ~nodes.reshape(len(rows), -1)


def from_node_lists(attributes: Mapping[str, Any], prefix: str) -> Forest:
    """The form of TreeEnsembleClassifier and TreeEnsembleRegressor. Their leaves' lists start with `prefix`."""
    trees, ids = _integers(attributes, "nodes_treeids"), _integers(attributes, "nodes_nodeids")
    modes = np.array([MODES[mode] for mode in attributes["nodes_modes"]], np.intp)
    is_leaf = modes == MODES["LEAF"]
    numbers = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)
    keys = trees + 1j * ids  # complex numbers sort as pairs
    order = np.argsort(keys)

    def find(tree_ids: Array, node_ids: Array) -> Array:
        wanted = tree_ids + 1j * node_ids
        positions = order.take(np.searchsorted(keys[order], wanted), mode="clip")
        if (keys[positions] != wanted).any():
            raise ValueError("its trees refer to a node that they do not list")
        return numbers[positions]

    sides = [find(trees[~is_leaf], _integers(attributes, f"nodes_{side}nodeids")[~is_leaf]) for side in SIDES]
    owners = find(_integers(attributes, f"{prefix}_treeids"), _integers(attributes, f"{prefix}_nodeids"))
    targets, weights = _integers(attributes, f"{prefix}_ids"), floats(attributes, f"{prefix}_weights")
    used = owners < 0  # some exporters give weights to branches too
    table = _leaf_table(is_leaf.sum(), ~owners[used], targets[used], weights[used])
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    return _forest(attributes, ~is_leaf, roots, modes, floats(attributes, "nodes_values"), sides, table)


def from_branch_lists(attributes: Mapping[str, Any]) -> Forest:
    """The form of TreeEnsemble, which lists branches and leaves apart."""
    sides = []
    for side in SIDES:
        positions = _integers(attributes, f"nodes_{side}nodeids")
        sides.append(np.where(_integers(attributes, f"nodes_{side}leafs"), ~positions, positions))
    table = _integers(attributes, "leaf_targetids")[:, None], attributes["leaf_weights"][:, None]
    roots, modes = _integers(attributes, "tree_roots"), attributes["nodes_modes"]
    return _forest(attributes, slice(None), roots, modes, attributes["nodes_splits"], sides, table)


def floats(attributes: Mapping[str, Any], name: str) -> Array:
    """A list of floats, which opset 3 may give as a tensor of float64 instead."""
    return np.ravel(attributes.get(f"{name}_as_tensor", np.asarray(attributes.get(name, ()), np.float32)))


def _integers(attributes: Mapping[str, Any], name: str) -> Array:
    return np.asarray(attributes[name], np.int64)


def _leaf_table(count: int, leaves: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """Each leaf's targets and weights as a row, padded to the longest."""
    order = np.argsort(leaves, kind="stable")
    leaves = leaves[order]
    entries = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
    shape = check_size((count, entries.max(initial=0) + 1), targets.dtype)
    padded_targets, padded_weights = np.full(shape, -1, np.int32), np.zeros(shape, weights.dtype)
    padded_targets[leaves, entries], padded_weights[leaves, entries] = targets[order], weights[order]
    return padded_targets, padded_weights


def _forest(
    attributes: Mapping[str, Any],
    branches: Array | slice,
    roots: Array,
    modes: Array,
    thresholds: Array,
    sides: list[Array],
    leaves: tuple[Array, Array],
) -> Forest:
    """`branches` picks the branches from the lists that have an entry for each node."""
    holds = np.array(list(TESTS.values()), bool)[modes[branches]]
    if len(missing_is_true := attributes.get("nodes_missing_value_tracks_true", ())):
        holds[:, 3] |= np.asarray(missing_is_true, bool)[branches]
    children = np.where(holds, sides[0][:, None], sides[1][:, None])
    features, is_set = _integers(attributes, "nodes_featureids")[branches], modes[branches] == MODES["BRANCH_MEMBER"]
    values = np.ravel(attributes.get("membership_values", ()))
    ends = np.isnan(values)  # a NaN ends each set
    members = np.flatnonzero(is_set)[np.cumsum(ends)[~ends]] + 1j * values[~ends]
    _check_depth(roots, children)
    return Forest(roots, features, thresholds[branches], children, is_set, members, *leaves)


def _check_depth(roots: Array, children: Array) -> None:
    level = roots
    for _ in range(len(children) + 1):
        level = np.unique(children[level[level >= 0]])
        if not level.size:
            return
    raise ValueError("its trees have a cycle")
