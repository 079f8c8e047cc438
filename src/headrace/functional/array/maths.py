"""The builder's elementwise functions, named as in the array API standard."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from numpy.typing import DTypeLike

from headrace.functional.array.manipulation import identity
from headrace.ir.dtypes import BOOL, INTEGERS, as_dtype
from headrace.ops.elementwise import functions as ops
from headrace.ops.elementwise.family import Cast, Function, Where
from headrace.ops.operands import Operand, alike, apply, as_tensor, first_tensor

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor


class Unary(Protocol):
    def __call__(self, x: Tensor, /, *, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor: ...


def unary(op: Function, *, keeps_integers: bool = False) -> Unary:
    def function(x: Tensor, /, *, name: str | None = None) -> Tensor:
        if keeps_integers and first_tensor(x).dtype.kind in INTEGERS:
            return identity(x, name=name)
        return op(x, name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"`{op.name}` of each element."
    return function


def binary(op: Function) -> Binary:
    def function(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
        return op(a, b, name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"`{op.name}` of each pair of elements, after broadcasting."
    return function


negative = unary(ops.NEGATIVE)
abs = unary(ops.ABS)
sign = unary(ops.SIGN)
real = unary(ops.REAL)
imag = unary(ops.IMAG)
isnan = unary(ops.ISNAN)
isinf = unary(ops.ISINF)
isfinite = unary(ops.ISFINITE)
floor = unary(ops.FLOOR, keeps_integers=True)
ceil = unary(ops.CEIL, keeps_integers=True)
round = unary(ops.RINT, keeps_integers=True)
sqrt = unary(ops.SQRT)
exp = unary(ops.EXP)
expm1 = unary(ops.EXPM1)
log = unary(ops.LOG)
log1p = unary(ops.LOG1P)
sin = unary(ops.SIN)
cos = unary(ops.COS)
tan = unary(ops.TAN)
asin = unary(ops.ASIN)
acos = unary(ops.ACOS)
atan = unary(ops.ATAN)
sinh = unary(ops.SINH)
cosh = unary(ops.COSH)
tanh = unary(ops.TANH)
asinh = unary(ops.ASINH)
acosh = unary(ops.ACOSH)
atanh = unary(ops.ATANH)
erf = unary(ops.ERF)
erfc = unary(ops.ERFC)
sigmoid = unary(ops.SIGMOID)
logical_not = unary(ops.LOGICAL_NOT)

add = binary(ops.ADD)
subtract = binary(ops.SUBTRACT)
multiply = binary(ops.MULTIPLY)
divide = binary(ops.DIVIDE)
floor_divide = binary(ops.FLOOR_DIVIDE)
remainder = binary(ops.REMAINDER)
truncate_divide = binary(ops.TRUNCATE_DIVIDE)
fmod = binary(ops.FMOD)
pow = binary(ops.POW)
atan2 = binary(ops.ATAN2)
maximum = binary(ops.MAXIMUM)
minimum = binary(ops.MINIMUM)
complex = binary(ops.COMPLEX)
equal = binary(ops.EQUAL)
less = binary(ops.LESS)
less_equal = binary(ops.LESS_EQUAL)
logical_and = binary(ops.LOGICAL_AND)
logical_or = binary(ops.LOGICAL_OR)
logical_xor = binary(ops.LOGICAL_XOR)


def not_equal(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    return logical_not(equal(a, b), name=name)


def greater(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    return less(b, a, name=name)


def greater_equal(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    return less_equal(b, a, name=name)


def conj(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """The complex conjugate. A real number is its own."""
    if first_tensor(x).dtype.kind != "c":
        return identity(x, name=name)
    return complex(real(x), -imag(x), name=name)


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
