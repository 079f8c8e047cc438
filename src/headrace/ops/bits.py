"""Functions of the bits of integers, and reading the bits of one dtype as another."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from headrace._immutable import immutable
from headrace.graph.dtypes import BOOL, INTEGERS, NUMBERS, Array, DType, as_dtype, name_of
from headrace.graph.op import Checker, Op
from headrace.graph.types import TensorType
from headrace.ops import functions, maths
from headrace.ops.elementwise import Function
from headrace.ops.formula import Lanes
from headrace.ops.operands import Operand, alike, apply, first_tensor

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor


def _within_width(count: Lanes) -> Lanes:
    return ~(count < 0) & (count < 8 * count.dtype.itemsize)


def _left_shift(x: Lanes, count: Lanes) -> Lanes:
    return _within_width(count).select(x << count, x.like(0))


def _right_shift(x: Lanes, count: Lanes) -> Lanes:
    return _within_width(count).select(x >> count, (x < 0).select(x.like(-1), x.like(0)))


BITWISE_INVERT = Function("bitwise_invert", np.invert, operator.inv, INTEGERS)
BITWISE_AND = Function("bitwise_and", np.bitwise_and, operator.and_, INTEGERS)
BITWISE_OR = Function("bitwise_or", np.bitwise_or, operator.or_, INTEGERS)
BITWISE_XOR = Function("bitwise_xor", np.bitwise_xor, operator.xor, INTEGERS)
# A count that is negative, or no less than the width, shifts every bit out.
LEFT_SHIFT = Function("bitwise_left_shift", np.left_shift, _left_shift, INTEGERS)
RIGHT_SHIFT = Function("bitwise_right_shift", np.right_shift, _right_shift, INTEGERS)


@immutable
class Bitcast(Op):
    """A narrower dtype adds a last axis for the parts of an element. A wider one takes it away."""

    dtype: DType
    name = "bitcast"
    no_gradient = "it reads the bits of a number as another"

    def infer(self, check: Checker, x: TensorType) -> TensorType:
        result, old, new = TensorType(self.dtype, x.dims), x.dtype.itemsize, self.dtype.itemsize
        check.kind(x, NUMBERS)
        check.kind(result, NUMBERS)
        if x.dims is None or old == new:
            return result
        if old > new:
            return result.with_dims((*x.dims, old // new))
        check.equal(
            x.dims[-1] if x.dims else 1,
            new // old,
            lambda: f"the last size of {x} must be {new // old} to make {name_of(self.dtype)}.",
        )
        return result.with_dims(x.dims[:-1])

    def evaluate(self, x: Array) -> Array:
        dims: Any = self.infer(Checker(), TensorType(x.dtype, x.shape)).dims
        return np.ravel(x).view(self.dtype).reshape(dims)


def _or_logical(op: Function, logical: Function) -> maths.Binary:
    def function(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
        a, b = alike(a, b)
        return apply(logical if a.dtype == BOOL else op, a, b, name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"`{op.name}` of each pair of integers or booleans, after broadcasting."
    return function


bitwise_and = _or_logical(BITWISE_AND, functions.LOGICAL_AND)
bitwise_or = _or_logical(BITWISE_OR, functions.LOGICAL_OR)
bitwise_xor = _or_logical(BITWISE_XOR, functions.LOGICAL_XOR)
bitwise_left_shift = maths.binary(LEFT_SHIFT)
bitwise_right_shift = maths.binary(RIGHT_SHIFT)


def bitwise_invert(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Each integer or boolean with all its bits flipped."""
    op = functions.LOGICAL_NOT if first_tensor(x).dtype == BOOL else BITWISE_INVERT
    return apply(op, x, name=name)


def bitcast(x: Tensor, dtype: DTypeLike, /, *, name: str | None = None) -> Tensor:
    """The bytes of x as another dtype. Where the widths differ, a last axis holds the parts."""
    return apply(Bitcast(as_dtype(dtype)), x, name=name)
