"""Rolling, repeating and taking by element, composed of slices and gathers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from headrace.errors import GraphError
from headrace.functional.array import creation, maths
from headrace.functional.array.indexing import along, take
from headrace.functional.array.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    identity,
    moveaxis,
    reshape,
    size_operand,
)
from headrace.functional.array.reductions import cumulative_sum
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ir.op import Checker
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.row_splits import RowIds
from headrace.ops.operands import Axes, Operand, apply, as_axes, as_tensor, first_tensor, rank_of


def along_last(x: Tensor, axis: int, build: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies what works along the last axis to another."""
    return build(x) if axis == -1 else moveaxis(build(moveaxis(x, axis, -1)), -1, axis)


def take_along_axis(
    x: Tensor, indices: Operand, /, *, axis: int = -1, name: str | None = None
) -> Tensor:
    """Gathers one element of x for each index along an axis. The other axes broadcast."""
    rank = rank_of(x, "take_along_axis")
    axis = Checker().axis(axis, rank)
    indices = ensure_shape(as_tensor(x.graph, indices, INT64), [None] * rank)
    rows, places = moveaxis(x, axis, -1), moveaxis(indices, axis, -1)
    outer = broadcast_shapes(*(creation.shape(z, dtype=INT64)[:-1] for z in (rows, places)))
    rows, places = (
        broadcast_to(z, concat([outer, creation.shape(z, dtype=INT64)[-1:]]))
        for z in (rows, places)
    )
    return moveaxis(apply(Gather(rank - 1, rank - 1, True), rows, places), -1, axis, name=name)


def broadcast_shapes(a: Tensor, b: Tensor) -> Tensor:
    """The shape to which two shapes broadcast. The tensors that stand for them never exist."""
    blank = a.graph.constant(False)
    return creation.shape(broadcast_to(blank, a) & broadcast_to(blank, b), dtype=a.dtype)


def roll(
    x: Tensor,
    /,
    shift: int | Tensor | Sequence[int | Tensor],
    *,
    axis: Axes | None = None,
    name: str | None = None,
) -> Tensor:
    """Shifts the elements cyclically along the given axes, or through the flattened tensor."""
    sizes = creation.shape(x, dtype=INT64)
    if axis is None:
        return reshape(roll(reshape(x, [-1]), shift, axis=0), sizes, name=name)
    axes = as_axes(axis)
    shifts = list(shift) if isinstance(shift, Sequence) else [shift] * len(axes)
    if len(shifts) != len(axes):
        raise GraphError(f"Each of the axes {list(axes)} needs a shift. Got {len(shifts)}.")
    for one, step in zip(axes, shifts, strict=True):
        cut = -size_operand(x.graph, step).astype(INT64) % maths.maximum(sizes[one], 1)
        x = concat([x[along(one, slice(cut, None))], x[along(one, slice(None, cut))]], axis=one)
    return identity(x, name=name)


def repeat(
    x: Tensor, repeats: Operand, /, *, axis: int | None = None, name: str | None = None
) -> Tensor:
    """Repeats each slice along an axis. `repeats` is one count, or a count for each slice."""
    if axis is None:
        x, axis = reshape(x, [-1]), 0
    length = creation.shape(x, dtype=INT64)[axis]
    times = size_operand(first_tensor(x).graph, repeats).astype(INT64)
    if times.ndim == 0:
        places = broadcast_to(creation.arange(length)[:, None], [length, times])
        return take(x, reshape(places, [length * times]), axis=axis, name=name)
    counts = broadcast_to(checked(times, times >= 0, "a count is negative:", times), [length])
    splits = cumulative_sum(counts, include_initial=True)
    return take(x, apply(RowIds(), splits, splits[-1]), axis=axis, name=name)
