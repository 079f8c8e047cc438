"""A tree ensemble, as the TreeEnsembleRegressor of `ai.onnx.ml`."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.formats.onnx.write.network import Network, Wire
from headrace.formats.onnx.write.registry import exports
from headrace.functional.tensor import Node
from headrace.ir.dtypes import FLOAT32
from headrace.ops.trees import NAN_PASSES, NEUTRAL, TESTS_EQUAL, TreeEnsemble


@exports("tree_ensemble")
def tree_ensemble(net: Network, node: Node, op: TreeEnsemble, x: Wire) -> Wire:
    """Where no leaf has a minimum or a maximum for a target, ONNX gives 0, as the reader does."""
    if x.dtype != FLOAT32:
        raise UnsupportedError("its trees are exported only in float32")
    branches, thresholds = op.branches.tolist(), op.thresholds.tolist()
    nodes, votes = [], []
    for tree, root in enumerate(op.roots.tolist()):
        order, ids = [root], {root: 0}
        for own, at in enumerate(order):  # it grows as children are found
            if at < 0:
                nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
                weights, first = op.leaves[~at], int(op.first_targets[~at])
                for i in np.flatnonzero(weights != NEUTRAL[op.aggregate]).tolist():
                    votes.append((tree, own, first + i, float(weights[i])))
                continue
            feature, flags, *children = branches[at]
            for child in children:
                if ids.setdefault(child, len(order)) == len(order):
                    order.append(child)
            mode = "BRANCH_EQ" if flags & TESTS_EQUAL else "BRANCH_LEQ"
            test = mode, feature, thresholds[at], flags & NAN_PASSES
            nodes.append((tree, own, *test, ids[children[0]], ids[children[1]]))
    if not votes:
        raise UnsupportedError("no leaf of its trees has a weight")
    node_fields = ["treeids", "nodeids", "modes", "featureids", "values"]
    node_fields += ["missing_value_tracks_true", "falsenodeids", "truenodeids"]
    names = [f"nodes_{field}" for field in node_fields]
    names += [f"target_{field}" for field in ("treeids", "nodeids", "ids", "weights")]
    columns = map(list, (*zip(*nodes, strict=True), *zip(*votes, strict=True)))
    options: dict[str, Any] = {"n_targets": op.targets, "aggregate_function": op.aggregate.upper()}
    options |= dict(zip(names, columns, strict=True))
    return net.add("ai.onnx.ml.TreeEnsembleRegressor", x, dtype=FLOAT32, **options)
