"""Tree ensembles, in both of ONNX's encodings, as the core's one op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import chosen, require
from headrace.formats.onnx.read.ml.scores import (
    POST_TRANSFORMS,
    class_labels,
    feature_rows,
    transformed,
)
from headrace.formats.onnx.read.ops.features import converts_ml
from headrace.formats.onnx.read.ops.operands import Ints, as_type
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import zeros_like
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array
from headrace.ops import trees
from headrace.ops.operands import apply
from headrace.ops.state.storage import frozen

# As TreeEnsemble numbers them.
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_MODES = {f"BRANCH_{x}": i for i, x in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))}
_MODES["LEAF"] = _LEAF
_AGGREGATES: dict[str, trees.Aggregate] = {
    "AVERAGE": "sum",
    "SUM": "sum",
    "MIN": "min",
    "MAX": "max",
}

_HIT_RATES = ("nodes_hitrates", "nodes_hitrates_as_tensor")  # hints for a runtime's layout


class _Branches(NamedTuple):
    """A column for each field. A child is a branch's number, or the complement of a leaf's."""

    modes: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    true: Array
    false: Array


class _Votes(NamedTuple):
    """The weights that leaves give to targets."""

    leaves: Array
    targets: Array
    weights: Array


class _Forest(NamedTuple):
    roots: Array
    branches: _Branches
    votes: _Votes
    leaf_count: int

    def scores(self, x: Tensor, targets: int, aggregate_function: str) -> Tensor:
        """A target that no leaf votes for gets 0."""
        x, aggregate = feature_rows(x), chosen(_AGGREGATES, aggregate_function, "aggregate")
        x = x.astype(FLOAT64) if self.branches.thresholds.dtype == FLOAT64 else x
        tables = (self.roots.astype(INT32), *self._tests(x), *self._leaves(x, targets, aggregate))
        y = apply(trees.TreeEnsemble(aggregate, targets, *map(frozen, tables)), x)
        if aggregate != "sum":
            return maths.where(maths.equal(y, trees.NEUTRAL[aggregate]), 0, y)
        return y / len(self.roots) if aggregate_function == "AVERAGE" else y

    def _tests(self, x: Tensor) -> tuple[Array, Array]:
        """Every comparison as <= or ==, by moving its threshold and swapping its children."""
        modes, features, thresholds, missing_is_true, true, false = self.branches
        require(np.isin(modes, range(_MEMBER)).all(), "an unknown mode of a node")
        thresholds = thresholds.astype(x.dtype)
        below = np.where(thresholds == -np.inf, np.nan, np.nextafter(thresholds, -np.inf))
        swapped = np.isin(modes, (_GTE, _GT, _NEQ)) & ~np.isnan(thresholds) | (modes == _NEQ)
        missing_passes = ((missing_is_true != 0) | (modes == _NEQ)) != swapped
        flags = missing_passes * trees.NAN_PASSES + np.isin(modes, (_EQ, _NEQ)) * trees.TESTS_EQUAL
        children = np.where(swapped, [true, false], [false, true])
        require(features.max(initial=0) < 2**31, "a feature beyond int32")
        branches = np.stack([features, flags, *children], axis=1).astype(INT32)
        return branches, np.where(np.isin(modes, (_LT, _GTE)), below, thresholds)

    def _leaves(self, x: Tensor, count: int, aggregate: trees.Aggregate) -> tuple[Array, Array]:
        """Each leaf's first target, and its weights from there on."""
        leaves, targets, weights = self.votes
        if ((targets < 0) | (targets >= count)).any():
            raise UnsupportedError(f"a leaf votes for a target that is not among the {count}.")
        firsts = np.full(self.leaf_count, count)
        np.minimum.at(firsts, leaves, targets)
        width = int((targets - firsts[leaves]).max(initial=0)) + 1
        firsts = np.minimum(firsts, count - width)
        table = np.full((self.leaf_count, width), trees.NEUTRAL[aggregate], x.dtype)
        places = leaves, targets - firsts[leaves]
        trees.COMBINE[aggregate].at(table, places, weights.astype(x.dtype))
        return firsts.astype(INT32), table


