"""Convolution, pooling and upsampling.

Their integer arguments start alike: the window, strides, padding and dilations, each for every
axis of the space; then the mode of padding, and later whether the channels come last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from headrace.formats.samediff.registry import Ints, converts, filled
from headrace.formats.tensorflow.registry import Site, require
from headrace.ops import creation, nn
from headrace.ops.arranging import repeat
from headrace.ops.layout import moveaxis, permute_dims
from headrace.ops.tensor import Tensor
from headrace.ops.views import ensure_shape, reshape


class _Geometry(NamedTuple):
    window: Ints
    strides: Ints
    padding: nn.PaddingLike
    dilations: Ints
    rest: list[int]  # two more arguments, which depend on the op


def _geometry(ints: Ints, rank: int) -> _Geometry:
    window, strides, widths, dilations = (ints[i * rank : (i + 1) * rank] for i in range(4))
    mode, *rest = filled(ints[4 * rank :], 0, 0, 0)
    require(
        mode in (0, 1) or (mode == 2 and rank == 1 and window[0] > 0), f"the padding mode {mode}"
    )
    padding: nn.PaddingLike = "same" if mode == 1 else [(width, width) for width in widths]
    if mode == 2:  # causal
        padding = [((window[0] - 1) * dilations[0], 0)]
    return _Geometry(window, strides, padding, dilations, rest)


def _rank(site: Site) -> int:
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in site.node.op)


def _channels_last(x: Tensor, rank: int, already: int) -> Tensor:
    x = ensure_shape(x, [None] * (rank + 2))
    return x if already else moveaxis(x, 1, -1)


def _as_given(y: Tensor, last: int) -> Tensor:
    return y if last else moveaxis(y, -1, 1)


def _filter(weights: Tensor, rank: int, layout: int) -> Tensor:
    """As [*window, a, b], from that, from [b, a, *window] or from [b, *window, a]."""
    orders = {1: [*range(2, rank + 2), 1, 0], 2: [*range(1, rank + 2), 0]}
    return permute_dims(weights, orders[layout]) if layout else weights


@converts("conv1d", "conv2d", "conv3dnew", "deconv2d", "depthwise_conv2d", "sconv2d")
def conv(x: Tensor, weights: Tensor, *more: Tensor, site: Site, ints: Ints) -> Tensor:
    """After the weights comes the bias, and for `sconv2d` perhaps a pointwise filter before it."""
    op, rank = site.node.op, _rank(site)
    window, strides, padding, dilations, (last, layout) = _geometry(ints, rank)
    slide = {"deconv2d": nn.conv_transpose, "depthwise_conv2d": nn.depthwise_conv}.get(op, nn.conv)
    slide = nn.depthwise_conv if op == "sconv2d" else slide
    if op == "deconv2d" and padding == "same":
        reach = zip(window, dilations, strides, strict=True)
        require(
            all((k - 1) * gap + 2 >= step for k, gap, step in reach), "a stride past the window"
        )
    x, filter = _channels_last(x, rank, last).astype(weights.dtype), _filter(weights, rank, layout)
    y = slide(x, filter, strides=strides, padding=padding, dilations=dilations)
    if op == "sconv2d" and more and more[0].ndim == 4:
        y, more = nn.conv(y, _filter(more[0], rank, layout)), more[1:]
    require(len(more) <= 1, "a further input")
    return _as_given(y + reshape(more[0], [-1]) if more else y, last)


@converts("maxpool2d", "maxpool3dnew", "avgpool2d", "avgpool3dnew")
def pool(x: Tensor, *, site: Site, ints: Ints) -> Tensor:
    rank = _rank(site)
    window, strides, padding, dilations, (counts_padding, last) = _geometry(ints, rank)
    require(set(dilations) == {1}, "a dilated pool")
    x = _channels_last(x, rank, last)
    if site.node.op.startswith("max"):
        y = nn.max_pool(x, window, strides=strides, padding=padding)
    elif counts_padding:
        sizes: Sequence[int | Tensor] = [*window, creation.shape(x)[-1], 1]
        shares = creation.full(sizes, 1 / math.prod(window), dtype=x.dtype)
        y = nn.depthwise_conv(x, shares, strides=strides, padding=padding)
    else:
        y = nn.avg_pool(x, window, strides=strides, padding=padding)
    return _as_given(y, last)


@converts("upsampling2d")
def upsample(x: Tensor, *, ints: Ints) -> Tensor:
    """Unlike the others, its last argument says whether the channels come first."""
    down, across, first = filled(ints, 1, 1, 0)
    axis = 2 if first else 1
    return repeat(repeat(ensure_shape(x, [None] * 4), down, axis=axis), across, axis=axis + 1)
