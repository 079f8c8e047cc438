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
    """The positions of the elements that are true or not zero, as a matrix with a row for each."""
    return apply(ArgWhere(), x, name=name)


def nonzero(x: Tensor, /, *, name: str | None = None) -> tuple[Tensor, ...]:
    """The same positions, as one vector for each axis."""
    rank_of(first_tensor(x), "nonzero")
    return unstack(argwhere(x), axis=1, name=name)


def boolean_mask(x: Operand, mask: Operand, /, *, name: str | None = None) -> Tensor:
    """NumPy's x[mask], for a boolean mask over the first axes."""
    graph = first_tensor(x, mask).graph
    return apply(Mask(), as_tensor(graph, x), as_tensor(graph, mask), name=name)


def unique(
    x: Tensor, /, *, dtype: DTypeLike = INT64, name: str | None = None
) -> tuple[Tensor, ...]:
    """(values, inverse, counts) of a vector, with the values in the order of first occurrence."""
    return apply_many(Unique(as_dtype(dtype)), x, name=name)


def top_k(
    x: Tensor, /, k: int | Tensor, *, dtype: DTypeLike = INT64, name: str | None = None
) -> tuple[Tensor, ...]:
    """(values, positions) of the k largest along the last axis. The earlier of equals leads."""
    return apply_many(TopK(as_dtype(dtype)), x, size_operand(first_tensor(x).graph, k), name=name)


def searchsorted(
    rows: Operand, values: Operand, /, *, side: Side = "left", name: str | None = None
) -> Tensor:
    """Where each value belongs in a sorted vector, or in its own row of a batch of them."""
    if side not in ("left", "right"):
        raise GraphError(f"side must be 'left' or 'right', not {side!r}.")
    return apply(SearchSorted(side), *alike(rows, values), name=name)


def isin(x: Tensor, members: Operand, /, *, name: str | None = None) -> Tensor:
    """For each element, whether it equals one of the members."""
    x, members = alike(x, members)
    values, count = reshape(x, [-1]), reductions.prod(creation.shape(members, dtype=INT64))
    # Values are numbered as they first occur, and the members come first.
    numbers = unique(concat([reshape(members, [-1]), values]))[1]
    found = numbers[count:] <= reductions.max(numbers[:count])
    return reshape(found, creation.shape(x, dtype=INT64), name=name)


def sort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, name: str | None = None
) -> Tensor:
    """x in order along an axis."""
    return identity(along_last(x, axis, lambda rows: _sorted(rows, descending)[0]), name=name)


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, name: str | None = None
) -> Tensor:
    """The positions that put x in order along an axis. Equal elements keep their order."""
    return identity(along_last(x, axis, lambda rows: _sorted(rows, descending)[1]), name=name)


def _sorted(rows: Tensor, descending: bool) -> tuple[Tensor, ...]:
    length = creation.shape(rows, dtype=INT64)[-1]
    if descending:
        return top_k(rows, length)
    values, places = top_k(flip(rows, axis=-1), length)
    return flip(values, axis=-1), length - 1 - flip(places, axis=-1)
