"""Feature crosses: every way to take one value from each of some columns, row by row."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.registry import converts
from headrace.functional import strings
from headrace.functional.array import creation, maths
from headrace.functional.array.crosses import cross_bucket, feature_hash, fingerprint_cat
from headrace.functional.array.manipulation import ensure_shape, reshape
from headrace.functional.ragged import Ragged, Sparse, length_of, picked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, STRING, DType
from headrace.ops.operands import Operand, apply
from headrace.ops.random import UINT64
from headrace.ops.text.hashing import Fingerprint, SipHash

_OUTPUTS = ["output_indices", "output_values", "output_shape"]
_SEPARATOR = "_X_"
_MOST_BUCKETS = np.iinfo(np.int64).max


def _crossed(columns: Sequence[Ragged], values: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Each column's part of every combination, and their row splits. The last varies fastest."""
    rows = length_of(columns[0].row_splits) - 1
    lengths = [reshape(column.row_lengths(), [rows]).astype(INT64) for column in columns]
    splits = Ragged.from_lengths(values[0], functools.reduce(maths.multiply, lengths)).row_splits
    places = creation.arange(splits[-1])
    owners = Ragged(places, splits).row_ids()
    rest, parts = places - picked(splits, owners), []
    for column, own, length in reversed(list(zip(columns, values, lengths, strict=True))):
        start, count = picked(column.row_splits, owners).astype(INT64), picked(length, owners)
        parts.append(picked(own, start + rest % count))
        rest //= count
    return parts[::-1], splits


def _joined(columns: Sequence[Ragged], separator: Operand) -> Ragged:
    texts = [x if x.dtype == STRING else strings.from_number(x) for x, _ in columns]
    parts, splits = _crossed(columns, texts)
    return Ragged(strings.join(parts, separator), splits)


def _hashed(columns: Sequence[Ragged], key: int, buckets: int) -> Ragged:
    parts, splits = _crossed(columns, [feature_hash(x) for x, _ in columns])
    return Ragged(cross_bucket(parts, key, buckets or _MOST_BUCKETS), splits)


def _columns(inputs: Sequence[Tensor], sparse: int) -> list[Ragged]:
    """The inputs are the indices, the values and the shapes of the sparse ones, and then dense."""
    require(len(inputs) >= 3 * sparse, f"a cross of {sparse} sparse columns in {len(inputs)} parts")
    parts = (Sparse(*inputs[i : 3 * sparse : sparse]).to_ragged() for i in range(sparse))
    return [*parts, *(Ragged.from_dense(ensure_shape(x, [None] * 2)) for x in inputs[3 * sparse :])]


# Whether the output is hashed decides its dtype.
@converts("SparseCross", outputs=_OUTPUTS, ignoring=["internal_type", "out_type"])
def cross(*inputs: Tensor, N: int, hashed_output: bool, num_buckets: int, hash_key: int) -> Sparse:
    columns = _columns(inputs, N)
    if hashed_output:
        return _hashed(columns, hash_key, num_buckets).to_sparse()
    return _joined(columns, _SEPARATOR).to_sparse()


@converts("SparseCrossV2", outputs=_OUTPUTS)
def cross_v2(*inputs: Tensor, N: int) -> Sparse:
    return _joined(_columns(inputs[:-1], N), inputs[-1]).to_sparse()


@converts("SparseCrossHashed", outputs=_OUTPUTS)
def cross_salted(*inputs: Tensor, site: Site, N: int) -> Sparse:
    *features, buckets, strong, salt = inputs
    columns = _columns(features, N)
    require(all(x.dtype == STRING for x, _ in columns), "a salted cross of integers")
    key = (half % (1 << 64) for half in site.integers(salt))
    op = SipHash(*key) if site.integer(strong) else Fingerprint()
    parts, splits = _crossed(columns, [apply(op, x) for x, _ in columns])
    count = maths.where(buckets > 0, buckets, _MOST_BUCKETS).astype(UINT64)
    return Ragged(
        (functools.reduce(fingerprint_cat, parts) % count).astype(INT64), splits
    ).to_sparse()


@converts(
    "RaggedCross", outputs=["output_values", "output_row_splits"], ignoring=["out_values_type"]
)
def ragged_cross(
    *inputs: Tensor,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: DType,
) -> Sequence[Tensor]:
    """`input_order` has a letter for each column: R if it is ragged, S if sparse, D if dense."""
    count, sparse = input_order.count("R"), input_order.count("S")
    ragged = (Ragged(inputs[i], inputs[count + i]) for i in range(count))
    others = _columns(inputs[2 * count :], sparse)
    by_kind = {"R": ragged, "S": iter(others[:sparse]), "D": iter(others[sparse:])}
    columns = [next(by_kind[letter]) for letter in input_order]
    rows = (
        _hashed(columns, hash_key, num_buckets) if hashed_output else _joined(columns, _SEPARATOR)
    )
    return rows.values, rows.row_splits.astype(out_row_splits_type)
