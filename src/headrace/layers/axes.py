"""The axes and sizes of a layer's input, and the options that refer to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from headrace.errors import GraphError, UnsupportedError
from headrace.functional.array.creation import arange, shape
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    channels_first,
    channels_last,
    expand_dims,
    reshape,
)
from headrace.functional.array.reductions import prod
from headrace.functional.nn.windows import PerAxis
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ir.op import Checker
from headrace.ops.operands import Axes, as_axes, rank_of


def rank(x: Tensor) -> int:
    return rank_of(x, "this layer")


def size(x: Tensor, axis: int) -> int | Tensor:
    """A number where the size is known, and otherwise a tensor."""
    known = None if x.shape is None else x.shape[axis]
    return shape(x, dtype=INT64)[axis] if known is None else known


def sizes(x: Tensor) -> list[int | Tensor]:
    return [size(x, axis) for axis in range(rank(x))]


def positive(x: Tensor, axes: Axes) -> list[int]:
    """Axes of x, counted from the first."""
    return list(Checker().axes(as_axes(axes), rank(x)))


def per_axis(what: str, given: PerAxis, x: Tensor) -> tuple[int, ...]:
    """An option's number for each axis between the batch and the channels."""
    count, values = rank(x) - 2, as_axes(given)
    if count < 1 or len(values) not in (1, count):
        raise GraphError(f"{what}={given} does not fit '{x.name}', which is {x.type}.")
    return values * (count // len(values))


def is_channels_first(data_format: str) -> bool:
    if data_format in ("channels_first", "channelsFirst"):
        return True
    if data_format not in ("channels_last", "channelsLast"):
        raise UnsupportedError(f"the data_format '{data_format}' is not known.")
    return False


def to_channels_last(x: Tensor, data_format: str) -> Tensor:
    return channels_last(x) if is_channels_first(data_format) else x


def from_channels_last(y: Tensor, data_format: str) -> Tensor:
    return channels_first(y) if is_channels_first(data_format) else y


def in_format(x: Tensor, data_format: str, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function that wants the channels last."""
    return from_channels_last(function(to_channels_last(x, data_format)), data_format)


def with_rank(x: Tensor, axis: Axes) -> tuple[Tensor, Axes]:
    """x and the axis. If x has no known rank: x as [before, that axis, after], and 1."""
    if x.ndim is not None or len(as_axes(axis)) != 1:
        return x, axis
    whole, (at,) = shape(x, dtype=INT64), as_axes(axis)
    after = [] if at == -1 else [prod(whole[at + 1 :])]
    return reshape(x, [prod(whole[:at]), whole[at], *after]), 1


def shaped_like(y: Tensor, x: Tensor) -> Tensor:
    """The reverse of `with_rank`."""
    return reshape(y, shape(x, dtype=INT64)) if x.ndim is None else y


def placed(weight: Tensor, axes: Sequence[int], x: Tensor) -> Tensor:
    """A weight that has these ascending axes of x, ready to broadcast against x."""
    between = [axis - axes[0] for axis in range(axes[0], rank(x)) if axis not in axes]
    return expand_dims(weight, between) if between else weight


def over(mask: Tensor, x: Tensor) -> Tensor:
    """A mask of x's first axes, ready to broadcast against x."""
    return expand_dims(mask, range(rank(mask), rank(x))) if rank(mask) < rank(x) else mask


def counting(x: Tensor, count: int | Tensor) -> Tensor:
    """0, 1, ... up to a count, in the graph of x."""
    return arange(x.graph.constant(np.int64(count)) if isinstance(count, int) else count)


def repeated(x: Tensor, times: int, axis: int) -> Tensor:
    """x with each slice along an axis so many times in a row."""
    return x if times == 1 else take(x, counting(x, size(x, axis) * times) // times, axis=axis)
