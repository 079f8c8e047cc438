"""Expansions for float16 and bfloat16, which are stored as they are and summed in float32."""

from __future__ import annotations

from headrace._immutable import immutable
from headrace.compiler.passes.expansions import expands
from headrace.compiler.passes.simplify import Simplifier
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, is_half
from headrace.ir.op import Op
from headrace.ir.types import Dims
from headrace.ops.conv.convolution import Conv, ConvBackwardData, ConvBackwardFilter, DepthwiseConv
from headrace.ops.conv.pooling import Pool, Unpool
from headrace.ops.elementwise.family import Cast, Elementwise, Function
from headrace.ops.elementwise.functions import DIVIDE, FLOOR_DIVIDE, TRUNCATE_DIVIDE
from headrace.ops.image.resize import Resize
from headrace.ops.indexing.sort import TopK
from headrace.ops.linalg.matmul import MatMul
from headrace.ops.linalg.nbits import MatMulNBits
from headrace.ops.operands import apply, apply_many
from headrace.ops.reduce.cumulative import Cumulative
from headrace.ops.reduce.reduction import Reduce
from headrace.ops.reduce.softmax import Softmax

_PRODUCTS = MatMul, MatMulNBits, Conv, DepthwiseConv, ConvBackwardData, ConvBackwardFilter
_MAX_STEPS = 4  # such as a scale and a mask, between a softmax and either of its products


@immutable
class RoundResult(Cast):
    """The rounding of an op's result that was computed in float32, and no cast of the user's."""


@expands(*_PRODUCTS, Pool, Unpool, Reduce, Softmax, Cumulative, TopK, Resize)
def _in_float32(g: Simplifier, op: Op, _: Dims, *inputs: Tensor) -> tuple[Tensor, ...] | None:
    """The casts join the loops and epilogues around the op.

    Scores and probabilities are not rounded on their way, so that attention is still one kernel.
    """
    first, *others = inputs
    if not is_half(first.dtype):
        return None
    unrounded = None
    if isinstance(op, Softmax):
        unrounded = _before_rounding(first, MatMul, _MAX_STEPS)
    elif isinstance(op, MatMul):
        unrounded = _before_rounding(first, Softmax, _MAX_STEPS)
    wide = _widened(first) if unrounded is None else unrounded
    outputs = apply_many(op, wide, *map(_widened, others))
    return tuple(apply(RoundResult(first.dtype), y) if y.dtype == FLOAT32 else y for y in outputs)


def _widened(x: Tensor) -> Tensor:
    return x.astype(FLOAT32) if is_half(x.dtype) else x


def _before_rounding(x: Tensor, source: type[Op], steps: int) -> Tensor | None:
    """x in float32 throughout, if it follows from such an op by so many elementwise steps."""
    op, inputs = x.producer.op, x.producer.inputs
    if isinstance(op, RoundResult):
        return inputs[0] if isinstance(inputs[0].producer.op, source) else None
    if not steps or not isinstance(op, Elementwise) or isinstance(op, Cast):
        return None
    found = [_before_rounding(y, source, steps - 1) for y in inputs]
    if all(y is None for y in found):
        return None
    return apply(op, *(_widened(y) if z is None else z for y, z in zip(inputs, found, strict=True)))


@expands(Function)
def _whole_quotient(g: Simplifier, op: Function, _: Dims, *inputs: Tensor) -> Tensor | None:
    """The quotient is rounded to 16 bits first, which decides the whole number that it gives."""
    if op not in (FLOOR_DIVIDE, TRUNCATE_DIVIDE) or not is_half(inputs[0].dtype):
        return None
    quotient = DIVIDE(*inputs)
    return op(_widened(quotient), 1).astype(quotient.dtype)


EXPANSIONS = (_in_float32, _whole_quotient)
