"""Convolution, pooling and the rearranging of images.

The integer arguments of the sliding ops start alike: the window, strides, padding and dilations,
each for every axis of the space; then the mode of padding, and later whether channels come last.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from headrace.formats.common.registry import require
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.registry import Ints, converts, filled
from headrace.formats.tensorflow.ops.array import shapes
from headrace.functional import nn
from headrace.functional.array import creation
from headrace.functional.array.manipulation import (
    channels_first,
    channels_last,
    ensure_shape,
    permute_dims,
    reshape,
)
from headrace.functional.array.reordering import repeat
from headrace.functional.nn.windows import PaddingLike
from headrace.functional.tensor import Tensor
from headrace.ops.operands import rank_of


def _sliding(ints: Ints, window: Sequence[int]) -> tuple[Ints, PaddingLike, Ints]:
    """The strides, the padding and the dilations."""
    rank = len(window)
    strides, widths, dilations = (ints[i * rank : (i + 1) * rank] for i in (1, 2, 3))
    spans = [(size - 1) * gap + 1 for size, gap in zip(window, dilations, strict=True)]
    if (mode := ints[4 * rank]) == 1:
        # Beyond this, some releases pad by less than nothing.
        close = (step <= max(span, 1) + 1 for step, span in zip(strides, spans, strict=True))
        require(all(close), "'same' padding with strides so far past the window")
        return strides, "same", dilations
    if mode == 2 and rank == 1 and window[0] > 0:  # causal
        return strides, [(spans[0] - 1, 0)], dilations
    require(mode == 0, f"the padding mode {mode}")
    return strides, [(width, width) for width in widths], dilations


def _options(ints: Ints, rank: int) -> list[int]:
    """The two arguments after the mode of padding, whose meaning depends on the op."""
    return filled(ints[4 * rank + 1 :], 0, 0)


def _rank(site: Site) -> int:
    return next(rank for rank in (1, 2, 3) if f"{rank}d" in site.node.op)


def _from_given(x: Tensor, rank: int, already: int) -> Tensor:
    return ensure_shape(x, [None] * (rank + 2)) if already else channels_last(x, rank)


def _as_given(y: Tensor, last: int) -> Tensor:
    return y if last else channels_first(y)


def _filter(weights: Tensor, rank: int, layout: int) -> Tensor:
    """As [*window, a, b], from that, from [b, a, *window] or from [b, *window, a]."""
    orders = {1: [*range(2, rank + 2), 1, 0], 2: [*range(1, rank + 2), 0]}
    return permute_dims(weights, orders[layout]) if layout else weights


_SLIDES: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3dnew"), nn.conv),
    **dict.fromkeys(("deconv2d", "deconv3d"), nn.conv_transpose),
    **dict.fromkeys(("depthwise_conv2d", "sconv2d"), nn.depthwise_conv),
}


@converts(*_SLIDES)
def conv(x: Tensor, weights: Tensor, *more: Tensor, site: Site, ints: Ints) -> Tensor:
    """After the weights comes the bias, and for `sconv2d` perhaps a pointwise filter before it."""
    op, rank = site.node.op, _rank(site)
    last, layout = _options(ints, rank)
    x, filter = _from_given(x, rank, last).astype(weights.dtype), _filter(weights, rank, layout)
    held = filter.shape or (None,) * rank  # the arguments may leave the window to the weights
    window = [size or given for size, given in zip(held, ints[:rank], strict=False)]
    strides, padding, dilations = _sliding(ints, window)
    y = _SLIDES[op](x, filter, strides=strides, padding=padding, dilations=dilations)
    if op == "sconv2d" and more and rank_of(more[0], op) == 4:
        y, more = nn.conv(y, _filter(more[0], rank, layout)), more[1:]
    require(len(more) <= 1, "a further input")
    return _as_given(y + reshape(more[0], [-1]) if more else y, last)


@converts("maxpool2d", "maxpool3dnew", "avgpool2d", "avgpool3dnew")
def pool(x: Tensor, *, site: Site, ints: Ints) -> Tensor:
    rank = _rank(site)
    window, (counts_padding, last) = ints[:rank], _options(ints, rank)
    strides, padding, dilations = _sliding(ints, window)
    require(set(dilations) == {1}, "a dilated pool")
    x = _from_given(x, rank, last)
    if site.node.op.startswith("max"):
        y = nn.max_pool(x, window, strides=strides, padding=padding)
    elif counts_padding:
        sizes: Sequence[int | Tensor] = [*window, creation.shape(x)[-1], 1]
        shares = creation.full(sizes, 1 / math.prod(window), dtype=x.dtype)
        y = nn.depthwise_conv(x, shares, strides=strides, padding=padding)
    else:
        y = nn.avg_pool(x, window, strides=strides, padding=padding)
    return _as_given(y, last)


@converts("im2col")
def windows(x: Tensor, *, ints: Ints) -> Tensor:
    """From [batch, channels, *space] to [batch, channels, *window, *windows]."""
    require(ints[8:] == (0,), "'same' padding")  # its kernel and its shape rule pad differently
    window, (strides, padding, dilations) = ints[:2], _sliding(ints, ints[:2])
    x = channels_last(x, 2)
    y = nn.extract_patches(x, window, strides=strides, padding=padding, dilations=dilations)
    batch, rows, columns, _ = creation.shape(y)
    sizes: Sequence[int | Tensor] = [batch, rows, columns, *window, creation.shape(x)[-1]]
    return permute_dims(reshape(y, sizes), [0, 5, 3, 4, 1, 2])


@converts("upsampling2d", "upsampling3d")
def upsample(x: Tensor, *, site: Site, ints: Ints) -> Tensor:
    """Unlike the others, its last argument says whether the channels come first."""
    rank = _rank(site)
    *factors, first = filled(ints, *[1] * rank, 0)
    x = ensure_shape(x, [None] * (rank + 2))
    for axis, factor in enumerate(factors, 2 if first else 1):
        x = repeat(x, factor, axis=axis)
    return x


@converts("space_to_depth", "depth_to_space")
def with_depth(x: Tensor, *, site: Site, ints: Ints) -> Tensor:
    (block, last), to_depth = ints, site.node.op == "space_to_depth"
    move = shapes.space_to_depth if to_depth else shapes.depth_to_space
    return move(x, block_size=block, data_format="NHWC" if last == 1 else "NCHW")


@converts("space_to_batch", "batch_to_space")
def with_batch(x: Tensor, margins: Tensor, *, site: Site, ints: Ints) -> Tensor:
    (block,), to_batch = ints, site.node.op == "space_to_batch"
    move = shapes.space_to_batch if to_batch else shapes.batch_to_space
    return move(x, margins, block_size=block)
