"""The recipes that prepare the weights of integer products."""

from __future__ import annotations

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import INT32, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType


@immutable
class ColumnSums(Op):
    """`factor` times the sum of each column of weights, less their offsets."""

    offsets: tuple[int, ...]
    factor: int = 1
    name = "column_sums"

    def infer(self, check: Checker, weights: TensorType) -> TensorType:
        return TensorType(INT32, weights.known_dims[-1:])

    def evaluate(self, weights: Array) -> Array:
        sums = weights.sum(tuple(range(weights.ndim - 1)), INT32)
        depth = weights.size // weights.shape[-1]
        return np.asarray((sums - depth * np.array(self.offsets)) * self.factor).astype(INT32)


@immutable
class CentreWeights(Packing):
    """Makes a matrix of bytes less their offsets, in which zeros fill each run up to whole steps.

    A run is the part of the depth that lies together in the left operand.
    """

    offsets: tuple[int, ...]  # one for all columns, or one for each
    dtype: DType
    run: int
    depth_per_lane: int
    name = "centre_weights"

    def evaluate(self, weights: Array) -> Array:
        runs = weights.reshape(-1, self.run, weights.shape[-1])
        if any(self.offsets) or weights.dtype != self.dtype:  # it may wrap on the way, and back
            runs = runs.astype(self.dtype) - np.array(self.offsets).astype(self.dtype)
        if rest := -self.run % self.depth_per_lane:
            runs = np.pad(runs, [(0, 0), (0, rest), (0, 0)])
        return runs.reshape(-1, weights.shape[-1])

    def unpack(self, packed: Array, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
        runs = packed.reshape(-1, self.run + -self.run % self.depth_per_lane, shape[-1])
        return np.asarray(runs[:, : self.run].astype(dtype) + np.array(self.offsets).astype(dtype))
