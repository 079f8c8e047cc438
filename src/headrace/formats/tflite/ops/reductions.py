"""Reductions, segments, and searches for the largest or the distinct."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.tflite.registry import Site, converts
from headrace.functional.array.manipulation import reshape
from headrace.functional.tensor import Tensor

_ON_REALS = {"MEAN": "Mean", "SUM": "Sum", "REDUCE_PROD": "Prod"}
_ON_LEVELS = {"REDUCE_ALL": "All", "REDUCE_ANY": "Any", "REDUCE_MAX": "Max", "REDUCE_MIN": "Min"}
_SEGMENTS = ("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{x}" for x in ("MAX", "MIN", "PROD", "SUM")))


@converts(*_ON_REALS)
@converts(*_ON_LEVELS, levels=True)
def reduce(x: Tensor, axes: Tensor, *, site: Site, keep_dims: bool = False) -> Sequence[Tensor]:
    """An axis may be listed twice."""
    if (listed := site.integers(axes)) is not None and x.ndim is not None:
        distinct = {axis + x.ndim if axis < 0 else axis for axis in listed} if x.ndim else ()
        if len(distinct) < len(listed):
            axes = site.graph.constant(sorted(distinct), axes.dtype)
    op = _ON_REALS.get(site.operator.op) or _ON_LEVELS[site.operator.op]
    return site.tensorflow(op, x, axes, keep_dims=keep_dims)


@converts("ARG_MAX", "ARG_MIN", ignoring=["output_type"], levels=True)
def arg_extreme(x: Tensor, axis: Tensor, *, site: Site) -> Sequence[Tensor]:
    op = "ArgMax" if site.operator.op == "ARG_MAX" else "ArgMin"
    return site.tensorflow(op, x, axis, output_type=site.dtype())


@converts("CUMSUM")
def cumsum(
    x: Tensor, axis: Tensor, *, site: Site, exclusive: bool = False, reverse: bool = False
) -> Sequence[Tensor]:
    return site.tensorflow("Cumsum", x, axis, exclusive=exclusive, reverse=reverse)


@converts(*_SEGMENTS)
def segments(x: Tensor, ids: Tensor, *count: Tensor, site: Site) -> Sequence[Tensor]:
    op = site.operator.op.title().replace("_", "")
    return site.tensorflow(op, x, ids, *(reshape(n, []) for n in count))


@converts("TOPK_V2", levels=True)
def top_k(x: Tensor, k: Tensor, *, site: Site) -> Sequence[Tensor]:
    return site.tensorflow("TopKV2", x, reshape(k, []), index_type=site.dtype(1))


@converts("UNIQUE", ignoring=["idx_out_type"], levels=True)
def unique(x: Tensor, *, site: Site) -> Sequence[Tensor]:
    return site.tensorflow("Unique", x, out_idx=site.dtype(1))
