"""Searching in sorted values, and picking by rank or by membership."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.axes import sizes_of
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import ensure_shape
from headrace.functional.array.searching import argwhere, isin, searchsorted, sort
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT32, INT64, DType, kind_of
from headrace.ops.indexing.sort import Side


@converts("LowerBound", "UpperBound")
def search(rows: Tensor, values: Tensor, *, site: Site, out_type: DType = INT32) -> Tensor:
    side: Side = "left" if site.node.op == "LowerBound" else "right"
    return searchsorted(rows, values, side=side).astype(out_type)


@converts("Bucketize")
def bucketize(x: Tensor, *, boundaries: tuple[float, ...] = ()) -> Tensor:
    """The boundaries are float32, and so is an integer when it is compared with them."""
    values = x if x.dtype == FLOAT64 else x.astype("float32")
    return searchsorted(boundaries, values, side="right").astype(INT32)


@converts("NthElement")
def nth_element(x: Tensor, n: Tensor, *, reverse: bool = False) -> Tensor:
    """Equal elements share the gradient."""
    y = sort(x, descending=reverse)[..., checked(n, n >= 0, "n is negative:", n)]
    if kind_of(x.dtype) != "f":
        return y
    ties = maths.equal(x, y[..., None]).astype(x.dtype)
    return custom_gradient(y, x, lambda dy: ties * (dy / reductions.sum(ties, -1))[..., None])


@converts("InTopK")
def in_top_k(scores: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return in_top_k_v2(scores, targets, scores.graph.constant(k))


@converts("InTopKV2")
def in_top_k_v2(scores: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    """A tie counts for the target. One that does not exist, or a row with NaN, gives False."""
    scores = ensure_shape(scores, [None, None])
    is_target = maths.equal(creation.arange(sizes_of(scores)[1]), targets.astype(INT64)[:, None])
    own = reductions.sum(maths.where(is_target, scores, 0), 1, keepdims=True)
    better = reductions.sum((scores > own).astype(INT64), 1)
    valid = reductions.any(is_target, 1) & reductions.all(maths.isfinite(scores), 1)
    return valid & (better < k.astype(INT64))


@converts("ListDiff", outputs=["out", "idx"])
def list_diff(x: Tensor, unwanted: Tensor, *, out_idx: DType = INT32) -> Sequence[Tensor]:
    places = argwhere(~isin(ensure_shape(x, [None]), unwanted))[:, 0]
    return take(x, places), places.astype(out_idx)
