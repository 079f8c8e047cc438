"""Ops built on a product of bytes, which is summed in int32 and then scaled."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.onnx.read.contrib.attention import self_attention
from headrace.formats.onnx.read.contrib.domain import converts_contrib, refuse_given
from headrace.formats.onnx.read.ops.operands import scalar
from headrace.formats.onnx.read.ops.quantisation import integer_product
from headrace.formats.onnx.read.ops.recurrent import recurrence
from headrace.functional.array.manipulation import split, stack
from headrace.functional.quantization import dequantize, quantize_dynamically, requantize
from headrace.functional.tensor import Tensor


@converts_contrib("QGemm")
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """The result is float32 unless it has a scale. `alpha` scales the bias too."""
    require((y_scale is None) == (y_zero is None), "a result with only a scale or a zero point")
    total = integer_product(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    total = total if bias is None else total + bias
    sum_scale = alpha * scalar(a_scale) * b_scale
    if y_scale is None or y_zero is None:
        return dequantize(total, sum_scale)
    return requantize(total, sum_scale, scalar(y_scale), scalar(y_zero))


@converts_contrib("MatMulIntegerToFloat")
def scaled_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = dequantize(integer_product(a, b, a_zero, b_zero), a_scale * b_scale)
    return y if bias is None else y + bias


@converts_contrib("DynamicQuantizeMatMul")
def dynamic_product(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    quantised, scale, zero = quantize_dynamically(a)
    return scaled_product(quantised, b, scale, b_scale, zero, b_zero, bias)


@converts_contrib("QAttention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Tensor]:
    """Attention whose projections alone are quantised."""
    refuse_given({"do_rotary": do_rotary, "past_present_share_buffer": past_present_share_buffer})
    joined = scaled_product(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    y, *cache = self_attention(split(joined, 3, axis=-1), num_heads, mask, None, past, **options)
    return [y, stack(cache)]


@converts_contrib("DynamicQuantizeLSTM")
def lstm(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    first_h: Tensor | None,
    first_c: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Tensor,
    recurrent_scale: Tensor,
    recurrent_zero: Tensor,
    **options: Any,
) -> list[Tensor]:
    """The matrices are an LSTM's, transposed. x is quantised once, and the state in each step."""
    refuse_given({name: options.get(name) for name in ("layout", "linear_before_reset")})

    def multiply(scale: Tensor, zero: Tensor, direction: int, a: Tensor, b: Tensor) -> Tensor:
        return dynamic_product(a, b, scale[direction], zero[direction])

    return checked_call(
        recurrence,
        "LSTM",
        partial(multiply, weight_scale, weight_zero),
        partial(multiply, recurrent_scale, recurrent_zero),
        *(x, weights.mT, recurrent.mT, biases, lengths, first_h, first_c, peepholes),
        **options,
    )
