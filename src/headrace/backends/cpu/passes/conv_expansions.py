"""Expands convolutions, poolings and their backward ops into the few forms that have kernels."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.passes.expansions import expands, part
from headrace.compiler.passes.simplify import Simplifier
from headrace.functional.array import reductions
from headrace.functional.array.manipulation import (
    broadcast_to,
    expand_dims,
    flip,
    pad,
    permute_dims,
    reshape,
    squeeze,
)
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import Array
from headrace.ir.op import Checker, Op
from headrace.ir.sizes import Dim, ceil_divide, maximum, product
from headrace.ir.types import Dims, TensorType
from headrace.ops.conv.convolution import Conv, ConvBackwardData, ConvBackwardFilter, DepthwiseConv
from headrace.ops.conv.pooling import Pool
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.indexing.slice import SliceAdd
from headrace.ops.operands import apply
from headrace.ops.sources import Constant

_MOST_TAPS, _LEAST_TAP_DEPTH = 9, 96


def _as_plane(sliding: WindowAttributes) -> WindowAttributes:
    padding = sliding.padding if sliding.padding == "same" else ((0, 0), *sliding.padding)
    return WindowAttributes((1, *sliding.strides), (1, *sliding.dilations), padding)


@expands(DepthwiseConv)
def _depthwise(
    g: Simplifier,
    op: DepthwiseConv,
    dims: tuple[Dim, ...],
    x: Tensor,
    filter: Tensor,
    *zeros: Tensor,
) -> Tensor | None:
    """A line is a plane of one row, and a multiplier repeats each channel."""
    if zeros:
        return None
    *window, _, multiplier = filter.type.known_dims
    if op.sliding.rank == 1:
        plane = apply(DepthwiseConv(_as_plane(op.sliding)), x[:, None], filter[None])
        return squeeze(plane, 1)
    if multiplier == 1:
        return None
    repeated = broadcast_to(expand_dims(x, -1), g.sizes([*x.type.known_dims, multiplier]))
    wide = reshape(repeated, g.sizes([*x.type.known_dims[:-1], dims[-1]]))
    return apply(op, wide, reshape(filter, g.sizes([*window, dims[-1], 1])))


@expands(Pool)
def _pool(g: Simplifier, op: Pool, _: Any, x: Tensor) -> Tensor | None:
    """A window over the whole image is a reduction, and a line is a plane of one row."""
    space = x.type.known_dims[1:-1]
    covers = space == op.window == op.sliding.extents(op.window)
    if covers and op.sliding.widths(space, op.window) == ((0, 0),) * len(space):
        reduce = reductions.max if op.name == "max_pool" else reductions.mean
        return reduce(x, range(1, len(space) + 1), keepdims=True)
    if op.sliding.rank == 1:
        return squeeze(apply(Pool(op.name, (1, *op.window), _as_plane(op.sliding)), x[:, None]), 1)
    return None


def _as_groups(
    op: ConvBackwardData | ConvBackwardFilter, filter: Dims
) -> tuple[ConvBackwardData | ConvBackwardFilter, Dims] | None:
    """With a multiplier, a depthwise convolution is a dense one with a group for each channel."""
    *window, channels, multiplier = filter
    if not op.depthwise or multiplier == 1 or not isinstance(channels, int) or not channels:
        return None
    return replace(op, groups=channels, depthwise=False), (*window, 1, channels * multiplier)


@expands(ConvBackwardFilter)
def _backward_filter(
    g: Simplifier, op: ConvBackwardFilter, dims: Dims, x: Tensor, dy: Tensor, shape: Tensor
) -> Tensor | None:
    dense = _as_groups(op, dims)
    return dense and reshape(apply(dense[0], x, dy, g.sizes(dense[1])), g.sizes(dims))


class _Phases(NamedTuple):
    """One axis of a transposed convolution, as `stride` plain ones whose results take turns."""

    stride: int
    taps: int  # of each of them
    dilation: int
    padding: tuple[int, int]
    skipped: Dim  # of their interleaved results, before the first that is wanted


def _phases(
    size: Dim, outputs: Dim, window: int, stride: int, dilation: int, before: Dim
) -> _Phases:
    extent = (window - 1) * dilation + 1
    taps, gap = (window, dilation) if stride == 1 else (-(-extent // stride), 1)
    reach = (taps - 1) * gap
    unwanted = min(before // stride, reach) if isinstance(before, int) else 0
    after = ceil_divide(before + size, stride) - outputs
    padding = reach - unwanted, max(after, 0) if isinstance(after, int) else reach + 1
    return _Phases(stride, taps, gap, padding, before - unwanted * stride)


@expands(ConvBackwardData)
def _backward_data(
    g: Simplifier, op: ConvBackwardData, dims: Dims, dy: Tensor, filter: Tensor, shape: Tensor
) -> Tensor | None:
    """A convolution of the gradient with the filter turned around. No zeros are put between."""
    if dense := _as_groups(op, filter.type.known_dims):
        return apply(dense[0], dy, reshape(filter, g.sizes(dense[1])), shape)
    sliding, space = op.sliding, dims[1:-1]
    window = [size for size in filter.type.known_dims[:-2] if isinstance(size, int)]
    if len(window) < sliding.rank or (
        op.depthwise and (max(sliding.strides) > 1 or len(window) > 2)
    ):
        return None
    before = [pair[0] for pair in sliding.widths(space, window)]
    counts = dy.type.known_dims[1:-1]
    axes = list(map(_phases, space, counts, window, sliding.strides, sliding.dilations, before))
    if _is_better_by_taps(op, window, axes, dy.type.known_dims, dims):
        return _by_taps(g, op, dims, dy, filter, before)
    plain = WindowAttributes(
        (1,) * len(axes), tuple(x.dilation for x in axes), tuple(x.padding for x in axes)
    )
    if not op.depthwise:
        turned = _turned(g, op, filter, axes)
        x = _interleaved(g, apply(Conv(plain, op.groups), dy, turned), op.groups, axes, dims[-1])
    elif filter.type.known_dims[-1] == 1:
        x = apply(DepthwiseConv(plain), dy, flip(filter, axis=range(len(axes))))
    else:
        return None
    for axis, (phases, size) in enumerate(zip(axes, space, strict=True), 1):
        if x.type.known_dims[axis] != size:
            x = part(g, x, axis, phases.skipped, phases.skipped + size)
    x = reshape(x, g.sizes(dims))
    return apply(UnlessNaN(op), x, dy, filter, shape) if _may_spread(op, filter, axes) else x


def _is_better_by_taps(
    op: ConvBackwardData, window: list[int], axes: list[_Phases], gradient: Dims, dims: Dims
) -> bool:
    """Whether a third or more of the phases' filter would be zeros, and each tap is much work."""
    taps, filled = math.prod(window), math.prod(x.taps * x.stride for x in axes)
    is_known = all(isinstance(size, int) and size for size in (*gradient[1:], *dims[1:]))
    is_dense = op.groups == 1 and not op.depthwise
    is_deep = isinstance(gradient[-1], int) and gradient[-1] >= _LEAST_TAP_DEPTH
    return is_known and is_dense and is_deep and 0 < taps <= _MOST_TAPS and 2 * filled >= 3 * taps


