"""Ops whose result has a size, or an order, that the data decides."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.tensorflow.registry import Site, converts, require
from headrace.graph.dtypes import INT32, DType
from headrace.ops import selection
from headrace.ops.tensor import Tensor


@converts("Where")
def where(x: Tensor) -> Tensor:
    return selection.argwhere(x)


@converts("Unique", "UniqueV2", outputs=["y", "idx"])
@converts("UniqueWithCounts", "UniqueWithCountsV2", outputs=["y", "idx", "count"])
def unique(
    x: Tensor, axis: Tensor | None = None, *, site: Site, out_idx: DType = INT32
) -> Sequence[Tensor]:
    require(axis is None or x.ndim in (1, None), "finding the unique slices of a tensor")
    return selection.unique(x, dtype=out_idx)[: 3 if "Counts" in site.node.op else 2]


# Sorted results are also right where any order would do.
@converts("TopKV2", outputs=["values", "indices"], ignoring=["sorted"])
def top_k_v2(x: Tensor, k: Tensor, *, index_type: DType = INT32) -> Sequence[Tensor]:
    return selection.top_k(x, k, dtype=index_type)


@converts("TopK", outputs=["values", "indices"], ignoring=["sorted"])
def top_k(x: Tensor, *, k: int) -> Sequence[Tensor]:
    return selection.top_k(x, k, dtype=INT32)
