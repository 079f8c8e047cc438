"""Ragged and sparse values: named tuples of plain tensors, and functions over those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import NamedTuple

from headrace.errors import GraphError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import gather_nd, scatter_nd
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    reshape,
    size_operand,
    stack,
)
from headrace.functional.array.searching import argsort, argwhere, boolean_mask
from headrace.functional.array.segments import reduce_segments
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, STRING
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.row_splits import RowIds
from headrace.ops.operands import Operand, SizesLike, alike, apply, as_tensor, first_tensor
from headrace.ops.reduce.cumulative import Cumulative


def _equal(x: Ragged | Sparse, other: object) -> bool:
    """A tuple's `==`. Beside a cell's value that would be False, which an op takes as it is."""
    if isinstance(other, Number) or (isinstance(other, str | bytes) and x.values.dtype == STRING):
        raise GraphError(f"Compare a {type(x).__name__}'s values, as in x.values == {other!r}.")
    return isinstance(other, tuple) and tuple(x) == tuple(other)


class Ragged(NamedTuple):
    """Rows of different lengths, stored as two tensors.

    Args:
        values: The elements of all rows, one row after another.
        row_splits: The offsets of the rows. Row i is `values[row_splits[i]:row_splits[i + 1]]`.

    Example:
        >>> g = hr.Graph()
        >>> rows = hr.Ragged.from_lengths(g.constant([5, 6, 7]), [2, 0, 1])
        >>> g.run({}, rows.to_dense(-1)).tolist()
        [[5, 6], [-1, -1], [7, -1]]
    """

    values: Tensor
    row_splits: Tensor

    def __eq__(self, other: object) -> bool:
        return _equal(self, other)

    def __ne__(self, other: object) -> bool:
        return not _equal(self, other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    @staticmethod
    def from_lengths(values: Tensor, lengths: Operand) -> Ragged:
        """Divides the values into rows of the given lengths."""
        counts = as_tensor(first_tensor(values).graph, lengths, INT64).astype(INT64)
        return Ragged(values, reductions.cumulative_sum(counts, axis=0, include_initial=True))

    @staticmethod
    def from_row_ids(values: Tensor, ids: Operand, rows: int | Tensor) -> Ragged:
        """Divides the values into `rows` rows, given each value's row index in ascending order."""
        graph = first_tensor(values).graph
        ids = as_tensor(graph, ids, INT64)
        rising = checked(ids, ids[1:] >= ids[:-1], "the rows of the values are out of order:", ids)
        return Ragged.from_lengths(values, counts_of(rising, size_operand(graph, rows)))

    @staticmethod
    def from_dense(x: Tensor) -> Ragged:
        """Converts a dense tensor to ragged rows that all have the same length."""
        sizes = creation.shape(x, dtype=INT64)
        values = reshape(x, concat([(sizes[0] * sizes[1])[None], sizes[2:]]))
        return Ragged(values, creation.arange(sizes[0] + 1) * sizes[1])

    def row_lengths(self) -> Tensor:
        """Returns the number of values in each row."""
        return self.row_splits[1:] - self.row_splits[:-1]

    def row_ids(self) -> Tensor:
        """Returns the row index of each value, as int64."""
        return apply(RowIds(), self.row_splits, length_of(self.values))

    def take(self, rows: Operand) -> Ragged:
        """Selects the rows with the given indices."""
        rows = as_tensor(self.values.graph, rows, INT64)
        lengths = picked(self.row_lengths(), rows)
        splits = Ragged.from_lengths(self.values, lengths).row_splits
        shifts = picked(self.row_splits, rows).astype(INT64) - splits[:-1]
        places = creation.arange(splits[-1])
        places += picked(shifts, Ragged(places, splits).row_ids())
        return Ragged(picked(self.values, places), splits)

    def filter(self, keep: Tensor) -> Ragged:
        """Keeps the values for which `keep` is true. The number of rows does not change."""
        kept_before = reductions.cumulative_sum(keep.astype(INT64), axis=0, include_initial=True)
        return Ragged(boolean_mask(self.values, keep), picked(kept_before, self.row_splits))

    def to_sparse(self, *, columns: Ragged | None = None, width: int | None = None) -> Sparse:
        """Converts the rows to a sparse matrix that is as wide as the longest row.

        To choose each value's column, give `columns`, a `Ragged` of column indices with the same
        row lengths, and the `width` of the matrix.
        """
        if columns is None and width is None:
            return nested_to_sparse(self.values, [self.row_splits])
        if not isinstance(columns, Ragged) or width is None:
            raise GraphError("Give both the columns, as a Ragged, and the width of the matrix.")
        indices = stack([self.row_ids(), columns.values.astype(INT64)], axis=1)
        return Sparse(indices, self.values, stack([length_of(self.row_splits) - 1, width]))

    def to_dense(self, default: Operand | None = None, *, width: int | None = None) -> Tensor:
        """Converts the rows to a dense tensor, by padding them with `default`.

        Rows are padded or truncated to `width`, which defaults to the length of the longest row.
        """
        sparse = self.to_sparse()
        if width is not None:
            sparse = cropped(sparse, stack([length_of(self.row_splits) - 1, width]))
        return sparse.to_dense(default)


