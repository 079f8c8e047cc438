"""The gradients of a step: an embedding's as rows, and all tested and clipped."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from headrace.analysis.constants import constant_value
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import full, shape
from headrace.functional.array.manipulation import concat, reshape, stack
from headrace.functional.array.searching import unique
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from headrace.ops.indexing.gather import ScatterAdd
from headrace.ops.operands import apply
from headrace.ops.shape.broadcast import BroadcastTo
from headrace.ops.shape.views import EnsureShape
from headrace.train.optim.optimizer import Optimizer


class Gradient(NamedTuple):
    """A variable's gradient: dense, or for an embedding only that of some `rows`."""

    values: Tensor
    rows: Tensor | None = None  # if `values` holds only these, and the others are 0


def working_dtype(x: Tensor) -> DType:
    """Updates in 16 bits would lose an optimiser's small terms."""
    return FLOAT64 if x.dtype == FLOAT64 else FLOAT32


def widened(x: Tensor) -> Tensor:
    return x if x.dtype == working_dtype(x) else x.astype(FLOAT32)


def as_rows(whole: Tensor, variable: Tensor) -> Gradient:
    """The rows alone, if look-ups into the variable are all that its gradient came from."""
    count, *inner = (size or 0 for size in variable.shape or (0,))
    base = whole.producer.inputs[0] if isinstance(whole.producer.op, EnsureShape) else whole
    rows, values = [], []
    while isinstance(op := base.producer.op, ScatterAdd) and (op.axis, op.batch_dims) == (0, 0):
        base, indices, added = base.producer.inputs
        flat = reshape(indices, [-1]).astype(INT64)
        rows.append(maths.where(flat < 0, flat + count, flat) if op.from_end else flat)
        values.append(reshape(added, [-1, *inner]))
    if not rows or not _is_zeros(base):
        return Gradient(widened(whole))
    return Gradient(widened(concat(values)), concat(rows))


def with_distinct_rows(gradient: Gradient, variable: Tensor) -> Gradient:
    """Sums the look-ups of each row."""
    if gradient.rows is None:
        return gradient
    found, places, _ = unique(gradient.rows)
    return Gradient(_summed(gradient.values, places, shape(found)[0], variable), found)


def as_whole(gradient: Gradient, variable: Tensor) -> Gradient:
    if gradient.rows is None:
        return gradient
    return Gradient(_summed(gradient.values, gradient.rows, shape(variable)[0], variable))


def _summed(values: Tensor, rows: Tensor, count: Tensor, variable: Tensor) -> Tensor:
    sizes: list[Tensor | int] = [count, *(size or 0 for size in (variable.shape or ())[1:])]
    return apply(ScatterAdd(0, 0, False), full(sizes, 0, dtype=values.dtype), rows, values)


def _is_zeros(x: Tensor) -> bool:
    value = constant_value(x.producer.inputs[0]) if isinstance(x.producer.op, BroadcastTo) else None
    return value is not None and not value.any()


def quick_measure(x: Tensor, optimizer: Optimizer) -> Tensor:
    """A scalar from one pass, which is finite only if the optimiser can take all of x.

    It may overflow even so. It is the length of x, if the optimiser clips by that.
    """
    if _clips_by_length(optimizer):
        return maths.sqrt(reductions.sum(maths.square(x)))
    return reductions.sum(maths.square(x) if squares_unclipped(optimizer) else x)


def careful_length(x: Tensor) -> Tensor:
    """The length of x as a float64, which no square overflows on the way to."""
    unit = maths.maximum(reductions.max(abs(x)), 1)
    scaled = maths.sqrt(reductions.sum(maths.square(x / unit)))
    return scaled.astype(FLOAT64) * unit.astype(FLOAT64)


def _clips_by_length(optimizer: Optimizer) -> bool:
    return optimizer.clip_norm is not None or optimizer.clip_global_norm is not None


def squares_unclipped(optimizer: Optimizer) -> bool:
    """If so, a finite gradient can overflow its state, which the next step turns into NaN."""
    clips = _clips_by_length(optimizer) or optimizer.clip_value is not None
    return "square" in optimizer.slots and not clips


def clipped(
    gradients: Sequence[Gradient], lengths: Sequence[Tensor], optimizer: Optimizer
) -> Sequence[Gradient]:
    """`lengths` are those of the gradients, if the optimiser needs them."""
    if (limit := optimizer.clip_value) is not None:
        return [g._replace(values=maths.clip(g.values, -limit, limit)) for g in gradients]
    if (limit := optimizer.clip_norm) is not None:
        scales = [limit / maths.maximum(length, limit) for length in lengths]
    elif (limit := optimizer.clip_global_norm) is not None:
        whole = careful_length(stack([length.astype(FLOAT64) for length in lengths]))
        scales = [limit / maths.maximum(whole, limit)] * len(gradients)
    else:
        return gradients
    pairs = zip(gradients, scales, strict=True)
    return [g._replace(values=g.values * scale.astype(g.values.dtype)) for g, scale in pairs]


def total_of(terms: Sequence[Tensor]) -> Tensor:
    dtype = FLOAT64 if any(x.dtype == FLOAT64 for x in terms) else FLOAT32
    return functools.reduce(
        operator.add, (x if x.dtype == dtype else x.astype(dtype) for x in terms)
    )
