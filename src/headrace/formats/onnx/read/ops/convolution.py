"""Convolutions. ONNX has channels first, and filters as [outputs, inputs / groups, *window]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.errors import UnsupportedError
from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ops.operands import Ints, shape, shaped
from headrace.formats.onnx.read.ops.windows import Window
from headrace.formats.onnx.read.registry import converts
from headrace.functional import nn
from headrace.functional.array.manipulation import channels_first, channels_last, pad, permute_dims
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, kind_of
from headrace.ir.op import Op
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.operands import apply


def window_sizes(filter: Tensor, kernel_shape: Ints) -> Ints:
    sizes = [size for size in (filter.shape or ())[2:] if size is not None]
    if not sizes or len(sizes) + 2 != filter.ndim:
        require(kernel_shape, f"a filter of {filter.type} without kernel_shape")
        return kernel_shape
    if kernel_shape and list(kernel_shape) != sizes:
        raise UnsupportedError(f"kernel_shape {list(kernel_shape)} does not fit {filter.type}.")
    return sizes


@converts("Conv")
def conv(x: Tensor, filter: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
    y, rank = convolve(x, filter, (), **options)
    return channels_first(y if bias is None else y + bias, rank)


def convolve(
    x: Tensor,
    filter: Tensor,
    zero_points: Sequence[Tensor],
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> tuple[Tensor, int]:
    """The convolution with its channels last, and the rank of its window.

    Bytes come with `zero_points`: a scalar for x, and a scalar or a vector for the filter.
    """
    require(group > 0, f"group = {group}")
    window = Window.of(window_sizes(filter, kernel_shape), strides, dilations, pads, auto_pad)
    x, accumulate = channels_last(x, window.rank), INT32 if zero_points else None
    if (window := window.settled(x)).lower:
        x, window = window.padded(x, *zero_points[:1])
    weights = permute_dims(filter, [*range(2, window.rank + 2), 1, 0])
    op: Op = Conv(window.sliding, group, accumulate)
    if group > 1 and (weights.shape or ())[-2] == 1 and (zero_points or kind_of(x.dtype) == "f"):
        op = DepthwiseConv(window.sliding, accumulate)
        outputs = (weights.shape or ())[-1] or shape(filter)[0]
        weights = shaped(weights, *window.sizes, group, outputs // group)
        zero_points = [zero if zero.ndim == 0 else shaped(zero, group, -1) for zero in zero_points]
    return apply(op, x, weights, *zero_points), window.rank


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """The filter is [inputs, outputs / groups, *window]."""
    window = Window.of(window_sizes(filter, kernel_shape), strides, dilations, pads, auto_pad)
    rank, moves = window.rank, window.sliding
    x = channels_last(x, rank)
    cuts, zeros = [], []
    for i, (stride, extent) in enumerate(zip(moves.strides, window.extents, strict=True)):
        added = output_padding[i] if output_padding else 0
        beyond = extent - stride + added
        if output_shape:
            (spread,) = (shape(x)[i + 1] * stride).type.integers or [None]
            if spread is None:
                raise UnsupportedError(f"output_shape needs known sizes, unlike {x.type}.")
            total = spread + beyond - output_shape[i - rank]
            before, _ = _halves(total, auto_pad)
            after = total - before
        else:
            widths = moves.padding
            before, after = _halves(beyond, auto_pad) if widths == "same" else widths[i]
        cuts.append((before, max(after - added, 0)))
        zeros.append((0, max(added - after, 0)))  # where no window reaches
    weights = permute_dims(filter, [*range(2, rank + 2), 1, 0])
    y = nn.conv_transpose(
        x, weights, strides=moves.strides, dilations=moves.dilations, padding=cuts, groups=group
    )
    if any(after for _, after in zeros):
        y = pad(y, [(0, 0), *zeros, (0, 0)])
    return channels_first(y if bias is None else y + bias, rank)


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    total = max(total, 0)
    pair = total // 2, total - total // 2
    return pair if auto_pad == "SAME_UPPER" else (pair[1], pair[0])