def _floats(listed: Sequence[float], tensor: Array | None) -> Array:
    return np.array(listed, FLOAT32) if tensor is None else tensor.ravel()


def _columns(*columns: Any) -> list[Array]:
    arrays = [np.ravel(x) if isinstance(x, np.ndarray) else np.array(x, INT64) for x in columns]
    if len({len(x) for x in arrays}) > 1:
        raise UnsupportedError("the lists that describe its trees differ in length.")
    return arrays


def _by_ids(
    *votes: Any,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Sequence[str],
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Array | None = None,
) -> _Forest:
    """The older encoding, which knows a node by its tree and its id. A tree's first is its root."""
    codes = {word: chosen(_MODES, word, "mode") for word in set(nodes_modes)}
    tree_ids, ids, modes, *fields, true, false = _columns(
        *(nodes_treeids, nodes_nodeids, [codes[word] for word in nodes_modes], nodes_featureids),
        _floats(nodes_values, nodes_values_as_tensor),
        nodes_missing_value_tracks_true or [0] * len(nodes_modes),
        *(nodes_truenodeids, nodes_falsenodeids),
    )
    is_leaf = modes == _LEAF
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    known = dict(zip(zip(nodes_treeids, nodes_nodeids, strict=True), numbers.tolist(), strict=True))
    require(len(known) == len(ids), "a tree that gives one id to two nodes")

    def numbered(of_trees: Array, nodes: Array) -> Array:
        try:
            keys = zip(of_trees.tolist(), nodes.tolist(), strict=True)
            return np.array([known[key] for key in keys], INT64)
        except KeyError as error:
            raise UnsupportedError("tree {} has no node {}.".format(*error.args[0])) from None

    children = (numbered(tree_ids[~is_leaf], side[~is_leaf]) for side in (true, false))
    branches = _Branches(*(column[~is_leaf] for column in (modes, *fields)), *children)
    voting_trees, voting_nodes, targets, weights = _columns(*votes)
    voters = numbered(voting_trees, voting_nodes)
    counted = voters < 0  # old exporters give weights to branches too
    roots = numbers[np.sort(np.unique(tree_ids, return_index=True)[1])]
    counted_votes = _Votes(~voters[counted], targets[counted], weights[counted])
    return _Forest(roots, branches, counted_votes, int(is_leaf.sum()))


@converts_ml("TreeEnsembleRegressor", ignoring=_HIT_RATES)
def tree_regressor(
    x: Tensor,
    *,
    n_targets: int,
    target_ids: Ints,
    target_nodeids: Ints,
    target_treeids: Ints,
    aggregate_function: str = "SUM",
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Array | None = None,
    **nodes: Any,
) -> Tensor:
    weights = _floats(target_weights, target_weights_as_tensor)
    forest = _by_ids(target_treeids, target_nodeids, target_ids, weights, **nodes)
    y = forest.scores(x, n_targets, aggregate_function)
    y = _offset(y, _floats(base_values, base_values_as_tensor), n_targets)
    return transformed(y, post_transform).astype(FLOAT32)


def _offset(scores: Tensor, base: Array, count: int) -> Tensor:
    require(len(base) in (0, count), f"{len(base)} base values for {count} scores")
    return scores + base.astype(scores.dtype) if len(base) else scores


