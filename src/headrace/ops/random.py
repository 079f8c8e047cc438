"""Random bits, as a pure function of the seed, the node, the run and the iteration."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace._immutable import immutable_by_identity
from headrace.ir.dtypes import Array, DType
from headrace.ir.op import Checker, Op
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import Function

UINT64: DType = np.dtype(np.uint64)


def _split_mix(key: Any, counter: Any) -> Any:
    """Element `counter` of the SplitMix64 sequence that starts at `key`."""
    bits = key + (counter + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


MIX = Function("mix", _split_mix, _split_mix, "u")


@immutable_by_identity
class RandomBits(Op):
    """Counter-based random uint64s of a shape. A plan adds a key for each run and iteration."""

    stream: int
    name = "random_bits"
    size_operands = batch_size_operands = (0,)
    fills_batch = True

    def infer(self, check: Checker, shape: TensorType, *key: TensorType) -> TensorType:
        dims = check.integers(shape)
        return TensorType(UINT64, None if dims is None else check.not_negative(dims))

    def evaluate(self, shape: Array, key: Array) -> Array:
        dims = shape.ravel().tolist()
        return MIX.evaluate(key, np.arange(math.prod(dims), dtype=UINT64)).reshape(dims)
