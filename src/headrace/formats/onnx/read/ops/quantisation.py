"""Quantisation, and the products of bytes that are summed in int32."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ops.convolution import convolve
from headrace.formats.onnx.read.ops.operands import (
    along_axis,
    as_type,
    in_dtype,
    integers,
    scalar,
    shape,
)
from headrace.formats.onnx.read.registry import converts
from headrace.formats.onnx.read.tensors import code_of, dtype_of, holder_of, is_narrow, name_of_type
from headrace.formats.onnx.read.values import Narrow, Value, tensor_of, typed
from headrace.functional.array.creation import arange
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import channels_first, concat, expand_dims, pad, reshape
from headrace.functional.array.matrices import apply_matmul
from headrace.functional.quantization import dequantize, quantize, quantize_dynamically, requantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32, kind_of
from headrace.ir.op import Checker
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import as_tensor


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, one in all, one for each slice or one for each block, to fit x."""
    if block_size:
        return take(values, arange(shape(x)[axis]) // block_size, axis=axis)
    if values.type.static_count == 1:
        return scalar(values)
    return along_axis(values, x, axis)


@converts("QuantizeLinear", ignoring=["saturate"], any_value=True)
def quantise(
    x: Tensor,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Value:
    code = output_dtype or code_of(np.dtype(np.uint8))
    if zero is not None:
        code = zero.code if isinstance(zero, Narrow) else code_of(tensor_of(zero).dtype)
    name = name_of_type(code)
    require("int" in name, f"quantising to {name}")
    if zero is None:
        offset = x.graph.constant(0, holder_of(code))
    else:
        offset = _spread(tensor_of(zero), x, axis, block_size)
    step = _spread(tensor_of(scale), x, axis, block_size)
    dtype = dtype_of(precision) if precision else FLOAT64 if step.dtype == INT32 else step.dtype
    bits = int(name.lstrip("uint")) if is_narrow(code) else None
    return typed(quantize(in_dtype(x, dtype), in_dtype(step, dtype), offset, bits), code)


@converts("DequantizeLinear", any_value=True)
def dequantise(
    quantised: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    x, step = tensor_of(quantised), tensor_of(scale)
    length = block_size and x.shape and x.shape[Checker().axis(axis, len(x.shape))]
    if length and kind_of(x.dtype) != "f":
        y = _by_block(x, step, None if zero is None else tensor_of(zero), axis, block_size)
    else:
        offset = 0 if zero is None else _spread(tensor_of(zero), x, axis, block_size)
        factor = in_dtype(_spread(step, x, axis, block_size), FLOAT32)
        if kind_of(x.dtype) == "f":  # floats of 8 bits or fewer
            y = (x.astype(FLOAT32) - as_tensor(x.graph, offset).astype(FLOAT32)) * factor
        else:
            y = dequantize(x, factor, offset)
    return y.astype(dtype_of(output_dtype)) if output_dtype else as_type(y, step)


def _by_block(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block_size: int) -> Tensor:
    """Blocks get an axis of their own, so that the scales are never repeated."""
    require(block_size > 0, f"a block_size of {block_size}")
    sizes = x.shape or ()
    axis, length = axis % len(sizes), sizes[axis] or 0
    block = min(block_size, length)
    rest = -length % block
    whole = pad(x, [(0, rest * (each == axis)) for each in range(len(sizes))]) if rest else x
    joined, middle = shape(whole), integers(x, [(length + rest) // block, block])
    blocks = reshape(whole, concat([joined[:axis], middle, joined[axis + 1 :]]))
    offset = 0 if zero is None else expand_dims(zero, axis + 1)
    y = reshape(dequantize(blocks, expand_dims(scale, axis + 1).astype(FLOAT32), offset), joined)
    return y[(*[slice(None)] * axis, slice(length))] if rest else y


@converts("DynamicQuantizeLinear")
def quantise_by_range(x: Tensor) -> list[Tensor]:
    return list(quantize_dynamically(x))


def _zero_point(x: Tensor, zero: Tensor | None) -> Tensor:
    if zero is None:
        return x.graph.constant(0, x.dtype)
    return scalar(zero) if zero.type.static_count == 1 else zero


def _by_row(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 1 and values.type.static_count != 1 else values


@converts("MatMulInteger")
def integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    zero_points = _by_row(_zero_point(a, a_zero)), _zero_point(b, b_zero)
    return apply_matmul(MatMul(INT32), a, b, *zero_points)


@converts("QLinearMatMul")
def quantised_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sum_scale = _by_row(a_scale).astype(FLOAT32) * b_scale.astype(FLOAT32)
    total = integer_product(a, b, a_zero, b_zero)
    return requantize(total, sum_scale, y_scale.astype(FLOAT32), y_zero)


@converts("ConvInteger")
def integer_conv(
    x: Tensor,
    filter: Tensor,
    x_zero: Tensor | None = None,
    filter_zero: Tensor | None = None,
    **options: Any,
) -> Tensor:
    zero_points = scalar(_zero_point(x, x_zero)), _zero_point(filter, filter_zero)
    return channels_first(*convolve(x, filter, zero_points, **options))


@converts("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    filter: Tensor,
    filter_scale: Tensor,
    filter_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    total = integer_conv(x, filter, x_zero, filter_zero, **options)
    if bias is not None:
        total = total + _spread(bias, total, 1)
    sum_scale = _spread(x_scale * filter_scale, total, 1)
    return requantize(total, sum_scale, scalar(y_scale), scalar(y_zero))
