"""An ensemble of decision trees, as one op."""

from __future__ import annotations

import functools
import math
from dataclasses import field
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable_by_identity
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32, Array
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType

if TYPE_CHECKING:
    from headrace.functional.backward import Backward
    from headrace.functional.tensor import Tensor

Aggregate: TypeAlias = Literal["sum", "min", "max"]

NEUTRAL = {"sum": 0.0, "min": math.inf, "max": -math.inf}
COMBINE: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}

# The flags of a branch. Without them it tests `feature <= threshold`, which a NaN fails.
NAN_PASSES, TESTS_EQUAL = 1, 2

_WALKS_AT_ONCE = 1 << 18


@immutable_by_identity
class TreeEnsemble(Op):
    """Takes [rows, features], and combines the leaves that each row reaches into [rows, targets].

    A node is a branch's number, or the complement of a leaf's. Branches may share a child. Leaves
    are combined in the order of their trees, so both back ends round alike.
    """

    aggregate: Aggregate
    targets: int
    roots: Array = field(repr=False)  # [trees]
    branches: Array = field(repr=False)  # [branches, 4]: feature, flags, node if failed, if passed
    thresholds: Array = field(repr=False)  # [branches]
    first_targets: Array = field(repr=False)  # [leaves]
    leaves: Array = field(repr=False)  # [leaves, width]: weights, from the first target on
    name = "tree_ensemble"
    batch_axes = slice(1)
    batch_rule_is_exact = True

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        if self._fault:
            check.fail(f"{self._fault}.")
        if x.dtype != self.leaves.dtype:
            check.fail(f"its trees take {self.leaves.dtype}, not {x}.")
        rows, features = check.rank(x, 2)
        needed = int(self.branches[:, 0].max(initial=0)) + 1
        check.at_least(features, needed, lambda: f"its trees read {needed} features, unlike {x}.")
        return x.with_dims((rows, self.targets))

    @functools.cached_property
    def _fault(self) -> str | None:
        """What is wrong with the tables. Generated code relies on this check."""
        roots, branches, firsts, leaves = self.roots, self.branches, self.first_targets, self.leaves
        if not (
            (roots.ndim, self.thresholds.ndim, leaves.ndim) == (1, 1, 2)
            and (branches.shape, firsts.shape) == ((self.thresholds.size, 4), leaves.shape[:1])
            and roots.dtype == branches.dtype == firsts.dtype == INT32
            and self.thresholds.dtype == leaves.dtype in (FLOAT32, FLOAT64)
            and roots.size
            and leaves.size
        ):
            return "the tables of its trees are empty, or do not fit each other"
        nodes = np.concatenate([roots, branches[:, 2:].ravel()])
        if nodes.min() < -len(leaves) or nodes.max() >= len(branches):
            return "a tree leads to a node that does not exist"
        if (branches[:, :2] < 0).any() or (branches[:, 1] > NAN_PASSES | TESTS_EQUAL).any():
            return "a branch has a negative feature or an unknown test"
        if firsts.min() < 0 or int(firsts.max()) + leaves.shape[1] > self.targets:
            return "a leaf lies outside the targets"
        return "a tree has a cycle" if _has_cycle(branches[:, 2:]) else None

    def evaluate(self, x: Array) -> Array:
        y = np.full((len(x), self.targets), NEUTRAL[self.aggregate], x.dtype)
        step, span = max(_WALKS_AT_ONCE // len(self.roots), 1), np.arange(self.leaves.shape[1])
        for start in range(0, len(x), step):
            part = y[start : start + step]
            rows = np.arange(len(part))[:, None]
            for reached in self._leaves_reached(x[start : start + step]):
                places = rows, self.first_targets[reached, None] + span
                part[places] = COMBINE[self.aggregate](part[places], self.leaves[reached])
        return y

    def _leaves_reached(self, x: Array) -> Array:
        """[trees, rows]"""
        nodes = np.repeat(self.roots, len(x))
        walking = np.flatnonzero(nodes >= 0)
        while len(walking):
            features, flags, failed, passed = self.branches[nodes[walking]].T
            values, thresholds = x[walking % len(x), features], self.thresholds[nodes[walking]]
            passes = np.where(flags & TESTS_EQUAL, values == thresholds, values <= thresholds)
            passes |= np.isnan(values) & (flags & NAN_PASSES != 0)
            nodes[walking] = np.where(passes, passed, failed)
            walking = walking[nodes[walking] >= 0]
        return ~nodes.reshape(len(self.roots), len(x))

    def vjp(self, b: Backward, dy: Tensor, y: Tensor, x: Tensor) -> None:
        """The result is constant between thresholds."""


def _has_cycle(children: Array) -> bool:
    """Takes away the branches without a parent, level by level. A cycle's are left."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    level = np.flatnonzero(parents == 0)
    while len(level):
        below = children[level]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    return bool(parents.any())
