"""Expands integer products: into the GEMM where it applies, and else into floats that are exact."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._immutable import immutable
from headrace.backends.cpu.kernels.gemm.integer_weights import Centring, ColumnSums, extra_steps
from headrace.backends.cpu.kernels.levels import Centre, WholeCast
from headrace.compiler.passes.expansions import expands
from headrace.compiler.passes.folding import padded_more
from headrace.compiler.passes.simplify import Simplifier
from headrace.compiler.plan_ops import Stored, is_constant
from headrace.compiler.quantised_weights import fixed_value, plan_graph, without_repeats
from headrace.functional.array import reductions
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array
from headrace.ir.op import Checker
from headrace.ir.sizes import Dim, product
from headrace.ir.types import Dims, TensorType
from headrace.ops.conv.convolution import Conv, DepthwiseConv
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.shape.pad import Pad
from headrace.ops.sources import Constant

MAX_TERM = 255**2  # of a product of bytes less their zero points
WHOLE_FLOATS = 2**24  # float32 holds each integer up to this


@immutable
class IntegerMatMul(MatMul):
    """Bytes by a constant matrix of bytes less its offsets, summed in int32."""

    centring: Centring = Centring((0,), -128, 127)
    name = "integer_matmul"

    def infer(self, check: Checker, a: TensorType, b: TensorType, *_: TensorType) -> TensorType:
        return TensorType(INT32, (*a.known_dims[:-1], b.known_dims[-1]))


@immutable
class IntegerConv(Conv):
    """The same for a convolution. Its third input is the byte that the padding holds."""

    centring: Centring = Centring((0,), -128, 127)
    name = "integer_conv"

    def infer(self, check: Checker, a: TensorType, b: TensorType, *_: TensorType) -> TensorType:
        return self.contracted_type(check, TensorType(INT32, a.dims), TensorType(INT32, b.dims))


def passed(compute: Callable[..., Any], *operands: Tensor) -> Tensor:
    """A formula of scales or zero points, in NumPy if they are known.

    A kernel reads the result from memory, so that layers which differ in it share their code.
    """
    g, values = plan_graph(operands[0]), [*map(fixed_value, operands)]
    if any(value is None for value in values):
        result: Tensor = compute(*operands)
        return result
    with np.errstate(all="ignore"):
        op = Constant(np.asarray(compute(*values)))
    return g.ir.source(Stored(g.weights.derive(op), TensorType(op.stored.dtype, op.stored.shape)))


def is_zero(x: Tensor) -> bool:
    """Whether it is known to be one zero."""
    return x.ndim == 0 and fixed_value(x) == 0


def centred(levels: Tensor, zero: Tensor) -> Tensor:
    return apply(
        Centre(), levels, *([] if is_zero(zero) else [passed(lambda z: z.astype(FLOAT32), zero)])
    )


def _columns(weights: Tensor, zero: Tensor) -> tuple[Array, Array, Array] | None:
    """Each column's zero point, and its least and greatest weight less that."""
    zeros = fixed_value(zero)
    if zeros is None or not (is_constant(weights) and weights.type.count):
        return None
    zeros = without_repeats(np.atleast_1d(zeros)).astype(INT32)
    if zeros.size != zeros.shape[-1]:
        return None
    zeros = zeros.ravel()
    if (values := fixed_value(weights)) is None:  # a variable may come to hold anything
        limits = np.iinfo(weights.dtype)
        return zeros, limits.min - zeros, limits.max - zeros
    depth = tuple(range(values.ndim - 1))
    return zeros, values.min(depth) - zeros, values.max(depth) - zeros


def _centring(weights: Tensor, offsets: Array, low: Array, high: Array) -> Centring:
    values, offsets = fixed_value(weights), without_repeats(offsets)
    extra = () if values is None else tuple(extra_steps(values, offsets, n) for n in (1, 2))
    return Centring(tuple(offsets.tolist()), int(low.min()), int(high.max()), extra)


