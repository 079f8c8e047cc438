"""Reductions over axes and over segments, running totals, and counts."""

from __future__ import annotations

import math

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.tensorflow.ops.axes import (
    is_listed,
    length_of,
    on_axis,
    on_each_axis,
    shaped,
    sizes_of,
)
from headrace.formats.tensorflow.ops.maths.arithmetic import divide
from headrace.formats.tensorflow.registry import converts
from headrace.functional.array import creation, maths, reductions, segments
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import concat, ensure_shape, reshape
from headrace.functional.array.searching import boolean_mask
from headrace.functional.array.segments import by_rows, reduce_segments, segment_sizes, segment_sum
from headrace.functional.control import while_loop
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT32, INT64, INTEGERS, DType, finite_limits
from headrace.ops.operands import apply
from headrace.ops.reduce.cumulative import Cumulative, Total
from headrace.ops.reduce.reduction import Reduce


@converts("All", "Any", "Max", "Min", "Prod", "Sum")
def reduce(x: Tensor, axes: Tensor, *, site: Site, keep_dims: bool = False) -> Tensor:
    return _reduced(site, site.node.op.lower(), x, axes, keep_dims)


@converts("Mean")
def mean(x: Tensor, axes: Tensor, *, site: Site, keep_dims: bool = False) -> Tensor:
    if x.dtype.kind not in INTEGERS:
        return _reduced(site, "mean", x, axes, keep_dims)
    wide = x.astype(f"{x.dtype.kind}8")
    total, count = (
        _reduced(site, "sum", terms, axes, keep_dims) for terms in (wide, creation.ones_like(wide))
    )
    return maths.truncate_divide(total, count).astype(x.dtype)


@converts("EuclideanNorm")
def euclidean_norm(x: Tensor, axes: Tensor, *, site: Site, keep_dims: bool = False) -> Tensor:
    total = _reduced(site, "sum", x * maths.conj(x), axes, keep_dims)
    total = total.astype(FLOAT64) if x.dtype.kind in INTEGERS else total
    vanishes = maths.equal(total, 0)  # and then the gradient is 0
    return maths.where(vanishes, 0, maths.sqrt(maths.where(vanishes, 1, total))).astype(x.dtype)


def _reduced(site: Site, kind: str, x: Tensor, axes: Tensor, keep: bool) -> Tensor:
    if _means_all(site, x, axes):
        return apply(Reduce(kind, None, keep), x)
    if site.knows(axes):
        rank = x.ndim or 0
        listed = dict.fromkeys(i + rank if -rank <= i < 0 else i for i in site.integers(axes))
        return apply(Reduce(kind, tuple(listed), keep), x)
    y = on_each_axis(x, axes, lambda view, _: apply(Reduce(kind, (1,), True), view))
    if keep:
        return y
    sizes, count = sizes_of(x), axes.type.static_count
    left = None if x.ndim is None or count is None else x.ndim - count
    return shaped(y, boolean_mask(sizes, ~is_listed(axes, length_of(sizes))), left)


def _means_all(site: Site, x: Tensor, axes: Tensor) -> bool:
    """A file states all axes as Range(0, Rank(x), 1) if the rank is unknown."""
    nodes, tensor = site.scope.function.nodes, site.scope.tensor
    operand, listing = nodes[site.node.name].inputs
    source = nodes.get(listing.node)
    if x.ndim is not None or source is None or source.op != "Range":
        return False
    start, limit, step = source.inputs
    rank = nodes.get(limit.node)
    if rank is None or rank.op != "Rank" or rank.inputs[0] != operand:
        return False
    bounds = tensor(start), tensor(step)
    if not all(map(site.knows, bounds)) or tuple(map(site.integer, bounds)) != (0, 1):
        return False
    site.baked += [axes, tensor(limit)]
    return True


