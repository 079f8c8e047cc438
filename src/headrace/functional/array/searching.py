"""Functions that find, select and sort elements by their values. NaN counts as the largest."""

from __future__ import annotations

from numpy.typing import DTypeLike

from headrace.errors import GraphError
from headrace.functional.array import creation, reductions
from headrace.functional.array.manipulation import (
    concat,
    flip,
    identity,
    reshape,
    size_operand,
    unstack,
)
from headrace.functional.array.reordering import along_last
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64, as_dtype
from headrace.ops.indexing.mask import ArgWhere, Mask
from headrace.ops.indexing.sort import SearchSorted, Side, TopK, Unique
from headrace.ops.operands import (
    Operand,
    alike,
    apply,
    apply_many,
    as_tensor,
    first_tensor,
    rank_of,
)


def argwhere(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Returns the indices of the non-zero elements, as a matrix with one row for each element."""
    return apply(ArgWhere(), x, name=name)


def nonzero(x: Tensor, /, *, name: str | None = None) -> tuple[Tensor, ...]:
    """Returns the indices of the non-zero elements, as one vector for each axis."""
    rank_of(first_tensor(x), "nonzero")
    return unstack(argwhere(x), axis=1, name=name)


def boolean_mask(x: Operand, mask: Operand, /, *, name: str | None = None) -> Tensor:
    """Selects with a boolean mask over the leading axes, like NumPy's `x[mask]`."""
    graph = first_tensor(x, mask).graph
    return apply(Mask(), as_tensor(graph, x), as_tensor(graph, mask), name=name)


def unique(
    x: Tensor, /, *, dtype: DTypeLike = INT64, name: str | None = None
) -> tuple[Tensor, ...]:
    """Returns `(values, inverse, counts)` for a vector, in the order of first occurrence."""
    return apply_many(Unique(as_dtype(dtype)), x, name=name)


def top_k(
    x: Tensor, /, k: int | Tensor, *, dtype: DTypeLike = INT64, name: str | None = None
) -> tuple[Tensor, ...]:
    """Returns `(values, indices)` of the k largest along the last axis. Ties keep their order."""
    return apply_many(TopK(as_dtype(dtype)), x, size_operand(first_tensor(x).graph, k), name=name)


def searchsorted(
    rows: Operand, values: Operand, /, *, side: Side = "left", name: str | None = None
) -> Tensor:
    """Finds each value's insertion point in a sorted vector, or in its own row of a batch."""
    if side not in ("left", "right"):
        raise GraphError(f"side must be 'left' or 'right', not {side!r}.")
    return apply(SearchSorted(side), *alike(rows, values), name=name)


def isin(x: Tensor, members: Operand, /, *, name: str | None = None) -> Tensor:
    """Tests whether each element of x is one of the members."""
    x, members = alike(x, members)
    values, count = reshape(x, [-1]), reductions.prod(creation.shape(members, dtype=INT64))
    # Values are numbered as they first occur, and the members come first.
    numbers = unique(concat([reshape(members, [-1]), values]))[1]
    found = numbers[count:] <= reductions.max(numbers[:count])
    return reshape(found, creation.shape(x, dtype=INT64), name=name)


def sort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, name: str | None = None
) -> Tensor:
    """Sorts x along an axis. NaN counts as the largest value."""
    return identity(along_last(x, axis, lambda rows: _sorted(rows, descending)[0]), name=name)


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, name: str | None = None
) -> Tensor:
    """Returns the indices that sort x along an axis. The sort is stable."""
    return identity(along_last(x, axis, lambda rows: _sorted(rows, descending)[1]), name=name)


def _sorted(rows: Tensor, descending: bool) -> tuple[Tensor, ...]:
    length = creation.shape(rows, dtype=INT64)[-1]
    if descending:
        return top_k(rows, length)
    values, places = top_k(flip(rows, axis=-1), length)
    return flip(values, axis=-1), length - 1 - flip(places, axis=-1)
