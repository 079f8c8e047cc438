"""Axes that only a run knows.

Core ops take their axes as attributes. So a tensor is seen as [before, axis, after], the op works
on the middle of those, and the result gets its true shape back.
"""

from __future__ import annotations

from collections.abc import Callable

from headrace.formats.dataflow.site import Site
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, ensure_shape, permute_dims, reshape
from headrace.functional.control import while_loop
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64


def sizes_of(x: Tensor) -> Tensor:
    return creation.shape(x, dtype=INT64)


def length_of(vector: Tensor) -> Tensor:
    return sizes_of(vector)[0]


def counted_from_first(axes: Tensor, rank: Tensor) -> Tensor:
    """An axis that does not exist fails the run."""
    return take(creation.arange(rank), axes)


def shaped(x: Tensor, sizes: Tensor, rank: int | None) -> Tensor:
    """A reshape to sizes whose number is known, though their type does not show it."""
    return reshape(x, sizes if rank is None else ensure_shape(sizes, [rank]))


class Around:
    """A tensor around one of its axes."""

    def __init__(self, x: Tensor, axis: Tensor) -> None:
        sizes = sizes_of(x)
        self.rank = x.ndim
        self.axis = counted_from_first(reshape(axis, []), length_of(sizes))
        self.before, self.after = sizes[: self.axis], sizes[self.axis + 1 :]
        outer, inner = reductions.prod(self.before), reductions.prod(self.after)
        self.view = reshape(x, [outer, take(sizes, self.axis), inner])

    def restored(self, y: Tensor) -> Tensor:
        """A result of [before, ..., after], with the axes that those two stand for."""
        sizes = concat([self.before, sizes_of(y)[1:-1], self.after])
        return shaped(
            y, sizes, None if self.rank is None or y.ndim is None else self.rank + y.ndim - 3
        )


def on_axis(site: Site, x: Tensor, axis: Tensor, build: Callable[[Tensor, int], Tensor]) -> Tensor:
    """`build(x, axis)`, whether the axis is a constant or not."""
    if site.knows(axis):
        return build(x, site.integer(axis))
    around = Around(x, axis)
    return around.restored(build(around.view, 1))


def for_each(x: Tensor, items: Tensor, step: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """x after `step(x, position)` for each position in a vector."""
    if (count := items.type.static_count) is None:
        start = x.graph.constant(0, INT64)
        last: tuple[Tensor, Tensor] = while_loop(
            lambda i, _: i < length_of(items), lambda i, y: (i + 1, step(y, i)), (start, x)
        )
        return last[1]
    for i in range(count):
        x = step(x, x.graph.constant(i, INT64))
    return x


def on_each_axis(x: Tensor, axes: Tensor, build: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """x after `build(view, position)` for each of the axes. It keeps the view's rank."""

    def step(y: Tensor, i: Tensor) -> Tensor:
        around = Around(y, axes[i])
        return around.restored(build(around.view, i))

    axes = reshape(axes, [-1])
    return for_each(x, axes, step)


def permuted(x: Tensor, order: Tensor) -> Tensor:
    """Moves each axis to the end, in the wanted order."""

    def step(y: Tensor, i: Tensor) -> Tensor:
        gone_before = reductions.sum((order[:i] < order[i]).astype(INT64))
        around = Around(y, order[i] - gone_before)
        sizes = concat([around.before, around.after, sizes_of(around.view)[1:2]])
        return shaped(permute_dims(around.view, [0, 2, 1]), sizes, y.ndim)

    if (rank := order.type.static_count if x.ndim is None else x.ndim) is not None:
        x, order = ensure_shape(x, [None] * rank), ensure_shape(order, [rank])
    count = length_of(sizes_of(x))
    order = counted_from_first(order, count)
    complete = is_listed(order, count) & maths.equal(length_of(order), count)
    order = checked(order, complete, "this is no permutation of the axes:", order)
    return for_each(x, order, step)


def is_listed(axes: Tensor, rank: Tensor) -> Tensor:
    """For each axis, whether it is among these."""
    listed = counted_from_first(reshape(axes, [-1]), rank)
    return reductions.any(maths.equal(creation.arange(rank)[:, None], listed), 1)
