"""Ops that cut a tensor, or put a border around it."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.analysis.constants import value_in_run
from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ops.operands import (
    Ints,
    axis_table,
    by_axis,
    count_of,
    integers,
    scalar,
    shape,
)
from headrace.formats.onnx.read.registry import Site, converts
from headrace.functional.array import manipulation, maths
from headrace.functional.array.creation import arange
from headrace.functional.array.indexing import along, take
from headrace.functional.array.manipulation import reshape, stack
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ir.sizes import lower_bound
from headrace.ops.indexing.slice import Slice
from headrace.ops.operands import apply, rank_of


@converts("Slice")
def slice_by_attributes(x: Tensor, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Tensor:
    op = Slice(tuple(axes or range(len(starts))), (1,) * len(starts))
    return apply(op, x, integers(x, starts), integers(x, ends))


@converts("Slice", since=10)
def cut(
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    site: Site,
) -> Tensor:
    axes = integers(x, range(count_of(starts, "starts"))) if axes is None else axes
    steps = integers(x, [1] * count_of(axes, "axes")) if steps is None else steps
    known_axes, known_steps = site.integers(axes), site.integers(steps)
    if known_axes is not None and known_steps is not None:
        require(all(known_steps), "a step of 0")
        if min(known_steps, default=1) < 0:
            starts, ends = _backward_bounds(starts, ends, steps, take(shape(x), axes))
        return apply(Slice(known_axes, known_steps), x, starts, ends)
    rank, sizes = rank_of(x, "axes or steps that are no constants"), shape(x)
    table = axis_table(axes, rank)
    steps = by_axis(checked(steps, maths.not_equal(steps, 0), "a step is 0:", steps), table, 1)
    first, last = maths.where(steps > 0, 0, sizes * 0 - 1), maths.where(steps > 0, sizes, sizes - 1)
    bounds = _backward_bounds(by_axis(starts, table, 0), by_axis(ends, table, sizes), steps, sizes)
    starts, ends = (
        maths.clip(maths.where(bound < 0, bound + sizes, bound), first, last) for bound in bounds
    )
    for axis in range(rank) if known_axes is None else known_axes:
        x = take(x, arange(starts[axis], ends[axis], steps[axis]), axis=axis)
    return x


def _backward_bounds(
    starts: Tensor, ends: Tensor, steps: Tensor, sizes: Tensor
) -> tuple[Tensor, Tensor]:
    """The bounds as Python's slices take them, which differ only under a negative step.

    A start before the first element is that element. The largest int32 or int64 is an open end,
    as in ONNX Runtime.
    """
    starts, ends, backward = starts.astype(INT64), ends.astype(INT64), steps < 0
    is_open = maths.equal(ends, 2**31 - 1) | maths.equal(ends, 2**63 - 1)
    return (
        maths.where(backward & (starts < -sizes), 0, starts),
        maths.where(backward & is_open, -1 - sizes, ends),
    )


@converts("Split")
def split(
    x: Tensor,
    given: Tensor | None = None,
    *,
    site: Site,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
) -> Sequence[Tensor]:
    count = len(site.node.output)
    given = None if given is None or given.type.static_count == 0 else given
    if given is not None or split:
        lengths = integers(x, split) if given is None else reshape(given, [count])
        return manipulation.split(x, lengths, axis=axis)
    if num_outputs is None:
        return manipulation.split(x, count, axis=axis)
    require(num_outputs == count, f"num_outputs = {num_outputs} with {count} outputs")
    size = shape(x)[axis]
    part = (size + count - 1) // count
    return [x[along(axis, slice(part * i, part * (i + 1)))] for i in range(count)]


@converts("Pad")
def pad_by_attributes(
    x: Tensor, *, site: Site, pads: Ints, mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(x, integers(x, pads), site.graph.constant(value, x.dtype), site=site, mode=mode)


@converts("Pad", since=11)
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    site: Site,
    mode: str = "constant",
) -> Tensor:
    """`pads` lists all starts, and then all ends. A negative one cuts."""
    require(mode in ("constant", "reflect", "edge", "wrap"), f"the mode '{mode}'")
    if None in (pads.type.contents or [None]) and (known := site.integers(pads)) is not None:
        pads = integers(x, known)  # PyTorch rearranges them by ops whose values are not followed
    if axes is None:
        rank = count_of(pads, "pads") // 2 if x.ndim is None else x.ndim
        before, after = reshape(pads, [2, rank])
    else:
        rank = rank_of(x, "padding some axes")
        before, after = (_for_each_axis(site, side, axes, rank) for side in reshape(pads, [2, -1]))
    widths = stack([before, after], axis=1)
    may_cut = any(n is None or lower_bound(n) < 0 for n in widths.type.contents or [None])

    def trimmed(y: Tensor) -> Tensor:
        bounds = maths.maximum(-before, 0), shape(y) + maths.minimum(after, 0)
        return apply(Slice(tuple(range(rank)), (1,) * rank), y, *bounds) if may_cut else y

    border = maths.maximum(widths, 0) if may_cut else widths
    if mode == "constant":
        fill = None if value is None or value.type.static_count == 0 else scalar(value)
        return trimmed(manipulation.pad(x, border, value=fill))
    return _continued(site, trimmed(x), border, rank, mode)


def _for_each_axis(site: Site, widths: Tensor, axes: Tensor, rank: int) -> Tensor:
    """The widths that are listed for some axes, with 0 for the others."""
    if (known := site.integers(axes)) is None:
        return by_axis(widths, axis_table(axes, rank), 0)
    listed = {range(rank)[axis]: x for axis, x in zip(known, widths, strict=True)}
    return stack([listed.get(axis, integers(axes, 0)) for axis in range(rank)])


def _continued(site: Site, x: Tensor, widths: Tensor, rank: int, mode: str) -> Tensor:
    """x with a border that is made of its own elements."""
    # The difference of two sizes of one name is 0 by their types, but need not be in a run.
    known = None if value_in_run(widths, (), None) is None else site.integers(widths)
    if mode == "reflect" and known is not None and _has_room(x, known):
        return manipulation.pad(x, widths, mode="reflect")
    for axis in range(rank):
        if known is None or any(known[2 * axis : 2 * axis + 2]):
            size = shape(x)[axis]
            places = arange(-widths[axis, 0], size + widths[axis, 1])
            x = take(x, _source_of(places, size, mode), axis=axis)
    return x


def _has_room(x: Tensor, widths: Ints) -> bool:
    """A border that is wider than a declared size is mirrored more than once."""
    sizes = x.shape or [None] * (len(widths) // 2)
    return all(
        size is None or max(widths[2 * axis : 2 * axis + 2]) < max(size, 1)
        for axis, size in enumerate(sizes)
    )


def _source_of(places: Tensor, size: Tensor, mode: str) -> Tensor:
    if mode == "edge":
        return maths.clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    period = maths.maximum(2 * (size - 1), 1)
    return maths.minimum(places % period, period - places % period)
