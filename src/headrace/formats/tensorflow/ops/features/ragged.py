"""Ragged tensors, which TensorFlow passes as values and one vector of row splits for each level."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.tensorflow.ops.features.sparse import fill_empty_rows
from headrace.formats.tensorflow.registry import converts, counted
from headrace.functional.array import creation, maths
from headrace.functional.array.indexing import scatter_nd
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    reshape,
    stack,
)
from headrace.functional.effects import checked
from headrace.functional.ragged import Ragged, Sparse, cropped, length_of, nested_to_sparse, picked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, INTEGERS, DType, kind_of
from headrace.ir.types import Shape
from headrace.ops.operands import apply, apply_many, rank_of
from headrace.ops.text.ragged_encoding import RowsToStrings, StringsToRows


@converts("RaggedTensorToSparse", outputs=["sparse_indices", "sparse_values", "sparse_dense_shape"])
def to_sparse(*inputs: Tensor, RAGGED_RANK: int) -> Sparse:
    *splits, values = inputs
    for _ in range(1, rank_of(values, "a ragged tensor")):  # levels of equally long rows
        values, level = Ragged.from_dense(values)
        splits.append(level)
    return nested_to_sparse(values, splits)


@converts("RaggedTensorToTensor", ignoring=["num_row_partition_tensors"])
def to_dense(
    shape: Tensor,
    values: Tensor,
    default: Tensor,
    *partitions: Tensor,
    row_partition_types: tuple[str, ...],
) -> Tensor:
    """`shape` may leave sizes open with -1, or all of them by being the scalar -1."""
    sparse = nested_to_sparse(values, _as_splits(partitions, row_partition_types))
    if rank_of(shape, "the dense shape"):
        wanted = shape.astype(INT64)[: length_of(sparse.dense_shape)]
        sparse = cropped(sparse, maths.where(wanted < 0, sparse.dense_shape, wanted))
        own, inner = creation.shape(values, dtype=INT64)[1:], shape[length_of(wanted) :]
        kept = (inner < 0) | maths.equal(inner.astype(INT64), own)
        default = checked(default, kept, "only ragged axes can be cut or filled, to reach", shape)
    return sparse.to_dense(default)


def _as_splits(partitions: Sequence[Tensor], kinds: Sequence[str]) -> list[Tensor]:
    nested: list[Tensor] = []
    rows = partitions[0]
    for partition, kind in zip(partitions, kinds, strict=True):
        if kind == "ROW_SPLITS":
            nested.append(partition)
            rows = partition[-1]
        elif kind == "VALUE_ROWIDS":
            nested.append(Ragged.from_row_ids(partition, partition, rows).row_splits)
            rows = length_of(partition)
        else:
            require(kind == "FIRST_DIM_SIZE", f"the partition '{kind}'")
    return nested


@converts("RaggedRange", outputs=["rt_nested_splits", "rt_dense_values"])
def ranges(starts: Tensor, stops: Tensor, steps: Tensor, *, Tsplits: DType = INT64) -> list[Tensor]:
    steps = checked(steps, maths.not_equal(steps, 0), "a range's step is 0.")
    if kind_of(starts.dtype) in INTEGERS:
        counts = -((starts - stops) // steps)
    else:
        counts = maths.ceil((stops - starts) / steps)
    lengths = reshape(maths.maximum(counts.astype(INT64), 0), [-1])
    splits = Ragged.from_lengths(starts, lengths).row_splits
    places = creation.arange(splits[-1])
    rows = Ragged(places, splits).row_ids()
    start, step = (picked(broadcast_to(x, [length_of(lengths)]), rows) for x in (starts, steps))
    values = start + step * (places - picked(splits, rows)).astype(starts.dtype)
    return [splits.astype(Tsplits), values]


@converts(
    "RaggedGather",
    outputs=counted(output_nested_splits="OUTPUT_RAGGED_RANK", output_dense_values=None),
)
def gather(*inputs: Tensor, PARAMS_RAGGED_RANK: int, OUTPUT_RAGGED_RANK: int) -> list[Tensor]:
    *nested, values, places = inputs
    levels = []
    for _ in range(OUTPUT_RAGGED_RANK - PARAMS_RAGGED_RANK):
        places, splits = Ragged.from_dense(places)
        levels.append(splits)
    places = reshape(places, [-1])
    for splits in nested:
        places, level = Ragged(creation.arange(splits[-1].astype(INT64)), splits).take(places)
        levels.append(level)
    return [*(level.astype(nested[0].dtype) for level in levels), picked(values, places)]


@converts("RaggedTensorToVariant")
def to_variant(*inputs: Tensor, RAGGED_RANK: int, batched_input: bool) -> Tensor:
    """This is how `map_fn` puts ragged rows into a list. Here such a variant is a string."""
    *levels, values = inputs
    if batched_input:
        require(levels, "taking the rows of a dense tensor as variants")
        return apply(RowsToStrings(), values, *levels)
    count = length_of(levels[0]) - 1 if levels else length_of(values)
    return apply(RowsToStrings(), values, stack([0, count]), *levels)[0]


@converts(
    "RaggedTensorFromVariant",
    outputs=counted(output_nested_splits="output_ragged_rank", output_dense_values=None),
)
def from_variant(
    x: Tensor,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType = INT64,
    _output_shapes: tuple[Shape, ...] = (None,),
) -> list[Tensor]:
    """Each axis of x adds a ragged one to those that its elements have."""
    inferred = input_ragged_rank < 0
    rank = rank_of(x, "the variants") if inferred else output_ragged_rank - input_ragged_rank
    x, outer = ensure_shape(x, [None] * rank), []
    for _ in range(rank - 1):
        x, splits = Ragged.from_dense(x)
        outer.append(splits)
    op = StringsToRows(Tvalues, max(output_ragged_rank - rank, 0) + 1, _output_shapes[-1] or None)
    values, *inner = apply_many(op, reshape(x, [-1]))
    levels = [*outer, *inner] if rank else inner[1:]
    return [*(splits.astype(Tsplits) for splits in levels), values]


@converts(
    "RaggedFillEmptyRows",
    outputs=["output_value_rowids", "output_values", "empty_row_indicator", "reverse_index_map"],
)
def fill_empty(ids: Tensor, values: Tensor, rows: Tensor, default: Tensor) -> Sequence[Tensor]:
    indices, *rest = fill_empty_rows(ids[:, None], values, rows[None], default)
    return indices[:, 0], *rest


@converts("RaggedBincount")
def bincount(
    splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    rows = Ragged(values, splits).row_ids()
    return _bincount(rows, length_of(splits) - 1, values, size, weights, binary_output)


@converts("SparseBincount")
def sparse_bincount(*inputs: Tensor, binary_output: bool = False) -> Tensor:
    indices, values, shape, size, weights = inputs
    require(shape.shape in ((1,), (2,)), "counting in a sparse tensor of unknown rank")
    if shape.shape == (1,):
        return _bincount(indices[:, 0] * 0, 1, values, size, weights, binary_output)[0]
    return _bincount(indices[:, 0], shape[0], values, size, weights, binary_output)


def _bincount(
    rows: Tensor, count: int | Tensor, values: Tensor, size: Tensor, weights: Tensor, binary: bool
) -> Tensor:
    """Values from `size` up go to a further column, which is dropped. No weights mean ones."""
    size = size.astype(INT64)
    terms = creation.ones_like(values, dtype=weights.dtype)
    if not binary:
        terms = concat([reshape(weights, [-1]), terms])[: length_of(values)]
    places = stack([rows, maths.minimum(values.astype(INT64), size)], axis=1)
    zeros = creation.full([count, size + 1], False, dtype=weights.dtype)
    return scatter_nd(zeros, places, terms, mode="assign" if binary else "add")[:, :-1]
