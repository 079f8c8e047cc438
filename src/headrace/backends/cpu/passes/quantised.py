"""Expands integer products: into the byte GEMM where it applies, and else into float64."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.passes.expansions import expands
from headrace.compiler.passes.simplify import Simplifier
from headrace.compiler.plan_ops import is_constant, weight_of
from headrace.functional.array import reductions
from headrace.functional.array.manipulation import pad
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT64, INT32, INT64
from headrace.ir.op import Checker
from headrace.ir.sizes import product
from headrace.ir.types import Dims, TensorType
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply

QUAD = 4  # bytes, which one instruction multiplies and sums in each lane
_MAX_DEPTH = 2**31 // 255**2  # so that no sum overflows


@immutable
class IntegerMatMul(MatMul):
    """uint8 by a constant matrix of int8, summed in int32. The left is padded to whole quads."""

    name = "byte_matmul"

    def infer(self, check: Checker, a: TensorType, b: TensorType, *_: TensorType) -> TensorType:
        return TensorType(INT32, (*a.known_dims[:-1], b.known_dims[-1]))


@expands(MatMul)
def _byte_gemm(
    g: Simplifier, op: MatMul, dims: Dims, a: Tensor, b: Tensor, *zeros: Tensor
) -> Tensor | None:
    """(a - z) @ (b + c) is a @ b - z * sum(b) + sum(a - z) * c, with z by row and c by column."""
    if not zeros or zeros[0].type.known_dims[-1:] not in ((), (1,)):
        return None
    if not (is_constant(b) and is_constant(zeros[1]) and b.ndim == 2 and b.type.count):
        return None
    depth, zero = (b.shape or [0])[0] or 0, zeros[0].astype(INT32)
    right = b.astype(INT32) - zeros[1].astype(INT32)
    if depth > _MAX_DEPTH or not is_constant(right):
        return None
    if (weight := weight_of(right, g.weights)).storages:  # a variable may come to hold anything
        return None
    values = weight.computed()
    low, high = values.min(0), values.max(0)
    if (high - low).max() > 255:
        return None
    offsets = np.clip(0, high - 127, low + 128)  # what each column gives up to fit int8
    if a.dtype == np.int8:
        a, zero = (a.astype(INT32) + 128).astype(np.uint8), zero + 128
    b = (right - offsets).astype(np.int8)
    quads = pad(a, [*[(0, 0)] * (len(dims) - 1), (0, -depth % QUAD)])
    by_zero = zero * reductions.sum(b.astype(INT32), 0)
    result = apply(IntegerMatMul(), quads, b) - by_zero
    if offsets.any():
        result += reductions.sum(a.astype(INT32) - zero, -1, keepdims=True) * offsets
    return result


@expands(MatMul, Conv, DepthwiseConv)
def _in_float64(
    g: Simplifier, op: MatMul | Conv | DepthwiseConv, _: Dims, *inputs: Tensor
) -> Tensor | None:
    """An integer product that has no kernel, in floats that hold its sums exactly."""
    if op.accumulate is None:
        return None
    a, b, a_zero, b_zero = (x.astype(FLOAT64) for x in inputs)
    total = apply(replace(op, accumulate=None), a - a_zero, b - b_zero)
    depth = b.type.known_dims[-2] if isinstance(op, MatMul) else product(b.type.known_dims[:-1])
    may_wrap = not isinstance(depth, int) or depth > _MAX_DEPTH
    return (total.astype(INT64) if may_wrap else total).astype(op.accumulate)


EXPANSIONS = (_byte_gemm, _in_float64)
