"""Layers that hash categories, and crosses of them, into bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional import strings
from headrace.functional.array import maths
from headrace.functional.array.crosses import cross_bucket, feature_hash
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, INTEGERS, STRING
from headrace.layers.axes import rank
from headrace.layers.preprocessing.encoding import (
    MODES,
    SPARSE,
    encoded,
    mode_among,
    without_unit_axis,
)
from headrace.layers.registry import layer
from headrace.layers.site import Site
from headrace.ops.operands import is_tensor

Salt: TypeAlias = int | Sequence[int] | None

CROSS_KEY = 0xDECAFCAFFE  # the default of `tf.sparse.cross_hashed`


def bucket_of(x: Tensor, buckets: int, salt: Salt) -> Tensor:
    """By FarmHash or, with a salt, by SipHash. A number is hashed as the digits of an integer."""
    text = x if x.dtype == STRING else strings.from_number(x.astype(INT64))
    return strings.hash_bucket(text, buckets, key=(salt, salt) if isinstance(salt, int) else salt)


@layer("Hashing", casts=False, ignoring=SPARSE)
def hashing(
    site: Site,
    x: Tensor,
    num_bins: int,
    *,
    mask_value: str | int | None = None,
    salt: Salt = None,
    output_mode: str = "int",
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Hashes each string or integer into one of `num_bins` bins. `mask_value` reserves bin 0."""
    mode = mode_among(output_mode, MODES)
    if mode == "one_hot" and site.dialect.keras3:
        x = without_unit_axis(x)
    if mask_value is None or num_bins == 1:
        bins = bucket_of(x, num_bins, salt)
    else:
        bins = maths.where(maths.equal(x, mask_value), 0, bucket_of(x, num_bins - 1, salt) + 1)
    return encoded(bins, mode, num_bins, dtype)


@layer("HashedCrossing", casts=False, ignoring=SPARSE)
def hashed_crossing(
    site: Site,
    inputs: Sequence[Tensor],
    num_bins: int,
    *,
    output_mode: str = "int",
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Hashes each combination of string or integer features into one of `num_bins` bins.

    The features must have the same shape.
    """
    return encoded(crossed(inputs, num_bins), mode_among(output_mode, MODES[:2]), num_bins, dtype)


def crossed(features: Sequence[Tensor], bins: int) -> Tensor:
    if is_tensor(features) or len(features) < 2 or bins < 1:
        raise GraphError("A cross takes a list of two or more tensors, and at least one bin.")
    for x in features:
        if (x.dtype != STRING and x.dtype.kind not in INTEGERS) or rank(x) != rank(features[0]):
            raise GraphError(
                f"A cross takes strings or integers of one shape, but '{x.name}' is {x.type}."
            )
    return cross_bucket([feature_hash(x) for x in features], CROSS_KEY, bins)