@converts_ml("TreeEnsembleClassifier", ignoring=_HIT_RATES)
def tree_classifier(
    x: Tensor,
    *,
    class_ids: Ints,
    class_nodeids: Ints,
    class_treeids: Ints,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> list[Tensor]:
    """Where two classes share one score, it is the second's probability or its margin.

    Exporters file it under the first class. Filed under the second, it leaves the first 0.
    """
    labels = class_labels(classlabels_int64s, classlabels_strings)
    weights = _floats(class_weights, class_weights_as_tensor)
    base = _floats(base_values, base_values_as_tensor)
    if len(labels) != 2 or len(set(class_ids)) != 1:
        forest = _by_ids(class_treeids, class_nodeids, class_ids, weights, **nodes)
        scores = _offset(forest.scores(x, len(labels), "SUM"), base, len(labels))
        winner = reductions.argmax(scores, 1)
        return [take(labels, winner), transformed(scores, post_transform).astype(FLOAT32)]
    require(
        post_transform in ("NONE", "LOGISTIC"), f"{post_transform} of one score for two classes"
    )
    require(class_ids[0] in (0, 1), f"a vote for class {class_ids[0]} of two")
    require(class_ids[0] == 0 or not len(base), "a base value for a class without votes")
    forest = _by_ids(class_treeids, class_nodeids, [0] * len(class_ids), weights, **nodes)
    score = _offset(forest.scores(x, 1, "SUM"), base, 1)
    is_probability = post_transform == "NONE" and bool((weights >= 0).all())
    winner = (score[:, 0] > (0.5 if is_probability else 0)).astype(INT64)
    other = zeros_like(score) if class_ids[0] else 1 - score if is_probability else -score
    scores = concat([other, score], axis=1)
    return [take(labels, winner), transformed(scores, post_transform).astype(FLOAT32)]


@converts_ml("TreeEnsemble", ignoring=_HIT_RATES)
def tree_ensemble(
    x: Tensor,
    *,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    tree_roots: Ints,
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    post_transform: int = 0,
) -> Tensor:
    *fields, true, true_is_leaf, false, false_is_leaf = _columns(
        *(nodes_modes, nodes_featureids, nodes_splits),
        nodes_missing_value_tracks_true or [0] * len(nodes_featureids),
        *(nodes_truenodeids, nodes_trueleafs, nodes_falsenodeids, nodes_falseleafs),
    )
    targets, weights = _columns(leaf_targetids, leaf_weights)
    roots = np.array(tree_roots, INT64)
    numbers = np.concatenate([true, false, roots])
    require(((numbers >= 0) & (numbers < 2**31)).all(), "a node's number outside 0..2**31")
    children = np.where(true_is_leaf, ~true, true), np.where(false_is_leaf, ~false, false)
    branches = _without_sets(_Branches._make([*fields, *children]), _floats((), membership_values))
    forest = _Forest(
        roots, branches, _Votes(np.arange(len(targets)), targets, weights), len(targets)
    )
    require(0 <= aggregate_function < len(_AGGREGATES), f"the aggregate {aggregate_function}")
    require(0 <= post_transform < len(POST_TRANSFORMS), f"the post_transform {post_transform}")
    y = forest.scores(x, n_targets, list(_AGGREGATES)[aggregate_function])
    return as_type(transformed(y, list(POST_TRANSFORMS)[post_transform]), x)


def _without_sets(branches: _Branches, members: Array) -> _Branches:
    """Each test of membership as a chain of equalities. A NaN ends each set among `members`."""
    tests = np.flatnonzero(branches.modes == _MEMBER)
    if not len(tests):
        return branches
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    require(len(sets) >= len(tests), "a test of membership without its set")
    rows = [list(row) for row in zip(*(column.tolist() for column in branches), strict=True)]
    for at, values in zip(tests, sets, strict=False):
        _, feature, _, missing_is_true, true, following = rows[at]
        first, *others = values[~np.isnan(values)].tolist() or [math.nan]
        for value in others:
            rows.append([_EQ, feature, value, 0, true, following])
            following = len(rows) - 1
        rows[at] = [_EQ, feature, first, missing_is_true, true, following]
    columns = zip(zip(*rows, strict=True), branches, strict=True)
    return _Branches(*(np.array(new, old.dtype) for new, old in columns))