class Sparse(NamedTuple):
    """A sparse tensor in coordinate format, stored as three tensors.

    Args:
        indices: An `[n, rank]` matrix with the position of each stored value.
        values: The n stored values.
        dense_shape: The shape of the whole tensor, as a vector.

    Example:
        >>> g = hr.Graph()
        >>> x = hr.Sparse.from_dense(g.constant([[0, 5], [7, 0]]))
        >>> [part.tolist() for part in g.run({}, x)]
        [[[0, 1], [1, 0]], [5, 7], [2, 2]]
    """

    indices: Tensor
    values: Tensor
    dense_shape: Tensor

    def __eq__(self, other: object) -> bool:
        return _equal(self, other)

    def __ne__(self, other: object) -> bool:
        return not _equal(self, other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    @staticmethod
    def from_dense(x: Tensor) -> Sparse:
        """Converts a dense tensor, keeping the elements that are not zero or the empty string."""
        indices = argwhere(maths.not_equal(x, blank(x)))
        return Sparse(indices, gather_nd(x, indices), creation.shape(x, dtype=INT64))

    def to_dense(self, default: Operand | None = None) -> Tensor:
        """Converts to a dense tensor. Gaps hold `default`, or else zero or the empty string."""
        fill = blank(self.values) if default is None else alike(self.values, default)[1]
        row = creation.shape(self.values, dtype=INT64)[1:]
        whole = broadcast_to(fill, concat([self.dense_shape.astype(INT64), row]))
        return scatter_nd(whole, with_depth(self), self.values)

    def to_ragged(self) -> Ragged:
        """Packs the values of each row into a `Ragged`. The values must be ordered by row."""
        return Ragged.from_row_ids(self.values, self.indices[:, 0], self.dense_shape[0])

    def filter(self, keep: Tensor) -> Sparse:
        """Keeps the values for which `keep` is true."""
        indices, values = (boolean_mask(part, keep) for part in self[:2])
        return Sparse(indices, values, self.dense_shape)

    def sorted(self) -> Sparse:
        """Returns the same tensor with its values in row-major order."""
        return permuted(self, argsort(flat_positions(self.indices, self.dense_shape)))

    def reshape(self, shape: SizesLike) -> Sparse:
        """Returns the same elements in another shape. One dimension may be -1."""
        indices, sizes = reshaped(self.indices, self.dense_shape, shape)
        return Sparse(indices, self.values, sizes)


def structures_in(outputs: Mapping[str, Tensor]) -> dict[str, Tensor | Ragged | Sparse]:
    """The outputs, with parts such as 'tags/values' and 'tags/row_splits' joined again."""
    found: dict[str, Tensor | Ragged | Sparse] = {}
    for key, x in outputs.items():
        name, _, part = key.rpartition("/")
        for kind in (Ragged, Sparse):
            if part in kind._fields and all(f"{name}/{other}" in outputs for other in kind._fields):
                found[name] = kind._make(outputs[f"{name}/{other}"] for other in kind._fields)
                break
        else:
            found[key] = x
    return found


def length_of(x: Tensor) -> Tensor:
    return creation.shape(x, dtype=INT64)[0]


def picked(x: Tensor, places: Tensor) -> Tensor:
    """The rows of x at places, of which a negative one is an error."""
    return apply(Gather(0), x, places)


def blank(x: Tensor) -> Tensor:
    return as_tensor(x.graph, b"" if x.dtype == STRING else False, x.dtype)


def counts_of(ids: Tensor, count: Tensor) -> Tensor:
    """How often each number below `count` occurs in a vector."""
    vector = ensure_shape(ids, [None])
    return reduce_segments("sum", creation.ones_like(vector, dtype=INT64), vector, count, 0)


def with_depth(x: Sparse) -> Tensor:
    """The indices, with the number of their columns stated if the dense shape tells it."""
    return ensure_shape(x.indices, [None, x.dense_shape.type.static_count])


def permuted(x: Sparse, order: Tensor) -> Sparse:
    return Sparse(picked(x.indices, order), picked(x.values, order), x.dense_shape)


def cropped(x: Sparse, shape: Tensor) -> Sparse:
    """The corner of x that has this shape, which may also be larger."""
    return x.filter(reductions.all(x.indices < shape, 1))._replace(dense_shape=shape)


def nested_to_sparse(values: Tensor, nested_splits: Sequence[Tensor]) -> Sparse:
    """For rows of rows: each vector of splits cuts the rows of the next, the outermost first."""
    places = creation.arange(length_of(values))
    columns, widths = [], []
    for level in reversed(range(len(nested_splits))):
        splits = nested_splits[level].astype(INT64)
        is_last = level + 1 == len(nested_splits)
        members = values if is_last else nested_splits[level + 1][1:]
        rows = Ragged(members, splits)
        owners = rows.row_ids() if is_last else picked(rows.row_ids(), places)
        columns.append(places - picked(splits, owners))
        widths.append(maths.maximum(reductions.max(rows.row_lengths()), 0))
        places = owners
    shape = stack([length_of(nested_splits[0]) - 1, *reversed(widths)])
    return Sparse(stack([places, *reversed(columns)], axis=1), values, shape)


def _strides(shape: Tensor) -> Tensor:
    return apply(Cumulative("prod", 0, True, True), shape)


def flat_positions(indices: Tensor, shape: Tensor) -> Tensor:
    """Where each index lies in row-major order."""
    inside = (indices >= 0) & (indices < shape)
    indices = checked(indices, inside, "a sparse index lies outside the shape", shape)
    return reductions.sum(indices * _strides(shape), 1)


def unravelled(positions: Tensor, shape: Tensor) -> Tensor:
    sizes = maths.maximum(shape, 1)
    return positions[:, None] // _strides(sizes) % sizes


def reshaped(indices: Tensor, old: Tensor, shape: SizesLike) -> tuple[Tensor, Tensor]:
    """The indices under another shape, and that shape with its -1 worked out."""
    wanted, total = size_operand(indices.graph, shape).astype(INT64), reductions.prod(old)
    rest = total // maths.maximum(reductions.prod(abs(wanted)), 1)
    new = maths.where(maths.equal(wanted, -1), rest, wanted)
    fits = maths.equal(reductions.prod(new), total) & (
        reductions.sum(maths.minimum(wanted, 0)) > -2
    )
    flat = checked(flat_positions(indices, old), fits, "these sparse shapes differ:", old, wanted)
    return unravelled(flat, new), new
