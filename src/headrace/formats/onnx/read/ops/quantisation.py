"""Quantisation, and the products of bytes that are summed in int32.

A sum is rescaled in float32, as in ONNX Runtime: a tie that rounds otherwise grows with each layer.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.formats.common.registry import require
from headrace.formats.onnx.read.ops.convolution import convolve
from headrace.formats.onnx.read.ops.operands import along_axis, as_type, scalar, shape
from headrace.formats.onnx.read.registry import converts
from headrace.formats.onnx.read.tensors import code_of, dtype_of, holder_of, name_of_type
from headrace.formats.onnx.read.values import Narrow, Value, tensor_of, typed
from headrace.functional.array import maths
from headrace.functional.array.creation import arange
from headrace.functional.array.indexing import take
from headrace.functional.array.manipulation import channels_first
from headrace.functional.array.matrices import apply_matmul
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32
from headrace.ops.linalg.matmul import MatMul


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, one in all, one for each slice or one for each block, to fit x."""
    if block_size:
        return take(values, arange(shape(x)[axis]) // block_size, axis=axis)
    if values.type.static_count == 1:
        return scalar(values)
    return along_axis(values, x, axis)


def rounded(x: Tensor, zero: Tensor | None, code: int) -> Tensor:
    """Rounds half to even, and saturates."""
    name = name_of_type(code)
    require("int" in name, f"quantising to {name}")
    span = 2 ** int(name.lstrip("uint"))
    low = 0 if name.startswith("u") else -span // 2
    steps = maths.round(x).astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    shifted = steps if zero is None else steps + as_type(zero, steps)
    return maths.clip(shifted, low, low + span - 1).astype(holder_of(code))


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
    code, offset = output_dtype or code_of(np.dtype(np.uint8)), None
    if zero is not None:
        code = zero.code if isinstance(zero, Narrow) else code_of(tensor_of(zero).dtype)
        offset = _spread(tensor_of(zero), x, axis, block_size)
    step = _spread(tensor_of(scale), x, axis, block_size)
    dtype = dtype_of(precision) if precision else FLOAT64 if step.dtype == INT32 else step.dtype
    return typed(rounded(x.astype(dtype) / step.astype(dtype), offset, code), code)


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
    x, step = tensor_of(quantised).astype(FLOAT32), tensor_of(scale)
    if zero is not None:
        x = x - _spread(tensor_of(zero), x, axis, block_size).astype(FLOAT32)
    y = x * _spread(step, x, axis, block_size).astype(FLOAT32)
    return y.astype(dtype_of(output_dtype)) if output_dtype else as_type(y, step)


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
    factor = _by_row(a_scale) * b_scale / y_scale
    total = integer_product(a, b, a_zero, b_zero).astype(FLOAT32)
    return rounded(total * factor.astype(FLOAT32), y_zero, code_of(y_zero.dtype))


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
    factor = _spread(x_scale * filter_scale / y_scale, total, 1)
    return rounded(total.astype(FLOAT32) * factor.astype(FLOAT32), y_zero, code_of(y_zero.dtype))
