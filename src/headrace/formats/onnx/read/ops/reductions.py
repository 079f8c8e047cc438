"""Ops that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable

from headrace.formats.onnx.read.ops.operands import (
    Ints,
    around,
    as_type,
    axis_mask,
    count_of,
    distinct,
    shape,
    widened,
    without,
)
from headrace.formats.onnx.read.registry import Site, converts
from headrace.functional.array import maths, reductions
from headrace.functional.array.indexing import along
from headrace.functional.array.manipulation import flip, reshape, stack
from headrace.functional.array.reductions import cumulative_prod, cumulative_sum
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT64, INTEGERS
from headrace.ops.operands import rank_of

# From x and a function that applies a core reduction over the node's axes.
Over = Callable[..., Tensor]
Formula = Callable[[Tensor, Over], Tensor]


def _in_floats(formula: Formula) -> Formula:
    def converted(x: Tensor, over: Over) -> Tensor:
        wide = x.astype(FLOAT64) if x.dtype.kind in INTEGERS else widened(x)
        return as_type(formula(wide, over), x)

    return converted


def _log_sum_exp(x: Tensor, over: Over) -> Tensor:
    largest = over(reductions.max, x, True)
    shift = maths.where(maths.isfinite(largest), largest, 0)
    total = maths.log(over(reductions.sum, maths.exp(x - shift), True)) + shift
    return over(reductions.sum, total)


_FORMULAS: dict[str, Formula] = {
    "ReduceSum": lambda x, over: over(reductions.sum, x),
    "ReduceProd": lambda x, over: over(reductions.prod, x),
    "ReduceMax": lambda x, over: over(reductions.any if x.dtype == BOOL else reductions.max, x),
    "ReduceMin": lambda x, over: over(reductions.all if x.dtype == BOOL else reductions.min, x),
    "ReduceL1": lambda x, over: over(reductions.sum, abs(x)),
    "ReduceSumSquare": lambda x, over: over(reductions.sum, x * x),
    "ReduceMean": _in_floats(lambda x, over: over(reductions.mean, x)),
    "ReduceL2": _in_floats(lambda x, over: maths.sqrt(over(reductions.sum, x * x))),
    "ReduceLogSum": _in_floats(lambda x, over: maths.log(over(reductions.sum, x))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


@converts(*_FORMULAS)
def reduce(
    x: Tensor,
    given: Tensor | None = None,
    *,
    site: Site,
    axes: Ints | None = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    formula = _FORMULAS[site.node.op_type]
    if given is not None and given.type.static_count != 0:
        axes = site.integers(given)
        if axes is None:
            return _over_data(formula, x, given, bool(keepdims))
    chosen = distinct(axes or (), x) if axes or noop_with_empty_axes else None
    return formula(x, _over(chosen, bool(keepdims)))


def _over(axes: Ints | None, keepdims: bool) -> Over:
    return lambda reduction, x, keep=keepdims: reduction(x, axes, keepdims=keep)


def _over_data(formula: Formula, x: Tensor, axes: Tensor, keepdims: bool) -> Tensor:
    """Each axis is cut in two, of which one has size 1, and the first of each pair is reduced."""
    rank, sizes = rank_of(x, "axes that are no constants"), shape(x)
    count = count_of(axes, "axes")
    mask = axis_mask(axes, rank)
    pairs = stack([maths.where(mask, sizes, 1), maths.where(mask, 1, sizes)], axis=1)
    result = formula(reshape(x, reshape(pairs, [-1])), _over(range(0, 2 * rank, 2), False))
    return result if keepdims else reshape(result, without(sizes, mask, rank - count))


@converts("ArgMax", "ArgMin")
def position_of_extreme(
    x: Tensor, *, site: Site, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    find = reductions.argmax if site.node.op_type == "ArgMax" else reductions.argmin
    if not select_last_index:
        return find(x, axis, keepdims=bool(keepdims))
    return shape(x)[axis] - 1 - find(flip(x, axis=axis), axis, keepdims=bool(keepdims))


@converts("CumSum", "CumProd")
def running_total(
    x: Tensor, axis: Tensor, *, site: Site, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    accumulate = cumulative_sum if site.node.op_type == "CumSum" else cumulative_prod

    def totalled(rows: Tensor, place: int) -> Tensor:
        rows = flip(rows, axis=place) if reverse else rows
        totals = accumulate(rows, axis=place, include_initial=bool(exclusive))
        totals = totals[along(place, slice(-1))] if exclusive else totals
        return flip(totals, axis=place) if reverse else totals

    if known := site.integers(axis):
        return totalled(x, *known)
    return reshape(totalled(around(x, axis), 1), shape(x))