def _by_taps(
    g: Simplifier, op: ConvBackwardData, dims: Dims, dy: Tensor, filter: Tensor, before: list[Dim]
) -> Tensor:
    """A matrix product for each tap, added into the pixels that the tap has read."""
    (batch, *space, channels), counts = dims, dy.type.known_dims[1:-1]
    window = [size or 0 for size in (filter.shape or ())[:-2]]
    strides, dilations = op.sliding.strides, op.sliding.dilations
    spans = [(count - 1) * stride + 1 for count, stride in zip(counts, strides, strict=True)]
    reach = (span + n - 1 for span, n in zip(spans, op.sliding.extents(window), strict=True))
    padded = map(maximum, reach, map(operator.add, before, space))
    x = broadcast_to(g.constant(0, dy.dtype), g.sizes([batch, *padded, channels]))
    add = SliceAdd(tuple(range(1, len(space) + 1)), strides)
    for tap in itertools.product(*map(range, window)):
        starts = list(map(operator.mul, tap, dilations))
        bounds = g.sizes(starts), g.sizes(map(operator.add, starts, spans))
        x = apply(add, x, dy @ filter[tap].mT, *bounds)
    for axis, (first, size) in enumerate(zip(before, space, strict=True), 1):
        x = part(g, x, axis, first, first + size)
    return x


