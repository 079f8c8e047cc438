"""Ops from quantised tensors to quantised tensors. Each rounds where ONNX Runtime's kernel does."""

from __future__ import annotations

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.contrib.domain import converts_contrib
from headrace.formats.onnx.read.ops import arithmetic, pooling, quantisation
from headrace.formats.onnx.read.ops.array.shapes import flatten
from headrace.formats.onnx.read.ops.operands import Ints, scalar, shape
from headrace.formats.onnx.read.ops.windows import Window
from headrace.formats.onnx.read.values import Value
from headrace.functional import nn
from headrace.functional.array import manipulation, maths, reductions
from headrace.functional.array.manipulation import channels_first, concat, reshape
from headrace.functional.quantization import dequantize, quantize, requantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT64
from headrace.ir.metadata import Quantization
from headrace.ops.operands import rank_of


@converts_contrib("QuantizeLinear", any_value=True)
def quantise(x: Tensor, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    return quantisation.quantise(x, scale, zero, axis=axis)


@converts_contrib("DequantizeLinear", any_value=True)
def dequantise(x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Tensor:
    return quantisation.dequantise(x, scale, zero, axis=axis)


def _offset(scale: Tensor, zero: Tensor | None) -> Tensor:
    """A zero point as a float. One that is left out is 0."""
    return scale.graph.constant(0, FLOAT32) if zero is None else scalar(zero).astype(FLOAT32)


def _zero(zero: Tensor | None, like: Tensor) -> Tensor:
    return like.graph.constant(0, like.dtype) if zero is None else scalar(zero)


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantize(x, scalar(scale), _zero(zero, x))


def _stored(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return quantize(y, scalar(scale), _zero(zero, like))


def _noted(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """x, whose scale a kernel applies in a way of its own. The metadata keeps it for edits."""
    x.graph.ir.metadata.quantization.setdefault(x, Quantization(scalar(scale), _zero(zero, x)))
    return x


def _rounded(levels: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """For a kernel that adds the zero point before it rounds."""
    return _noted(quantize(levels, 1, _zero(None, like)), scale, zero)


def _fma(integers: Tensor, factor: Tensor, addend: Tensor) -> Tensor:
    """A multiply-add with one rounding on every CPU, as the product is exact in float64."""
    total = integers.astype(FLOAT64) * factor.astype(FLOAT64) + addend.astype(FLOAT64)
    return total.astype(FLOAT32)


@converts_contrib("QLinearAdd")
def add(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    a, b = _noted(a, a_scale, a_zero), _noted(b, b_scale, b_zero)
    a_ratio, b_ratio = scalar(a_scale / y_scale), scalar(b_scale / y_scale)
    zeros = _fma(_offset(a_scale, a_zero), a_ratio, _offset(b_scale, b_zero) * b_ratio)
    levels = _fma(a, a_ratio, _fma(b, b_ratio, _offset(y_scale, y_zero) - zeros))
    return _rounded(levels, y_scale, y_zero, a)


@converts_contrib("QLinearMul")
def multiply(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    left = _noted(a, a_scale, a_zero).astype(FLOAT32) - _offset(a_scale, a_zero)
    right = _noted(b, b_scale, b_zero).astype(FLOAT32) - _offset(b_scale, b_zero)
    steps = left * right * scalar(a_scale * b_scale / y_scale)
    return _rounded(steps + _offset(y_scale, y_zero), y_scale, y_zero, a)


@converts_contrib("QLinearSigmoid")
def sigmoid(
    x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    return _stored(maths.sigmoid(_real(x, scale, zero)), y_scale, y_zero, x)


@converts_contrib("QLinearLeakyRelu")
def leaky_relu(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = arithmetic.leaky_relu(_real(x, scale, zero), alpha=alpha)
    return _stored(y, y_scale, y_zero, x)


@converts_contrib("QLinearSoftmax")
def softmax(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """`opset` is that of the Softmax. The kernel cuts 1 / y_scale to a whole number of steps."""
    scores = _real(x, scale, zero)
    if opset < 13:
        y = reshape(nn.softmax(flatten(scores, axis=axis)), shape(x))
    else:
        y = nn.softmax(scores, axis)
    levels = quantize(y * maths.floor(1 / scalar(y_scale)), 1, _zero(y_zero, x))
    return _noted(levels, y_scale, y_zero)


@converts_contrib("QLinearWhere")
def where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = maths.where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _stored(y, y_scale, y_zero, a)


@converts_contrib("QLinearConcat")
def concatenate(y_scale: Tensor, y_zero: Tensor, *operands: Tensor, axis: int) -> Tensor:
    """Each part is followed by its scale and its zero point."""
    require(len(operands) % 3 == 0, "a part without its scale and zero point")
    parts = (_real(*operands[i : i + 3]) for i in range(0, len(operands), 3))
    return concat([_stored(x, y_scale, y_zero, y_zero) for x in parts], axis=axis)


@converts_contrib("QLinearGlobalAveragePool")
def global_average_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None,
    *,
    channels_last: int = 0,
) -> Tensor:
    rank = rank_of(x, "global pooling")
    space = range(1, rank - 1) if channels_last else range(2, rank)
    count = reductions.prod(shape(x)[space.start : space.stop])
    total = reductions.sum(x.astype(INT64), space, keepdims=True)
    centred = total - _offset(scale, zero).astype(INT64) * count
    y = requantize(
        centred, scalar(scale), scalar(y_scale) * count.astype(FLOAT32), _zero(y_zero, x)
    )
    return _noted(y, y_scale, y_zero)


@converts_contrib("QLinearAveragePool")
def average_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """A window that is the whole image rounds as the global pool does.

    Unlike in AveragePool, what `ceil_mode` adds counts as padding.
    """
    sizes = (x.shape or ())[1:-1] if channels_last else (x.shape or ())[2:]
    if tuple(sizes) == tuple(kernel_shape) and not (any(pads) or auto_pad.startswith("SAME")):
        return global_average_pool(x, scale, zero, y_scale, y_zero, channels_last=channels_last)
    window = pooling.rounded_up(Window.of(kernel_shape, strides, (), pads, auto_pad), ceil_mode)
    image = _real(x, scale, zero)
    image = image if channels_last else manipulation.channels_last(image, window.rank)
    window = window.settled(image)
    if count_include_pad:
        image, window = window.padded(image)
    y = pooling.unpadded_mean(image, window)
    y = y if channels_last else channels_first(y, window.rank)
    return _rounded(y / scalar(y_scale) + _offset(y_scale, y_zero), y_scale, y_zero, x)