@converts("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, axis: Tensor, *, site: Site, output_type: DType = INT64) -> Tensor:
    find = reductions.argmax if site.node.op == "ArgMax" else reductions.argmin
    return on_axis(site, x, axis, lambda y, along: find(y, along, dtype=output_type))


@converts("L2Loss")
def l2_loss(x: Tensor) -> Tensor:
    return reductions.sum(x * x) / 2


@converts("Cumsum", "Cumprod")
def cumulative(
    x: Tensor, axis: Tensor, *, site: Site, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    def build(y: Tensor, along: int) -> Tensor:
        total: Total = "sum" if site.node.op == "Cumsum" else "prod"
        return apply(Cumulative(total, along, exclusive, reverse), y)

    return on_axis(site, x, axis, build)


@converts("CumulativeLogsumexp")
def cumulative_log_sum_exp(
    x: Tensor, axis: Tensor, *, site: Site, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Each element takes in the one 1, 2, 4, ... places before it, so no exponential overflows."""

    def build(y: Tensor, along: int) -> Tensor:
        length = sizes_of(y)[along]

        def earlier(z: Tensor, distance: Tensor | int) -> Tensor:
            places = creation.arange(length)
            source = places + distance if reverse else places - distance
            source = maths.where((source < 0) | (source >= length), length, source)
            edge = creation.full_like(reductions.sum(z, along, keepdims=True), -math.inf)
            return take(concat([z, edge], axis=along), source, axis=along)

        def step(distance: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
            other = earlier(z, distance)
            # Of equal ones the first gets the gradient, so each must come first once.
            high, low = maths.maximum(z, other), maths.minimum(other, z)
            gap = maths.where(maths.isinf(high), -math.inf, low - high)
            return distance * 2, high + maths.log1p(maths.exp(gap))

        start = y.graph.constant(1, INT64), earlier(y, 1) if exclusive else y
        last: tuple[Tensor, Tensor] = while_loop(lambda apart, _: apart < length, step, start)
        return last[1]

    return on_axis(site, x, axis, build)


_KINDS = ("Sum", "Prod", "Max", "Min")


def _first_value(kind: str, dtype: DType) -> float:
    require(kind in ("sum", "prod") or dtype.kind not in "bcO", f"the {kind} of {dtype.name}")
    lowest, highest = finite_limits(dtype) if kind in ("max", "min") else (0, 0)
    return {"sum": 0, "prod": 1, "max": lowest, "min": highest}[kind]


@converts(*(f"UnsortedSegment{kind}" for kind in _KINDS))
def unsorted_segments(x: Tensor, ids: Tensor, count: Tensor, *, site: Site) -> Tensor:
    kind = site.node.op.removeprefix("UnsortedSegment").lower()
    first, count = _first_value(kind, x.dtype), reshape(count, [])
    # A row with a negative id is dropped. Here it joins the first segment, and changes nothing.
    rows = maths.where(by_rows(ids < 0, x), first, x)
    ids = maths.maximum(ids, 0)
    return reduce_segments(kind, rows, ids, maths.maximum(count, 1), first)[:count]


@converts("SegmentMean", *(f"Segment{kind}" for kind in _KINDS))
def sorted_segments(x: Tensor, ids: Tensor, *, site: Site) -> Tensor:
    kind = site.node.op.removeprefix("Segment").lower()
    reduce = getattr(segments, "segment_sum" if kind == "mean" else f"segment_{kind}")
    totals: Tensor = reduce(x, ids)
    if kind in ("sum", "prod"):
        return totals
    members = segment_sizes(totals, ids)
    if kind == "mean":
        return divide(totals, maths.maximum(members, 1).astype(x.dtype))
    return maths.where(members > 0, totals, 0)


@converts("Bincount")
def bincount(x: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return _counts(reshape(x, [1, -1]), size, weights)[0]


@converts("DenseBincount")
def dense_bincount(
    x: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    """Counts each row of a matrix by itself."""
    batch = sizes_of(x)[:-1]
    rows = reshape(x, [reductions.prod(batch), reductions.prod(sizes_of(x)[-1:])])
    counts = _counts(rows, size, reshape(weights, [-1])[:0] if binary_output else weights)
    counts = maths.minimum(counts, 1) if binary_output else counts
    return reshape(counts, concat([batch, sizes_of(counts)[1:]]))


def _counts(rows: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    """Without weights each element counts 1. What is `size` or more goes to a bin that is cut."""
    bins, (height, width) = reshape(size, []).astype(INT64), sizes_of(rows)
    rows = checked(rows, rows >= 0, "a value to count is negative:", rows).astype(INT64)
    ids = maths.minimum(rows, bins) + creation.arange(height)[:, None] * (bins + 1)
    given = reshape(weights, [-1])
    ones = creation.full(
        [maths.where(length_of(given) > 0, 0, height * width)], 1, dtype=given.dtype
    )
    terms = reshape(concat([given, ones]), [height, width])
    totals = segment_sum(terms, ids, height * (bins + 1))
    return reshape(totals, [height, bins + 1])[:, :bins]


@converts("HistogramFixedWidth")
def histogram(x: Tensor, limits: Tensor, bins: Tensor, *, dtype: DType = INT32) -> Tensor:
    low, high = ensure_shape(limits, [2])
    low = checked(low, low < high, "the range of a histogram must rise, unlike", limits)
    count = reshape(bins, []).astype(FLOAT64)
    offsets = (maths.maximum(reshape(x, [-1]), low) - low).astype(FLOAT64)
    width = high.astype(FLOAT64) / count - low.astype(FLOAT64) / count
    ids = maths.minimum(offsets / width, count - 1).astype(INT64)
    return segment_sum(creation.ones_like(ids, dtype=dtype), ids, reshape(bins, []))
