"""The recipes that prepare the weights of integer products."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.weights import Packing
from headrace.ir.dtypes import INT32, Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType

QUAD = 4  # bytes, which one instruction multiplies in each lane
USUAL_WIDTH = 16  # the columns of a panel, for which extra steps are estimated
_MAX_WEIGHT_SUM = (2**15 - 1) // 255
_SAMPLED_STEPS, _SAMPLED_COLUMNS = 32, 256


class Centring(NamedTuple):
    """What a GEMM subtracts from its weights, and the range of what is left."""

    offsets: tuple[int, ...]  # one for all columns, or one for each
    low: int
    high: int
    extra_steps: tuple[float, ...] = ()  # for each step of one quad and of two, if it is known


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


def _may_overflow(steps: Array) -> Array:
    """For steps of int8 [step, vector, quad, bytes], whether some int16 may not hold its sum.

    It takes two neighbouring bytes of each quad, and each of those meets at most 255.
    """
    positive = np.maximum(steps, 0)
    largest = np.zeros(len(steps), np.uint16)
    for signed in (positive, positive - steps):
        pairs = signed.view(np.uint16)
        sums = functools.reduce(np.add, np.moveaxis((pairs & 255) + (pairs >> 8), 2, 0))
        largest = np.maximum(largest, sums.reshape(len(steps), -1).max(axis=1))
    return np.asarray(largest > _MAX_WEIGHT_SUM)


def halved(steps: Array) -> tuple[Array, Array]:
    """Halves steps in place until none may overflow. Gives what it took off, and from which."""
    places = np.flatnonzero(_may_overflow(steps))
    if not places.size:
        return steps[:0], places
    halves = np.stack([steps[places] >> 1, steps[places] - (steps[places] >> 1)])
    more, sources = halved(halves.reshape(-1, *steps.shape[1:]))  # a quarter is small enough
    steps[places] = halves[0]
    origins = np.concatenate([places, places[sources % places.size]])
    return np.concatenate([halves[1], more]), origins


def extra_steps(weights: Array, offsets: Array, quads: int) -> float:
    """From a sample, how many steps splitting adds to each one of this many quads."""
    rows, columns = math.prod(weights.shape[:-1]), min(weights.shape[-1], _SAMPLED_COLUMNS)
    starts = np.unique(np.linspace(0, (rows - 1) // (QUAD * quads), _SAMPLED_STEPS).astype(int))
    picked = np.minimum(starts[:, None] * QUAD * quads + np.arange(QUAD * quads), rows - 1)
    places = np.unravel_index(picked, weights.shape[:-1])
    sample = weights[..., :columns][places] - offsets[:columns]
    sample = np.pad(sample.astype(np.int8), [(0, 0), (0, 0), (0, -columns % USUAL_WIDTH)])
    sample = sample.reshape(len(starts), quads, QUAD, -1, USUAL_WIDTH)
    steps = sample.transpose(0, 3, 1, 4, 2).reshape(-1, 1, quads, USUAL_WIDTH * QUAD)
    return len(halved(np.ascontiguousarray(steps))[1]) / len(steps)
