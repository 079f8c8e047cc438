"""Slices, splits and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.axes import Around, shaped, sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, indexing, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, ensure_shape, reshape, unstack
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.indexing.gather import Gather
from headrace.ops.indexing.slice import Slice
from headrace.ops.operands import apply, apply_many, rank_of
from headrace.ops.shape.split import Split, Unstack

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@converts("Slice")
def sized_slice(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    counts = (begin.type.static_count, size.type.static_count)
    rank = next((count for count in counts if count is not None), None)
    rank = rank_of(x, "Slice") if rank is None else rank
    begin, size = begin.astype(INT64), size.astype(INT64)
    lengths = maths.where(size < 0, creation.shape(x, dtype=INT64) - begin, size)
    stops = begin + lengths
    starts = maths.where(begin < 0, stops, begin)
    # The core slice clamps its bounds. The reshape makes that an error, as it is in TensorFlow.
    return reshape(apply(Slice(tuple(range(rank)), (1,) * rank), x, starts, stops), lengths)


@converts("StridedSlice")
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    site: Site,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    steps: Sequence[int | Tensor]
    if site.knows(strides):
        steps = site.integers(strides)
    else:
        steps = unstack(checked(strides, strides.astype(bool), "a stride is 0:", strides))
    starts, stops = (unpack(bounds.astype(INT64), num=len(steps)) for bounds in (begin, end))

    def item(i: int) -> object:
        bit = 1 << i
        if ellipsis_mask & bit:
            return ...
        if new_axis_mask & bit:
            return None
        if shrink_axis_mask & bit:
            return starts[i]
        start = None if begin_mask & bit else starts[i]
        return slice(start, None if end_mask & bit else stops[i], steps[i])

    key = list(map(item, range(len(steps))))
    for i, part in enumerate(key):
        if isinstance(part, slice) and isinstance(part.step, Tensor):
            before, rest = ([z for z in side if z is not None] for side in (key[:i], key[i:]))
            axis = -len(rest) if ... in before else len(before)
            x = take(x, _positions(part, sizes_of(x)[axis]), axis=axis)
            key[i] = slice(None)
    return x[tuple(key)]


def _positions(part: slice, size: Tensor) -> Tensor:
    """Those that a slice takes, where only a run knows its step."""
    step = part.step.astype(INT64)
    first, last = maths.where(step > 0, 0, -1).astype(INT64), maths.where(step > 0, size, size - 1)

    def clamped(bound: Tensor | None, forward: Tensor, backward: Tensor) -> Tensor:
        if bound is None:
            return maths.where(step > 0, forward, backward)
        return maths.clip(maths.where(bound < 0, bound + size, bound), first, last)

    return creation.arange(clamped(part.start, first, last), clamped(part.stop, last, first), step)


@converts("Unpack")
def unpack(x: Tensor, *, num: int, axis: int = 0) -> Sequence[Tensor]:
    return apply_many(Unstack(axis, num), x)


@converts("Split")
def split(axis: Tensor, x: Tensor, *, site: Site, num_split: int) -> Sequence[Tensor]:
    return _parts(site, x, axis, num_split)


@converts("SplitV")
def split_v(
    x: Tensor, sizes: Tensor, axis: Tensor, *, site: Site, num_split: int
) -> Sequence[Tensor]:
    return _parts(site, x, axis, num_split, sizes)


def _parts(site: Site, x: Tensor, axis: Tensor, count: int, *sizes: Tensor) -> Sequence[Tensor]:
    if site.knows(axis):
        return apply_many(Split(site.integer(axis), count), x, *sizes)
    around = Around(x, axis)
    return list(map(around.restored, apply_many(Split(1, count), around.view, *sizes)))


@converts("Gather", "GatherV2")
def gather(
    x: Tensor, indices: Tensor, axis: Tensor | None = None, *, site: Site, batch_dims: int = 0
) -> Tensor:
    if batch_dims < 0:
        batch_dims += rank_of(indices, "a negative batch_dims")
    if axis is None or site.knows(axis):
        along = batch_dims if axis is None else site.integer(axis)
        return apply(Gather(along, batch_dims), x, indices)
    around = Around(x, axis)
    batch, outer = around.before[:batch_dims], reductions.prod(around.before[batch_dims:])
    batch = ensure_shape(batch, [batch_dims])
    table = reshape(x, concat([batch, outer[None], sizes_of(around.view)[1:]]))
    picked = apply(Gather(batch_dims + 1, batch_dims), table, indices)
    sizes = concat([around.before, sizes_of(indices)[batch_dims:], around.after])
    rank = (
        None if x.ndim is None or indices.ndim is None else x.ndim + indices.ndim - 1 - batch_dims
    )
    return shaped(picked, sizes, rank)


@converts("GatherNd")
def gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    require(bad_indices_policy != "IGNORE", "ignoring bad indices")
    return indexing.gather_nd(x, indices)
