"""Finds the 16-bit weights behind a cast to float32, which a kernel can read as they are."""

from __future__ import annotations

from headrace.backends.cpu.lowering.context import Context
from headrace.compiler.plan_ops import weight_of
from headrace.compiler.weights import Weight
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT16, FLOAT32, DType, is_half
from headrace.ir.op import Checker
from headrace.ir.types import TensorType
from headrace.ops.elementwise.family import Cast
from headrace.ops.indexing.slice import Slice
from headrace.ops.shape.transpose import SwapLast, Transpose
from headrace.ops.shape.views import View


def stored_form(context: Context, x: Tensor) -> tuple[Weight, DType]:
    """The recipe and the dtype of a constant, without a cast that the CPU makes as it loads."""
    whole = source = weight_of(x, context.weights)
    steps = []
    while isinstance(source.op, View | Transpose | SwapLast | Slice) or source.op == Cast(FLOAT32):
        steps.append(source)
        source = source.inputs[0]
    type = None if source.inputs else source.op.infer(Checker())
    if not isinstance(type, TensorType) or not is_half(type.dtype):
        return whole, x.dtype
    if type.dtype == FLOAT16 and not context.target.converts_float16:
        return whole, x.dtype
    for step in reversed(steps):
        if not isinstance(step.op, Cast):
            source = context.weights.derive(step.op, [source, *step.inputs[1:]])
    return source, type.dtype
