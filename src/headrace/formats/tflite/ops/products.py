"""Matrix products and convolutions, in floats, in integers, or with integer weights alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from headrace.formats.common.registry import chosen, require
from headrace.formats.tflite.ops.fused import (
    INT8,
    activated,
    activated_levels,
    hybrid_levels,
    is_hybrid,
    quantised_rows,
    real_weights,
    rounded_rows,
)
from headrace.formats.tflite.registry import Scaling, Site, converts
from headrace.functional import nn
from headrace.functional.array import creation
from headrace.functional.array.manipulation import (
    concat,
    ensure_shape,
    matrix_transpose,
    permute_dims,
    reshape,
)
from headrace.functional.quantization import dequantize, requantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT32, INT64
from headrace.ir.metadata import Quantization
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.conv.window import WindowAttributes
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply

# From the file's layout of the weights to that of the op, whose last axis holds the outputs.
Arrange: TypeAlias = Callable[[Tensor], Tensor]

_BIAS_TYPE = ["quantized_bias_type"]  # the bias has it as its dtype


def padding_of(word: str) -> Literal["same", "valid"]:
    words: dict[str, Literal["same", "valid"]] = {"SAME": "same", "VALID": "valid"}
    return chosen(words, word, "padding")


def ranked(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else ensure_shape(x, [None] * rank)


def _window(padding: str, strides: tuple[int, ...], gaps: tuple[int, ...]) -> WindowAttributes:
    require(min(strides + gaps) > 0, "a stride or a dilation below 1")
    unpadded = ((0, 0),) * len(strides)
    return WindowAttributes(strides, gaps, "same" if padding_of(padding) == "same" else unpadded)


def _by_output(site: Site, weights: Tensor, axis: int) -> Scaling:
    """The weights' scale and zero point, each a scalar or a vector over the outputs on `axis`."""
    scaling = site.scaling(weights)
    require(scaling, f"a weight of {weights.type} without a scale")
    assert scaling is not None
    ranks = {x.ndim for x in scaling}
    require(ranks <= {0, -axis}, "a scale for each input channel")
    return Quantization(*(reshape(x, [-1]) if x.ndim else x for x in scaling))


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias


def _real_bias(site: Site, x: Tensor, weights: Tensor, axis: int, bias: Tensor) -> Tensor:
    """An integer bias is added to the integer sums, so it has their scale, whatever it states."""
    if (scaling := site.scaling(x)) is None or bias.dtype.kind == "f":
        return bias
    return dequantize(bias, scaling.scale * _by_output(site, weights, axis).scale)


def _product(
    site: Site,
    op: Conv | DepthwiseConv | MatMul,
    operands: tuple[Tensor, Tensor, Tensor | None],
    arrange: tuple[Arrange, Arrange],
    axis: int,
    activation: str,
    asymmetric: bool,
) -> Tensor:
    """The op on (x, weights, bias), then the activation. The weights have the outputs on `axis`."""
    (x, weights, bias), (arrange_x, arrange_weights) = operands, arrange
    given, target = site.scaling(x), site.targets[0]
    if given and target and x.dtype.itemsize == weights.dtype.itemsize == 1:
        scale, zero = _by_output(site, weights, axis)
        if isinstance(op, DepthwiseConv) and zero.ndim:
            zero = reshape(zero, creation.shape(arrange_weights(weights))[-2:])
        arranged = arrange_x(x), arrange_weights(weights)
        sums = apply(replace(op, accumulate=INT32), *arranged, given.zero, zero)
        levels = requantize(_with_bias(sums, bias), given.scale * scale, *target)
        return activated_levels(site, levels, activation)
    if is_hybrid(x, weights) and isinstance(op, MatMul):
        rows, step, zero = quantised_rows(arrange_x(x), [-1], asymmetric)
        columns, centre = arrange_weights(hybrid_levels(weights)), x.graph.constant(0, INT8)
        sums = apply(MatMul(INT32), rows, columns, zero, centre)
        y = dequantize(sums, step * _by_output(site, weights, axis).scale)
    else:
        # A convolution's zero point is a scalar, and the integer ops do not take 16 bits.
        real = arrange_x(site.real(x))
        real = rounded_rows(real, [1, 2, 3], asymmetric) if is_hybrid(x, weights) else real
        y = apply(op, real, arrange_weights(real_weights(site, x, weights)))
    offset = None if bias is None else _real_bias(site, x, weights, axis, bias)
    return site.stored(activated(_with_bias(y, offset), activation))


