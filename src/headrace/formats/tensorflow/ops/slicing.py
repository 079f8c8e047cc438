"""Slices, splits and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.tensorflow.registry import Site, converts, require
from headrace.graph.dtypes import INT64
from headrace.ops import creation, gathering, maths, slicing
from headrace.ops.operands import apply, apply_many, rank_of
from headrace.ops.tensor import Tensor
from headrace.ops.views import reshape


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
    return reshape(apply(slicing.Slice(tuple(range(rank)), (1,) * rank), x, starts, stops), lengths)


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
    steps = site.integers(strides)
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

    return x[tuple(map(item, range(len(steps))))]


@converts("Unpack")
def unpack(x: Tensor, *, num: int, axis: int = 0) -> Sequence[Tensor]:
    return apply_many(slicing.Unstack(axis, num), x)


@converts("Split")
def split(axis: Tensor, x: Tensor, *, site: Site, num_split: int) -> Sequence[Tensor]:
    return slicing.split(x, num_split, axis=site.integer(axis))


@converts("SplitV")
def split_v(
    x: Tensor, sizes: Tensor, axis: Tensor, *, site: Site, num_split: int
) -> Sequence[Tensor]:
    return apply_many(slicing.Split(site.integer(axis), num_split), x, sizes)


@converts("Gather", "GatherV2")
def gather(
    x: Tensor, indices: Tensor, axis: Tensor | None = None, *, site: Site, batch_dims: int = 0
) -> Tensor:
    if batch_dims < 0:
        batch_dims += rank_of(indices, "a negative batch_dims")
    along = batch_dims if axis is None else site.integer(axis)
    return apply(gathering.Gather(along, batch_dims), x, indices)


@converts("GatherNd")
def gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    require(bad_indices_policy != "IGNORE", "ignoring bad indices")
    return gathering.gather_nd(x, indices)
