"""Functions of the bits of integers, and reading the bits of one dtype as another."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from headrace.functional.array import maths
from headrace.ir.dtypes import BOOL, as_dtype
from headrace.ops.elementwise import bitwise, functions
from headrace.ops.elementwise.family import Function
from headrace.ops.operands import Operand, alike, apply, first_tensor
from headrace.ops.shape.bitcast import Bitcast

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor


def _or_logical(op: Function, logical: Function, word: str) -> maths.Binary:
    def function(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
        a, b = alike(a, b)
        return apply(logical if a.dtype == BOOL else op, a, b, name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"Computes the bitwise {word} of integers or booleans, with broadcasting."
    return function


bitwise_and = _or_logical(bitwise.BITWISE_AND, functions.LOGICAL_AND, "AND")
bitwise_or = _or_logical(bitwise.BITWISE_OR, functions.LOGICAL_OR, "OR")
bitwise_xor = _or_logical(bitwise.BITWISE_XOR, functions.LOGICAL_XOR, "XOR")
bitwise_left_shift = maths.binary(bitwise.LEFT_SHIFT, "Computes `a << b` element-wise.")
bitwise_right_shift = maths.binary(bitwise.RIGHT_SHIFT, "Computes `a >> b` element-wise.")


def bitwise_invert(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Flips all the bits of each integer or boolean."""
    op = functions.LOGICAL_NOT if first_tensor(x).dtype == BOOL else bitwise.BITWISE_INVERT
    return apply(op, x, name=name)


def bitcast(x: Tensor, dtype: DTypeLike, /, *, name: str | None = None) -> Tensor:
    """Reinterprets the bytes of x as another dtype.

    A narrower dtype adds a last axis for the parts of each element, and a wider one consumes it.
    """
    return apply(Bitcast(as_dtype(dtype)), x, name=name)
