"""Reductions, distances and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.ops.arithmetic import alike
from headrace.formats.samediff.registry import Flags, Floats, Ints, converts, filled
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import reshape
from headrace.functional.custom_gradient import stop_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, INT64, DType, kind_of
from headrace.ops.operands import apply
from headrace.ops.reduce import cumulative

Axes: TypeAlias = Sequence[int] | None
Over: TypeAlias = Callable[[reductions.Reduction, Tensor], Tensor]  # applies one, over the axes

_ALL = 2**31 - 1

_sum, _mean, _max = reductions.sum, reductions.mean, reductions.max

_REDUCTIONS: dict[str, Callable[[Over, Tensor], Tensor]] = {
    "all": lambda over, x: over(reductions.all, x.astype(BOOL)),
    "any": lambda over, x: over(reductions.any, x.astype(BOOL)),
    "amax": lambda over, x: over(_max, abs(x)),
    "amean": lambda over, x: over(_mean, abs(x)),
    "amin": lambda over, x: over(reductions.min, abs(x)),
    "asum": lambda over, x: over(_sum, abs(x)),
    "countNonZero": lambda over, x: over(_sum, x.astype(BOOL).astype(INT64)),
    "countZero": lambda over, x: over(_sum, (~x.astype(BOOL)).astype(INT64)),
    "entropy": lambda over, x: -over(_sum, x * maths.log(x)),
    "reduce_max": lambda over, x: over(_max, x),
    "reduce_mean": lambda over, x: over(_mean, x),
    "reduce_min": lambda over, x: over(reductions.min, x),
    "reduce_norm1": lambda over, x: over(_sum, abs(x)),
    "reduce_norm2": lambda over, x: maths.sqrt(over(_sum, x * x)),
    "reduce_norm_max": lambda over, x: over(_max, abs(x)),
    "reduce_prod": lambda over, x: over(reductions.prod, x),
    "reduce_sqnorm": lambda over, x: over(_sum, x * x),
    "reduce_sum": lambda over, x: over(_sum, x),
}


def _cosine(over: Over, a: Tensor, b: Tensor) -> Tensor:
    return over(_sum, a * b) / (maths.sqrt(over(_sum, a * a)) * maths.sqrt(over(_sum, b * b)))


_DISTANCES: dict[str, Callable[[Over, Tensor, Tensor], Tensor]] = {
    "cosinedistance": lambda over, a, b: 1 - _cosine(over, a, b),
    "cosinesimilarity": _cosine,
    "dot": lambda over, a, b: over(_sum, a * b),
    "euclidean": lambda over, a, b: maths.sqrt(over(_sum, maths.square(a - b))),
    "manhattan": lambda over, a, b: over(_sum, abs(a - b)),
}


def axes_of(site: Site, given: Tensor | None, stored: Sequence[int]) -> Axes:
    """An input wins over the arguments. None is all axes, and an empty input is none of them."""
    axes = tuple(stored) if given is None else site.integers(given)
    return None if _ALL in axes or (given is None and not axes) else axes


def _over(axes: Axes, keep: bool) -> Over:
    return lambda reduce, x: reduce(x, axes, keepdims=keep)


def _keeps(flags: Flags) -> bool:
    """Whether the axes stay. A second flag says only in which format they were written."""
    return filled(flags, False, False)[0]


def _as_result(x: Tensor, dtype: DType) -> Tensor:
    return x.astype(dtype) if kind_of(dtype) == "f" and x.dtype != dtype else x


@converts(*_REDUCTIONS)
def reduce(
    x: Tensor,
    axes: Tensor | None = None,
    *,
    site: Site,
    Tout: tuple[DType],
    ints: Ints,
    flags: Flags,
    dimensions: Ints,
) -> Tensor:
    over = _over(axes_of(site, axes, dimensions or ints), _keeps(flags))
    return _REDUCTIONS[site.node.op](over, _as_result(x, Tout[0]))


@converts(*_DISTANCES)
def distance(
    a: Tensor,
    b: Tensor,
    axes: Tensor | None = None,
    *,
    site: Site,
    Tout: tuple[DType],
    dimensions: Ints,
    flags: Flags,
    keepDims: bool = False,
    isComplex: bool = False,
) -> Tensor:
    require(not isComplex, "the distances of all pairs")
    over = _over(axes_of(site, axes, dimensions), keepDims or _keeps(flags))
    return _DISTANCES[site.node.op](over, *(_as_result(x, Tout[0]) for x in alike(a, b)))


@converts("var", "std")
def spread(
    x: Tensor,
    axes: Tensor | None = None,
    *,
    site: Site,
    Tout: tuple[DType],
    dimensions: Ints,
    flags: Flags,
    biasCorrected: bool,
    keepDims: bool = False,
) -> Tensor:
    x, along = _as_result(x, Tout[0]), axes_of(site, axes, dimensions)
    keep = keepDims or _keeps(flags)
    variance = reductions.var(x, along, keepdims=keep)
    if biasCorrected:
        count = _sum(creation.ones_like(x), along, keepdims=keep)
        variance *= count / (count - 1)
    return variance if site.node.op == "var" else maths.sqrt(variance)


@converts("moments")
def moments(
    x: Tensor, axes: Tensor | None = None, *, site: Site, ints: Ints, floats: Floats, flags: Flags
) -> Sequence[Tensor]:
    """Whether the axes are kept is a float in some releases, and a flag in others."""
    along = axes_of(site, None if ints else axes, ints)
    keep = any(filled((*flags, *floats), 0, 0))
    return _mean(x, along, keepdims=keep), reductions.var(x, along, keepdims=keep)


@converts("reduce_logsumexp")
def log_sum_exp(
    x: Tensor, axes: Tensor | None = None, *, site: Site, ints: Ints, floats: Floats
) -> Tensor:
    along, keep = axes_of(site, axes, ints), bool(filled(floats, 0.0)[0])
    largest = stop_gradient(_max(x, along, keepdims=True))
    total = maths.log(_sum(maths.exp(x - largest), along, keepdims=True)) + largest
    return total if keep else _sum(total, along)


@converts("clipbynorm")
def clip_by_norm(x: Tensor, *, site: Site, ints: Ints, floats: Floats) -> Tensor:
    (limit,) = floats
    squares = _sum(x * x, axes_of(site, None, ints), keepdims=True)
    return x * (limit / maths.sqrt(maths.maximum(squares, limit**2)))


@converts("argmax", "argmin", "imax", "imin")
def position(
    x: Tensor, axes: Tensor | None = None, *, site: Site, ints: Ints, flags: Flags, dimensions: Ints
) -> Tensor:
    find = reductions.argmax if site.node.op.endswith("max") else reductions.argmin
    along = axes_of(site, axes, dimensions or ints)
    if not along:
        return find(x)
    require(len(along) == 1, "a position along several axes")
    return find(x, along[0], keepdims=_keeps(flags))


@converts("cumsum", "cumprod")
def running(x: Tensor, axes: Tensor | None = None, *, site: Site, ints: Ints) -> Tensor:
    exclusive, reverse, *stored = ints
    along = axes_of(site, axes, stored)
    require(along is None or len(along) == 1, "a running total along several axes")
    op = cumulative.Cumulative(
        "sum" if site.node.op == "cumsum" else "prod",
        along[0] if along else 0,
        bool(exclusive),
        bool(reverse),
    )
    return apply(op, x) if along else reshape(apply(op, reshape(x, [-1])), creation.shape(x))
