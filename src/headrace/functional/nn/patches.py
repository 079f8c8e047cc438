"""im2col as gathers, and what is built on it: morphological dilation and max pooling's argmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import (
    concat,
    ensure_shape,
    pad,
    permute_dims,
    reshape,
    stack,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import Operand, apply
from headrace.ops.reduce.reduction import Reduce


def patches(
    x: Tensor, window: Sequence[int | Tensor], moves: WindowAttributes, fill: Operand
) -> Tensor:
    """From [batch, *space, channels] to [batch, *windows, places in a window, channels]."""
    rank = moves.rank
    x = ensure_shape(x, [None] * (rank + 2))
    batch, *space, channels = creation.shape(x, dtype=INT64)
    zero = x.graph.constant(0, INT64)
    counts, widths, picks = [], [], []
    for i, (size, stride, gap) in enumerate(
        zip(space, moves.strides, moves.dilations, strict=True)
    ):
        within = creation.arange(zero + window[i]) * gap
        extent = (zero + window[i] - 1) * gap + 1
        if moves.padding == "same":
            counts.append((size + stride - 1) // stride)
            total = maths.maximum((counts[i] - 1) * stride + extent - size, 0)
            widths.append(stack([total // 2, total - total // 2]))
        else:
            counts.append(maths.maximum((size + sum(moves.padding[i]) - extent) // stride + 1, 0))
            widths.append(x.graph.constant(moves.padding[i], INT64))
        picks.append(creation.arange(counts[i])[:, None] * stride + within)
    x = pad(x, pad(stack(widths), [(1, 1), (0, 0)]), value=fill)
    for axis in range(rank, 0, -1):
        x = take(x, picks[axis - 1], axis=axis)
    last = 2 * rank + 1
    x = permute_dims(x, [0, *range(1, last, 2), *range(2, last, 2), last])
    return reshape(x, [batch, *counts, math.prod(window, start=zero + 1), channels])


def dilated(x: Tensor, filter: Tensor, moves: WindowAttributes) -> Tensor:
    """The largest of x + filter in each window. Of equals, the first gets the gradient."""
    *window, _ = creation.shape(ensure_shape(filter, [None] * (moves.rank + 1)), dtype=INT64)
    present = patches(creation.ones_like(x[:1, ..., :1], dtype=bool), window, moves, False)
    sums = patches(x, window, moves, 0) + reshape(filter, (-1, creation.shape(filter)[-1]))
    sums = maths.where(present, sums, Reduce("max", None).neutral(x.dtype))
    first = reductions.argmax(sums, -2)
    axes = moves.rank + 2
    by_channel = permute_dims(sums, [*range(axes - 1), axes, axes - 1])
    return apply(Gather(axes, batch_dims=axes), by_channel, first)


def places_of(largest: Tensor, x: Tensor, window: Sequence[int], moves: WindowAttributes) -> Tensor:
    """Where each window first holds its result, counted through the elements of one example."""
    each = creation.shape(x, dtype=INT64)[1:]
    count = reductions.prod(each)
    numbered = reshape(creation.arange(count), concat([[1], each]))
    parts, places = patches(x, window, moves, 0), patches(numbered, window, moves, count)
    hit = maths.equal(parts, largest[..., None, :]) | maths.not_equal(parts, parts)
    return reductions.min(maths.where(hit, places, count), -2)
