"""Sorting, and searching in what is sorted. NaN counts as the largest value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from headrace._immutable import immutable
from headrace.errors import GraphError
from headrace.graph.dtypes import INT64, REALS, Array
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops import creation, reductions
from headrace.ops.arranging import along_last
from headrace.ops.joining import concat
from headrace.ops.operands import Operand, alike, apply
from headrace.ops.products import widened
from headrace.ops.selection import top_k, unique
from headrace.ops.slicing import flip
from headrace.ops.views import identity, reshape

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor

Side: TypeAlias = Literal["left", "right"]


@immutable
class SearchSorted(Op):
    """Takes sorted rows and values. One row serves all values; of several, each serves its own."""

    side: Side
    name = "searchsorted"

    def infer(self, check: Checker, rows: TensorType, values: TensorType) -> TensorType:
        def problem() -> str:
            return f"{rows} and the values {values} must share all sizes but the last."

        check.same_dtype(rows, values)
        check.kind(rows, REALS + "O")
        if rows.dims is not None and len(rows.dims) != 1:
            check.axis(-1, len(rows.dims))
            own = check.rank(values, len(rows.dims), "the values")
            for a, b in zip(rows.dims[:-1], own, strict=False):
                check.equal(a, b, problem)
        return TensorType(INT64, values.dims)

    def evaluate(self, rows: Array, values: Array) -> Array:
        rows, values = widened(rows), widened(values)
        places = np.empty(values.shape, INT64)
        for row in np.ndindex(rows.shape[:-1]):
            places[row] = np.searchsorted(rows[row], values[(*row, ...)], self.side)
        return places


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