@converts("FULLY_CONNECTED", ignoring=_BIAS_TYPE, levels=True)
def fully_connected(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    site: Site,
    fused_activation_function: str = "NONE",
    weights_format: int = 0,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    require(weights_format == 0, "a shuffled layout of the weights")
    is_whole_rows = x.ndim == 2 and (x.shape or ())[1:] == (weights.shape or ())[1:]
    as_it_is = is_whole_rows or (keep_num_dims and (x.ndim or 0) >= 2)

    def rows(z: Tensor) -> Tensor:
        return z if as_it_is else reshape(z, (-1, creation.shape(weights, dtype=INT64)[1]))

    y = _product(
        site,
        MatMul(),
        (x, weights, bias),
        (rows, lambda w: matrix_transpose(ranked(w, 2))),
        -2,
        fused_activation_function,
        asymmetric_quantize_inputs,
    )
    if as_it_is or not keep_num_dims:
        return y
    return reshape(y, concat([creation.shape(x)[:-1], creation.shape(y)[1:]]))


@converts("BATCH_MATMUL", levels=True)
def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    site: Site,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    left, right = (matrix_transpose if flag else lambda z: z for flag in (adj_x, adj_y))
    if site.dtype() == INT32 and (first := site.scaling(a)) and (second := site.scaling(b)):
        return apply(MatMul(INT32), left(a), right(b), first.zero, second.zero)
    axis = -2 if adj_y else -1
    return _product(
        site, MatMul(), (a, b, None), (left, right), axis, "NONE", asymmetric_quantize_inputs
    )


def _groups(x: Tensor, filter: Tensor) -> int:
    channels, each = ((z.shape or (None,))[-1] for z in (x, filter))
    return max(channels // each, 1) if channels and each else 1


@converts("CONV_2D", ignoring=_BIAS_TYPE, levels=True)
def conv_2d(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    site: Site,
    padding: str = "SAME",
    stride_w: int = 0,
    stride_h: int = 0,
    fused_activation_function: str = "NONE",
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Tensor:
    """With a scale for each channel, the hybrid form quantises its input asymmetrically."""
    window = _window(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    scaling = site.scaling(filter)
    return _product(
        site,
        Conv(window, _groups(x, filter)),
        (x, filter, bias),
        (lambda z: ranked(z, 4), lambda w: permute_dims(w, [1, 2, 3, 0])),
        -4,
        fused_activation_function,
        asymmetric=bool(scaling and scaling.scale.ndim),
    )


# LiteRT takes the multiplier from the shapes, since converters have stated wrong ones.
@converts("DEPTHWISE_CONV_2D", ignoring=["depth_multiplier"], levels=True)
def depthwise_conv_2d(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    site: Site,
    padding: str = "SAME",
    stride_w: int = 0,
    stride_h: int = 0,
    fused_activation_function: str = "NONE",
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Tensor:
    def by_channel(w: Tensor) -> Tensor:
        _, height, width, outputs = creation.shape(ranked(w, 4), dtype=INT64)
        channels = (x.shape or (None,))[-1] or creation.shape(x, dtype=INT64)[-1]
        return reshape(w, [height, width, channels, outputs // channels])

    window = _window(padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    return _product(
        site,
        DepthwiseConv(window),
        (x, filter, bias),
        (lambda z: ranked(z, 4), by_channel),
        -1,
        fused_activation_function,
        asymmetric=True,
    )


@converts("TRANSPOSE_CONV", ignoring=_BIAS_TYPE, levels=True)
def transpose_conv(
    sizes: Tensor,
    filter: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    site: Site,
    padding: str = "SAME",
    stride_w: int = 0,
    stride_h: int = 0,
    fused_activation_function: str = "NONE",
) -> Tensor:
    real = ranked(site.real(x), 4)
    y = transposed(
        rounded_rows(real, [1, 2, 3], asymmetric=True) if is_hybrid(x, filter) else real,
        real_weights(site, x, filter),
        (stride_h, stride_w),
        padding,
        [sizes[1], sizes[2]],
    )
    offset = None if bias is None else _real_bias(site, x, filter, -4, bias)
    return site.stored(activated(_with_bias(y, offset), fused_activation_function))


def transposed(
    x: Tensor, filter: Tensor, strides: tuple[int, int], padding: str, size: Sequence[Tensor]
) -> Tensor:
    """The transposed convolution with a filter of [outputs, height, width, inputs]."""
    weights = permute_dims(filter, [1, 2, 0, 3])
    return nn.conv_transpose(x, weights, strides=strides, padding=padding_of(padding), size=size)


@converts("CONV_3D", "CONV_3D_TRANSPOSE")
def conv_3d(
    *inputs: Tensor,
    site: Site,
    padding: str = "SAME",
    stride_d: int = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    fused_activation_function: str = "NONE",
    dilation_d_factor: int = 1,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
) -> Tensor:
    """These two have TensorFlow's layouts, and a bias as a further input."""
    is_plain = site.operator.op == "CONV_3D"
    op, count = ("Conv3D", 2) if is_plain else ("Conv3DBackpropInputV2", 3)
    require(len(inputs) <= count + 1, f"having {len(inputs)} inputs")
    (y,) = site.tensorflow(
        op,
        *inputs[:count],
        padding=padding,
        strides=(1, stride_d, stride_h, stride_w, 1),
        dilations=(1, dilation_d_factor, dilation_h_factor, dilation_w_factor, 1),
    )
    return activated(sum(inputs[count:], y), fused_activation_function)