def _may_spread(op: ConvBackwardData, filter: Tensor, axes: list[_Phases]) -> bool:
    """Whether zeros that fill the filter or pad the gradient may meet what is not finite."""
    if any(x.taps * x.stride != n for x, n in zip(axes, filter.type.known_dims, strict=False)):
        return True
    if max(op.sliding.strides) > 1 and max(op.sliding.dilations) > 1:
        return True
    is_finite = isinstance(known := filter.producer.op, Constant) and np.isfinite(known.value).all()
    return not (is_finite or op.depthwise or all(x.padding == (0, 0) for x in axes))


def _turned(g: Simplifier, op: ConvBackwardData, filter: Tensor, axes: list[_Phases]) -> Tensor:
    """[*taps, outputs of a group, groups * phases * inputs], with the taps reversed."""
    rank = len(axes)
    *_, inputs, outputs = filter.type.known_dims
    for axis, (phases, dilation) in enumerate(zip(axes, op.sliding.dilations, strict=True)):
        if dilation != phases.dilation:
            filter = _lengthened(g, expand_dims(filter, axis + 1), axis + 1, dilation)
            dims = filter.type.known_dims
            filter = reshape(
                filter, g.sizes([*dims[:axis], dims[axis] * dilation, *dims[axis + 2 :]])
            )
        filter = _lengthened(g, filter, axis, phases.taps * phases.stride)
    split = itertools.chain.from_iterable((x.taps, x.stride) for x in axes)
    filter = reshape(filter, g.sizes([*split, inputs, op.groups, outputs // op.groups]))
    taps, turns = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    filter = permute_dims(filter, [*taps, 2 * rank + 2, 2 * rank + 1, *turns, 2 * rank])
    dims = filter.type.known_dims
    filter = reshape(filter, g.sizes([*dims[: rank + 1], product(dims[rank + 1 :])]))
    return flip(filter, axis=range(rank))


def _lengthened(g: Simplifier, x: Tensor, axis: int, length: int) -> Tensor:
    """With zeros added at the end of an axis, or cut there."""
    dims = x.type.known_dims
    size = dims[axis]
    assert isinstance(size, int)
    if size > length:
        return part(g, x, axis, 0, length)
    return pad(x, [(0, length - size if i == axis else 0) for i in range(len(dims))])


def _interleaved(
    g: Simplifier, x: Tensor, groups: int, axes: list[_Phases], channels: Dim
) -> Tensor:
    """Moves the phases from among the channels into the space."""
    (batch, *space, _), rank, strides = x.type.known_dims, len(axes), [x.stride for x in axes]
    if max(strides) == 1:
        return x
    x = reshape(x, g.sizes([batch, *space, groups, *strides, channels // groups]))
    pairs = itertools.chain.from_iterable((i + 1, rank + 2 + i) for i in range(rank))
    x = permute_dims(x, [0, *pairs, rank + 1, 2 * rank + 2])
    longer = (size * stride for size, stride in zip(space, strides, strict=True))
    return reshape(x, g.sizes([batch, *longer, channels]))


EXPANSIONS = (_depthwise, _pool, _backward_filter, _backward_data)


@immutable
class UnlessNaN(Op):
    """A guard on a fast result of `op`: each NaN in it is summed anew from the other inputs.

    The fast way multiplies added zeros, which make a NaN of any infinity or NaN that they meet.
    """

    op: ConvBackwardData
    name = "unless_nan"
    size_operands = (3,)

    def infer(self, check: Checker, result: TensorType, *inputs: TensorType) -> TensorType:
        return result

    def evaluate(self, result: Array, *inputs: Array) -> Array:
        return np.where(np.isnan(result), self.op.evaluate(*inputs), result)
