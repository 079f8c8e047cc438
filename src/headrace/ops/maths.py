"""The builder's elementwise functions, named as in the array API standard."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from numpy.typing import DTypeLike

from headrace.graph.dtypes import BOOL, INTEGERS, as_dtype
from headrace.ops import functions as ops
from headrace.ops.elementwise import Cast, Function, Where
from headrace.ops.operands import Operand, alike, apply, as_tensor, first_tensor
from headrace.ops.views import identity

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor


class Unary(Protocol):
    def __call__(self, x: Tensor, /, *, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor: ...


def _unary(op: Function, *, keeps_integers: bool = False) -> Unary:
    def function(x: Tensor, /, *, name: str | None = None) -> Tensor:
        if keeps_integers and first_tensor(x).dtype.kind in INTEGERS:
            return identity(x, name=name)
        return apply(op, x, name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"`{op.name}` of each element."
    return function


def _binary(op: Function) -> Binary:
    def function(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
        return apply(op, *alike(a, b), name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"`{op.name}` of each pair of elements, after broadcasting."
    return function


negative = _unary(ops.NEGATIVE)
abs = _unary(ops.ABS)
sign = _unary(ops.SIGN)
real = _unary(ops.REAL)
imag = _unary(ops.IMAG)
isnan = _unary(ops.ISNAN)
isinf = _unary(ops.ISINF)
isfinite = _unary(ops.ISFINITE)
floor = _unary(ops.FLOOR, keeps_integers=True)
ceil = _unary(ops.CEIL, keeps_integers=True)
round = _unary(ops.RINT, keeps_integers=True)
sqrt = _unary(ops.SQRT)
exp = _unary(ops.EXP)
expm1 = _unary(ops.EXPM1)
log = _unary(ops.LOG)
log1p = _unary(ops.LOG1P)
sin = _unary(ops.SIN)
cos = _unary(ops.COS)
tan = _unary(ops.TAN)
asin = _unary(ops.ASIN)
acos = _unary(ops.ACOS)
atan = _unary(ops.ATAN)
sinh = _unary(ops.SINH)
cosh = _unary(ops.COSH)
tanh = _unary(ops.TANH)
asinh = _unary(ops.ASINH)
acosh = _unary(ops.ACOSH)
atanh = _unary(ops.ATANH)
erf = _unary(ops.ERF)
erfc = _unary(ops.ERFC)
sigmoid = _unary(ops.SIGMOID)
logical_not = _unary(ops.LOGICAL_NOT)

add = _binary(ops.ADD)
subtract = _binary(ops.SUBTRACT)
multiply = _binary(ops.MULTIPLY)
divide = _binary(ops.DIVIDE)
floor_divide = _binary(ops.FLOOR_DIVIDE)
remainder = _binary(ops.REMAINDER)
truncate_divide = _binary(ops.TRUNCATE_DIVIDE)
fmod = _binary(ops.FMOD)
pow = _binary(ops.POW)
atan2 = _binary(ops.ATAN2)
maximum = _binary(ops.MAXIMUM)
minimum = _binary(ops.MINIMUM)
equal = _binary(ops.EQUAL)
less = _binary(ops.LESS)
less_equal = _binary(ops.LESS_EQUAL)
logical_and = _binary(ops.LOGICAL_AND)
logical_or = _binary(ops.LOGICAL_OR)
logical_xor = _binary(ops.LOGICAL_XOR)


def not_equal(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    return logical_not(equal(a, b), name=name)


def greater(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    return less(b, a, name=name)


def greater_equal(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    return less_equal(b, a, name=name)


def square(x: Tensor, /, *, name: str | None = None) -> Tensor:
    return multiply(x, x, name=name)


def reciprocal(x: Tensor, /, *, name: str | None = None) -> Tensor:
    return divide(1, x, name=name)


def rsqrt(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """1 / sqrt(x)."""
    return divide(1, sqrt(x), name=name)


def clip(
    x: Tensor, /, min: Operand | None = None, max: Operand | None = None, *, name: str | None = None
) -> Tensor:
    """x held between the bounds. NaN stays NaN."""
    if max is None:
        return identity(x, name=name) if min is None else maximum(x, min, name=name)
    return minimum(x if min is None else maximum(x, min), max, name=name)


def where(condition: Operand, a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """a where the condition holds, else b. All three broadcast."""
    graph = first_tensor(condition, a, b).graph
    test = as_tensor(graph, condition, BOOL)
    return apply(Where(), test, *alike(a, b, graph=graph), name=name)


def astype(x: Tensor, dtype: DTypeLike, /, *, name: str | None = None) -> Tensor:
    """x in another dtype. Floats go to integers toward zero."""
    return apply(Cast(as_dtype(dtype)), x, name=name)
