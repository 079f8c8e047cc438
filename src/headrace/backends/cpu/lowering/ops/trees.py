"""Lowers a tree ensemble."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels import trees
from headrace.backends.cpu.lowering.context import Context
from headrace.backends.cpu.lowering.registry import lowers
from headrace.backends.cpu.vm.memory import aligned_copy
from headrace.compiler.plan import Step
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, Array
from headrace.ir.op import Op
from headrace.ops.trees import TreeEnsemble


@immutable
class NodeTable(Op):
    """The recipe of an ensemble's records, which a graph's plans share."""

    ensemble: TreeEnsemble
    name = "node_table"

    def evaluate(self) -> Array:
        return aligned_copy(trees.node_table(self.ensemble))


@lowers(TreeEnsemble, unless=lambda op, x: None if trees.fits_table(op) else "it is too large")
def tree_ensemble(context: Context, step: Step, op: TreeEnsemble, x: Tensor) -> None:
    flags = int(np.bitwise_or.reduce(op.branches[:, 1]))
    counts = len(op.roots), op.leaves.shape[1], op.targets
    kernel = trees.WalkTrees(x.dtype, op.aggregate, flags, *counts, *x.type.known_dims)
    leaf_bytes = len(op.leaves) * trees.record_words(x.dtype) * INT32.itemsize
    context.launch(
        kernel,
        context.pointer(x),
        context.constant(op.roots),
        context.moved(context.computed(NodeTable(op)), leaf_bytes),
        context.constant(op.leaves),
        context.allocate(step.outputs[0]),
    )
