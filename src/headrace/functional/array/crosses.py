"""The hash of a feature cross, as TensorFlow computes it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace.functional.array.bits import bitwise_right_shift, bitwise_xor
from headrace.ir.dtypes import INT64, STRING
from headrace.ops.operands import apply
from headrace.ops.random import UINT64
from headrace.ops.text.hashing import MURMUR_FACTOR, Fingerprint

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor


def feature_hash(x: Tensor) -> Tensor:
    """The fingerprint of each string, as uint64. An integer is its own hash."""
    return apply(Fingerprint(), x) if x.dtype == STRING else x.astype(UINT64)


def cross_bucket(hashes: Sequence[Tensor], key: int, buckets: int) -> Tensor:
    """The bucket of the features' hashes, element by element, as int64."""
    start = hashes[0].graph.constant(key % (1 << 64), UINT64)
    return (functools.reduce(fingerprint_cat, hashes, start) % buckets).astype(INT64)


def fingerprint_cat(first: Tensor, second: Tensor) -> Tensor:
    """TensorFlow's FingerprintCat64."""

    def mixed(x: Tensor) -> Tensor:
        return bitwise_xor(x, bitwise_right_shift(x, 47))

    factor = np.uint64(MURMUR_FACTOR)
    both = bitwise_xor(bitwise_xor(first, factor), mixed(second * factor) * factor)
    return mixed(mixed(both * factor) * factor)
