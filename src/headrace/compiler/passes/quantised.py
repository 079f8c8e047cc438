"""Finds the products of bytes that a quantised model forms in float64, and gives them a kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from headrace._immutable import immutable
from headrace.compiler.passes.folding import HasOneUse, rewrites
from headrace.compiler.passes.simplify import is_constant, weight_of
from headrace.functional.array import maths, reductions
from headrace.functional.array.manipulation import pad
from headrace.functional.tensor import Node, Tensor
from headrace.ir.dtypes import FLOAT64, INT32
from headrace.ir.op import Checker
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import Cast
from headrace.ops.elementwise.functions import SUBTRACT
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.operands import apply
from headrace.ops.sources import Constant

if TYPE_CHECKING:
    from headrace.compiler.passes.simplify import Simplifier

QUAD = 4  # bytes, which one instruction multiplies and sums in each lane
_MAX_DEPTH = 2**31 // 255**2  # so that no sum overflows


@immutable
class IntegerMatMul(MatMul):
    """uint8 by a known matrix of int8, summed in int32. The left is padded to whole quads."""

    name = "byte_matmul"

    def infer(self, check: Checker, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(INT32, (*a.known_dims[:-1], b.known_dims[-1]))


def _bytes_behind(x: Tensor) -> Tensor | None:
    op, inputs = x.producer.op, x.producer.inputs
    if isinstance(op, Constant):
        return x if np.isin(op.value, np.arange(-128, 256)).all() else None
    return inputs[0] if isinstance(op, Cast) and inputs[0].dtype in (np.int8, np.uint8) else None


def _bytes_and_zero(x: Tensor) -> tuple[Tensor, Tensor] | None:
    """Splits x into bytes and what is taken from each row of them."""
    shifted = x.producer.op is SUBTRACT
    minuend, subtrahend = x.producer.inputs if shifted else (x, x.graph.constant(0, INT32))
    values, zero = _bytes_behind(minuend), _bytes_behind(subtrahend)
    if values is None or zero is None or is_constant(values) or values.type.dims != x.type.dims:
        return None
    return (values, zero.astype(INT32)) if zero.type.known_dims[-1:] in ((), (1,)) else None


def _column_offsets(weights: Tensor) -> Tensor | None:
    """What to take from each column so that it fits int8, if there is such a thing."""
    weight = weight_of(weights, cast("Simplifier", weights.graph).weights)
    if weight.storages or not weights.type.count:  # a variable may come to hold anything
        return None
    values = weight.computed()
    low, high = values.min(0), values.max(0)
    whole = (values == np.rint(values)).all() and low.min() >= -255 and high.max() <= 255
    if not whole or (high - low).max() > 255:
        return None
    return weights.graph.constant(np.clip(0, high - 127, low + 128).astype(INT32))


@rewrites(Cast)
def multiply_bytes(node: Node, has_one_use: HasOneUse) -> Tensor | None:
    """(a - z) @ (b + c) is a @ b - z * sum(b) + sum(a - z) * c, with z by row and c by column."""
    (total,) = node.inputs
    if node.op != Cast(INT32) or total.producer.op != MatMul() or total.dtype != FLOAT64:
        return None
    left, right = total.producer.inputs
    if (
        not is_constant(right)
        or right.ndim != 2
        or left.ndim is None
        or not has_one_use(total, node)
    ):
        return None
    depth, parts = (right.shape or [0])[0] or 0, _bytes_and_zero(left)
    if parts is None or depth > _MAX_DEPTH or (offsets := _column_offsets(right)) is None:
        return None
    a, zero = parts
    if a.dtype == np.int8:
        a, zero = (a.astype(INT32) + 128).astype(np.uint8), zero + 128
    b = (right - offsets.astype(FLOAT64)).astype(np.int8)
    quads = pad(a, [*[(0, 0)] * (left.ndim - 1), (0, -depth % QUAD)])
    by_zero = maths.multiply(zero, reductions.sum(b.astype(INT32), 0))
    result = apply(IntegerMatMul(), quads, b) - by_zero
    if cast(Constant, offsets.producer.op).value.any():
        result += reductions.sum(a.astype(INT32) - zero, -1, keepdims=True) * offsets
    return result
