"""Ops whose result has a size, or an order, that the data decides."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.axes import Around, sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions, searching
from headrace.functional.array.indexing import take
from headrace.functional.array.searching import argwhere
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, DType


@converts("Where")
def where(x: Tensor) -> Tensor:
    return argwhere(x)


@converts("Unique", "UniqueV2", outputs=["y", "idx"])
@converts("UniqueWithCounts", "UniqueWithCountsV2", outputs=["y", "idx", "count"])
def unique(
    x: Tensor, axis: Tensor | None = None, *, site: Site, out_idx: DType = INT32
) -> Sequence[Tensor]:
    wanted = 3 if "Counts" in site.node.op else 2
    if axis is None or x.ndim == 1 or axis.type.static_count == 0:
        return searching.unique(x, dtype=out_idx)[:wanted]
    # Each slice is compared with every other, and known by the first that equals it.
    around = Around(x, axis)
    same = reductions.all(maths.equal(around.view[:, :, None], around.view[:, None]), (0, 3))
    places = creation.arange(sizes_of(same)[0])
    first = reductions.min(maths.where(same, places, places[:, None]), 1)
    kept, *others = searching.unique(first, dtype=out_idx)
    return [around.restored(take(around.view, kept, axis=1)), *others][:wanted]


# Sorted results are also right where any order would do.
@converts("TopKV2", outputs=["values", "indices"], ignoring=["sorted"])
def top_k_v2(x: Tensor, k: Tensor, *, index_type: DType = INT32) -> Sequence[Tensor]:
    return searching.top_k(x, k, dtype=index_type)


@converts("TopK", outputs=["values", "indices"], ignoring=["sorted"])
def top_k(x: Tensor, *, k: int) -> Sequence[Tensor]:
    return searching.top_k(x, k, dtype=INT32)


@converts("ApproxTopK", outputs=["values", "indices"], ignoring=["recall_target"])
def approximate_top_k(
    x: Tensor,
    *,
    k: int,
    reduction_dimension: int = -1,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> Sequence[Tensor]:
    """The form that TensorFlow runs without XLA, where it too is exact."""
    require(reduction_dimension == reduction_input_size_override == -1, "another axis or size")
    require(is_max_k and aggregate_to_topk, "a search for other than the k largest")
    return top_k(x, k=k)
