"""Sparse tensors, which TensorFlow passes as indices, values and a dense shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.maths.arithmetic import divide
from headrace.formats.tensorflow.registry import converts, counted
from headrace.functional.array import creation, maths, reductions, searching
from headrace.functional.array.indexing import scatter_nd
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    reshape,
    stack,
)
from headrace.functional.array.segments import (
    segment_count,
    segment_max,
    segment_sizes,
    segment_sum,
)
from headrace.functional.control import cond
from headrace.functional.effects import checked
from headrace.functional.ragged import (
    Sparse,
    counts_of,
    cropped,
    flat_positions,
    length_of,
    permuted,
    picked,
    reshaped,
    unravelled,
    with_depth,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, kind_of

_OUTPUTS = ["output_indices", "output_values", "output_shape"]
_SEGMENT_OPS = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]


@converts("SparseToDense")
def to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    """The indices of a vector may lack their last axis, and one value may stand for all."""
    rows = indices if indices.ndim == 2 else reshape(indices, stack([-1, length_of(shape)]))
    return Sparse(rows, broadcast_to(values, [length_of(rows)]), shape).to_dense(default)


@converts("SparseReshape", outputs=["output_indices", "output_shape"])
def reshape_(indices: Tensor, shape: Tensor, new_shape: Tensor) -> Sequence[Tensor]:
    if shape.type.static_count is None or shape.shape != new_shape.shape:
        return reshaped(indices, shape, new_shape)
    # Feature columns ask for the shape that they have, and each index would be divided.
    same = reductions.all(maths.equal(shape, new_shape))
    parts: Sequence[Tensor] = cond(
        same, lambda: (indices, shape), lambda: reshaped(indices, shape, new_shape)
    )
    return parts


@converts("SparseReorder", outputs=_OUTPUTS)
def reorder(indices: Tensor, values: Tensor, shape: Tensor) -> Sequence[Tensor]:
    return Sparse(indices, values, shape).sorted()[:2]


@converts(
    "SparseFillEmptyRows", outputs=[*_OUTPUTS[:2], "empty_row_indicator", "reverse_index_map"]
)
def fill_empty_rows(
    indices: Tensor, values: Tensor, shape: Tensor, default: Tensor
) -> Sequence[Tensor]:
    """Also gives which rows were empty, and where each of the values went."""
    indices = with_depth(Sparse(indices, values, shape))
    empty = maths.equal(counts_of(indices[:, 0], shape[0]), 0)
    added = searching.argwhere(empty) * _only_at(0, length_of(shape))
    fill = broadcast_to(default, [length_of(added)])
    whole = Sparse(concat([indices, added]), concat([values, fill]), shape)
    rows = whole.indices[:, 0]
    in_order = reductions.all(rows[:-1] <= rows[1:])
    order = cond(
        in_order, lambda: creation.arange(length_of(rows)), lambda: searching.argsort(rows)
    )
    return *permuted(whole, order)[:2], empty, searching.argsort(order)[: length_of(values)]


def _only_at(axis: int | Tensor, rank: Tensor) -> Tensor:
    """A vector of zeros, with a 1 for one axis."""
    return maths.equal(creation.arange(rank), axis % rank).astype(INT64)


@converts("SparseSlice", outputs=_OUTPUTS)
def slice_(indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor) -> Sparse:
    moved = Sparse(indices - start, values, shape).filter(reductions.all(indices >= start, 1))
    return cropped(moved, maths.maximum(maths.minimum(size, shape - start), 0))


@converts("SparseSplit", outputs=counted(**dict.fromkeys(_OUTPUTS, "num_split")))
def split(
    axis: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int
) -> Sequence[Tensor]:
    """Where the axis does not divide evenly, the first parts are longer by one."""
    along = _only_at(axis, length_of(shape))
    each, extra = shape // num_split, shape % num_split
    bounds = [along * (i * each + maths.minimum(extra, i)) for i in range(num_split + 1)]
    parts = [
        slice_(indices, values, shape, start, stop - start + shape * (1 - along))
        for start, stop in itertools.pairwise(bounds)
    ]
    return [part[field] for field in range(3) for part in parts]


@converts("SparseConcat", outputs=_OUTPUTS)
def concat_(*inputs: Tensor, concat_dim: int) -> Sparse:
    count = len(inputs) // 3
    indices, values, shapes = (inputs[i * count : (i + 1) * count] for i in range(3))
    along = _only_at(concat_dim, length_of(shapes[0]))
    moved, total = [indices[0]], shapes[0]
    for part, shape in zip(indices[1:], shapes[1:], strict=True):
        fits = maths.equal((shape - total) * (1 - along), 0)
        moved.append(checked(part, fits, "cannot join these shapes:", total, shape) + total * along)
        total += shape * along
    return Sparse(concat(moved), concat(values), total).sorted()


@converts(*_SEGMENT_OPS, ignoring=["sparse_gradient"])
@converts(*(f"{op}WithNumSegments" for op in _SEGMENT_OPS), ignoring=["sparse_gradient"])
def segments(
    table: Tensor, rows: Tensor, ids: Tensor, count: Tensor | None = None, *, site: Site
) -> Tensor:
    ids = ensure_shape(ids, [None])
    count = segment_count(ids) if count is None else count
    chosen = picked(table, ensure_shape(rows, [None]))
    total = segment_sum(chosen, ids, count)
    if "Sum" in site.node.op:
        return total
    members = maths.maximum(segment_sizes(total, ids), 1).astype(table.dtype)
    return total / (members if "Mean" in site.node.op else maths.sqrt(members))


@converts("SparseTensorDenseMatMul")
def matmul(
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    b: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    require(kind_of(b.dtype) != "c" or not (adjoint_a or adjoint_b), "a complex adjoint")
    outer, inner = int(adjoint_a), int(not adjoint_a)
    b = ensure_shape(b.mT if adjoint_b else b, [None, None])
    b = checked(b, maths.equal(shape[inner], length_of(b)), "the inner sizes differ:", shape)
    products = values[:, None] * picked(b, indices[:, inner])
    return segment_sum(products, indices[:, outer], shape[outer])


@converts("SparseTensorDenseAdd")
def add_to_dense(indices: Tensor, values: Tensor, shape: Tensor, b: Tensor) -> Tensor:
    return scatter_nd(b, with_depth(Sparse(indices, values, shape)), values, mode="add")


@converts("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def with_dense(indices: Tensor, values: Tensor, shape: Tensor, b: Tensor, *, site: Site) -> Tensor:
    """The dense operand broadcasts, and is read only where the sparse one has values."""
    sizes = creation.shape(b, dtype=INT64)
    own = slice(length_of(shape) - length_of(sizes), None)
    fits = maths.equal(sizes, 1) | maths.equal(sizes, shape[own])
    sizes = checked(sizes, fits, "these shapes do not broadcast:", shape, sizes)
    other = picked(reshape(b, [-1]), flat_positions(indices[:, own] % sizes, sizes))
    if site.node.op.endswith("Div"):
        return divide(values, other)
    return values + other if site.node.op.endswith("Add") else values * other


def grouped(positions: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct positions in order, and the place of each position among them."""
    distinct = searching.sort(searching.unique(positions)[0])
    return distinct, searching.searchsorted(distinct, positions)