def _less_zero_point(sums: Tensor, zero: Tensor, weights: Tensor, centring: Centring) -> Tensor:
    """(a - z) @ b is a @ b - z * sum(b)."""
    if is_zero(zero):
        return sums
    return sums + zero.astype(INT32) * apply(ColumnSums(centring.offsets, -1), weights)


@expands(MatMul)
def _matmul(
    g: Simplifier, op: MatMul, dims: Dims, a: Tensor, b: Tensor, *zeros: Tensor
) -> Tensor | None:
    """A column that does not fit int8 gives up some c, which comes back as sum(a - z) * c."""
    if not zeros or b.ndim != 2 or zeros[0].type.known_dims[-1:] not in ((), (1,)):
        return None
    if (columns := _columns(b, zeros[1])) is None:
        return None
    offsets, low, high = columns
    excess = np.clip(0, high - 127, low + 128)
    centring = _centring(b, offsets + excess, low - excess, high - excess)
    result = _less_zero_point(apply(IntegerMatMul(INT32, centring), a, b), zeros[0], b, centring)
    if excess.any():
        rows = reductions.sum(a.astype(INT32) - zeros[0].astype(INT32), -1, keepdims=True)
        result += rows * excess
    return result


def _unpadded(
    op: Conv | DepthwiseConv, x: Tensor, zero: Tensor
) -> tuple[Conv | DepthwiseConv, Tensor]:
    """Makes a border of the zero point around x the convolution's own padding."""
    if x.producer.op == Pad("constant"):
        inner, widths, fill = x.producer.inputs
        value = fixed_value(zero)
        is_same = fill is zero or (value is not None and fixed_value(fill) == value)
        if is_same and (sliding := padded_more(op.sliding, widths)):
            return replace(op, sliding=sliding), inner
    return op, x


@expands(Conv)
def _conv(
    g: Simplifier, op: Conv, dims: Dims, x: Tensor, filter: Tensor, *zeros: Tensor
) -> Tensor | None:
    if not zeros or (columns := _columns(filter, zeros[1])) is None:
        return None
    (padded, x), centring = _unpadded(op, x, zeros[0]), _centring(filter, *columns)
    sums = apply(IntegerConv(padded.sliding, op.groups, INT32, centring), x, filter, zeros[0])
    return _less_zero_point(sums, zeros[0], filter, centring)


@expands(MatMul, Conv, DepthwiseConv)
def _in_floats(
    g: Simplifier, op: MatMul | Conv | DepthwiseConv, _: Dims, *inputs: Tensor
) -> Tensor | None:
    """Any other integer product, in the narrowest floats that hold each partial sum exactly.

    For a depthwise convolution that is also the fastest way: no instruction sums across channels.
    """
    if op.accumulate is None:
        return None
    a, b, a_zero, b_zero = inputs
    if not isinstance(op, MatMul):
        op, a = _unpadded(op, a, a_zero)
    a, b, plain = centred(a, a_zero), centred(b, b_zero), replace(op, accumulate=None)
    depth = depth_of(op, b)
    is_short = isinstance(depth, int) and depth * MAX_TERM <= WHOLE_FLOATS
    if is_short and not isinstance(op, Conv):  # which Winograd's method might round
        return apply(WholeCast(INT32), apply(plain, a, b))
    total = apply(plain, a.astype(FLOAT64), b.astype(FLOAT64))
    may_wrap = not isinstance(depth, int) or depth * MAX_TERM >= 2**31
    return (total.astype(INT64) if may_wrap else total).astype(INT32)


def depth_of(op: MatMul | Conv | DepthwiseConv, weights: Tensor) -> Dim:
    """The number of terms in each sum."""
    dims = weights.type.known_dims
    if isinstance(op, MatMul):
        return dims[-2]
    return product(dims[: -1 if isinstance(op, Conv) else -2])


EXPANSIONS = (_matmul, _conv, _in_floats)
