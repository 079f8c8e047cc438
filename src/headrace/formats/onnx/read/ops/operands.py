"""What the converters share: sizes as ONNX has them, axes that are data, and channels first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.errors import UnsupportedError
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, reshape
from headrace.functional.array.searching import top_k
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT64, DType, kind_of
from headrace.ops.operands import apply, rank_of
from headrace.ops.shape.views import ExpandDims

Ints = Sequence[int]


def shape(x: Tensor) -> Tensor:
    return creation.shape(x, dtype=INT64)


def integers(like: Tensor, values: int | Ints) -> Tensor:
    """A constant in the graph of `like`."""
    return like.graph.constant(np.array(values, INT64))


def shaped(x: Tensor, *sizes: Tensor | int) -> Tensor:
    return reshape(x, sizes)


def as_type(x: Tensor, like: Tensor) -> Tensor:
    return in_dtype(x, like.dtype)


def in_dtype(x: Tensor, dtype: DType) -> Tensor:
    """Unlike `astype`, it adds no node where none is needed."""
    return x if x.dtype == dtype else x.astype(dtype)


def scalar(x: Tensor) -> Tensor:
    """Exporters often write a single number as a vector."""
    return x if x.ndim == 0 else reshape(x, [])


def widened(x: Tensor) -> Tensor:
    """Half-precision floats as float32, for a formula of several steps."""
    return x.astype(FLOAT32) if kind_of(x.dtype) == "f" and x.dtype.itemsize < 4 else x


def count_of(x: Tensor, role: str) -> int:
    count = x.type.static_count
    if count is None:
        raise UnsupportedError(f"the number of {role} must be known, but '{x.name}' is {x.type}.")
    return count


def distinct(axes: Ints, x: Tensor) -> Ints:
    """An axis that is listed twice counts once, as in ONNX Runtime."""
    rank = x.ndim or 0
    return tuple(dict.fromkeys(axis + rank if -rank <= axis < 0 else axis for axis in axes))


def axis_table(axes: Tensor, rank: int) -> Tensor:
    """For axes that only a run knows: a boolean row for each, true in its own column."""
    axes = reshape(axes, [-1, 1]).astype(INT64)
    inside = (axes >= -rank) & (axes < rank)
    axes = checked(axes, inside, f"the axes must lie in {-rank}..{rank - 1}:", axes)
    return maths.equal(maths.where(axes < 0, axes + rank, axes), integers(axes, range(rank)))


def axis_mask(axes: Tensor, rank: int) -> Tensor:
    return reductions.any(axis_table(axes, rank), 0)


def by_axis(values: Tensor, table: Tensor, otherwise: Tensor | int) -> Tensor:
    """Values that are listed for the axes of an `axis_table`, as one for every axis."""
    listed = reductions.sum(maths.where(table, reshape(values, [-1, 1]).astype(INT64), 0), 0)
    return maths.where(reductions.any(table, 0), listed, otherwise)


def without(sizes: Tensor, mask: Tensor, count: int) -> Tensor:
    """The `count` sizes at which the mask is false."""
    return take(sizes, top_k((~mask).astype(INT64), count)[1])


def around(x: Tensor, axis: Tensor) -> Tensor:
    """x as [before, axis, after], for an axis that only a run knows."""
    rank, sizes = rank_of(x, "an axis that is no constant"), shape(x)
    places = integers(x, range(rank))
    place = reductions.argmax(axis_mask(axis, rank), 0)
    sides = (places < place, maths.equal(places, place), places > place)
    return reshape(x, [reductions.prod(maths.where(side, sizes, 1)) for side in sides])


def along_axis(values: Tensor, x: Tensor, axis: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of x."""
    if x.ndim is not None:
        vector = values if values.ndim == 1 else reshape(values, [-1])
        after = tuple(range(1, len(range(x.ndim)[axis:])))
        return apply(ExpandDims(after), vector) if after else vector
    return reshape(values, concat([[-1], shape(x)[axis:][1:] * 0 + 1]))