def _united(a: Sparse, b: Sparse) -> tuple[Tensor, Tensor, Tensor]:
    """Their shape, and the positions of both, grouped."""
    same = maths.equal(a.dense_shape, b.dense_shape)
    shape = checked(a.dense_shape, same, "these shapes differ:", a.dense_shape, b.dense_shape)
    return shape, *grouped(flat_positions(concat([a.indices, b.indices]), shape))


def _operands(inputs: Sequence[Tensor]) -> tuple[Sparse, Sparse]:
    require(len(inputs) == 6, f"a pair of sparse tensors in {len(inputs)} parts")
    return Sparse(*inputs[:3]), Sparse(*inputs[3:])


@converts("SparseAdd", outputs=["sum_indices", "sum_values", "sum_shape"])
def add(*inputs: Tensor) -> Sparse:
    """A sum of two values is dropped if it is smaller than the last input."""
    a, b, least = *_operands(inputs[:-1]), inputs[-1]
    shape, distinct, groups = _united(a, b)
    sums = segment_sum(concat([a.values, b.values]), groups, length_of(distinct))
    keep = (counts_of(groups, length_of(distinct)) < 2) | (abs(sums) >= least)
    return Sparse(unravelled(distinct, shape), sums, shape).filter(keep)


@converts("SparseSparseMaximum", "SparseSparseMinimum", outputs=_OUTPUTS[:2])
def extreme(*inputs: Tensor, site: Site) -> Sequence[Tensor]:
    """A value that only one operand has is compared with zero."""
    a, b = _operands(inputs)
    shape, distinct, groups = _united(a, b)
    parts = (a.values, groups[: length_of(a.values)]), (b.values, groups[length_of(a.values) :])
    first, second = (segment_sum(*part, length_of(distinct)) for part in parts)
    choose = maths.maximum if site.node.op.endswith("Maximum") else maths.minimum
    return unravelled(distinct, shape), choose(first, second)


@converts("SparseReduceSumSparse", "SparseReduceMaxSparse", outputs=_OUTPUTS)
def reduce(
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    axes: Tensor,
    *,
    site: Site,
    keep_dims: bool = False,
) -> Sparse:
    """Only the values that are there count: the largest of a row may be negative."""
    rank = length_of(shape)
    kept = maths.equal(counts_of(reshape(axes, [-1]).astype(INT64) % rank, rank), 0)
    sizes = maths.where(kept, shape, 1)
    distinct, groups = grouped(flat_positions(maths.where(kept, indices, 0), sizes))
    combine = segment_sum if "Sum" in site.node.op else segment_max
    sizes = sizes if keep_dims else searching.boolean_mask(sizes, kept)
    return Sparse(unravelled(distinct, sizes), combine(values, groups, length_of(distinct)), sizes)


@converts("SparseReduceSum", "SparseReduceMax")
def reduce_to_dense(*inputs: Tensor, site: Site, keep_dims: bool = False) -> Tensor:
    return checked_call(reduce, *inputs, site=site, keep_dims=keep_dims).to_dense()


@converts("SparseSoftmax")
def softmax(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    _, rows, _ = searching.unique(flat_positions(indices[:, :-1], shape[:-1]))
    powers = maths.exp(values - picked(segment_max(values, rows), rows))
    return powers / picked(segment_sum(powers, rows), rows)
