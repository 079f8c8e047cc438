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


def unary(op: Function, summary: str, *, keeps_integers: bool = False) -> Unary:
    def function(x: Tensor, /, *, name: str | None = None) -> Tensor:
        if keeps_integers and first_tensor(x).dtype.kind in INTEGERS:
            return identity(x, name=name)
        return op(x, name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = summary
    return function


def binary(op: Function, summary: str) -> Binary:
    def function(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
        return op(a, b, name=name)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"{summary} The operands broadcast."
    return function


negative = unary(ops.NEGATIVE, "Computes the negative of each element.")
abs = unary(ops.ABS, "Computes the absolute value of each element.")
sign = unary(ops.SIGN, "Computes the sign of each element.")
real = unary(ops.REAL, "Computes the real part of each element.")
imag = unary(ops.IMAG, "Computes the imaginary part of each element.")
isnan = unary(ops.ISNAN, "Tests whether each element is NaN.")
isinf = unary(ops.ISINF, "Tests whether each element is infinite.")
isfinite = unary(ops.ISFINITE, "Tests whether each element is neither NaN nor infinite.")
floor = unary(ops.FLOOR, "Computes the floor of each element.", keeps_integers=True)
ceil = unary(ops.CEIL, "Computes the ceiling of each element.", keeps_integers=True)
round = unary(ops.RINT, "Rounds to the nearest integer, and halves to even.", keeps_integers=True)
sqrt = unary(ops.SQRT, "Computes the square root of each element.")
exp = unary(ops.EXP, "Computes the exponential of each element.")
expm1 = unary(ops.EXPM1, "Computes `exp(x) - 1`, accurately for small x.")
log = unary(ops.LOG, "Computes the natural logarithm of each element.")
log1p = unary(ops.LOG1P, "Computes `log(1 + x)`, accurately for small x.")
sin = unary(ops.SIN, "Computes the sine of each element.")
cos = unary(ops.COS, "Computes the cosine of each element.")
tan = unary(ops.TAN, "Computes the tangent of each element.")
asin = unary(ops.ASIN, "Computes the inverse sine of each element.")
acos = unary(ops.ACOS, "Computes the inverse cosine of each element.")
atan = unary(ops.ATAN, "Computes the inverse tangent of each element.")
sinh = unary(ops.SINH, "Computes the hyperbolic sine of each element.")
cosh = unary(ops.COSH, "Computes the hyperbolic cosine of each element.")
tanh = unary(ops.TANH, "Computes the hyperbolic tangent of each element.")
asinh = unary(ops.ASINH, "Computes the inverse hyperbolic sine of each element.")
acosh = unary(ops.ACOSH, "Computes the inverse hyperbolic cosine of each element.")
atanh = unary(ops.ATANH, "Computes the inverse hyperbolic tangent of each element.")
erf = unary(ops.ERF, "Computes the error function of each element.")
erfc = unary(ops.ERFC, "Computes the complementary error function of each element.")
sigmoid = unary(ops.SIGMOID, "Computes the logistic sigmoid of each element.")
logical_not = unary(ops.LOGICAL_NOT, "Computes the logical NOT of each element.")

add = binary(ops.ADD, "Computes `a + b` element-wise.")
subtract = binary(ops.SUBTRACT, "Computes `a - b` element-wise.")
multiply = binary(ops.MULTIPLY, "Computes `a * b` element-wise.")
divide = binary(ops.DIVIDE, "Computes `a / b` element-wise.")
floor_divide = binary(ops.FLOOR_DIVIDE, "Divides element-wise, rounding down.")
remainder = binary(ops.REMAINDER, "Computes `a % b` element-wise, with the sign of b.")
truncate_divide = binary(ops.TRUNCATE_DIVIDE, "Divides element-wise, rounding towards zero.")
fmod = binary(ops.FMOD, "Computes the remainder of `truncate_divide`, with the sign of a.")
pow = binary(ops.POW, "Computes `a ** b` element-wise.")
atan2 = binary(ops.ATAN2, "Computes the angle of each point whose y is a and whose x is b.")
maximum = binary(ops.MAXIMUM, "Returns the larger of a and b, element-wise.")
minimum = binary(ops.MINIMUM, "Returns the smaller of a and b, element-wise.")
complex = binary(ops.COMPLEX, "Builds complex numbers from real parts a and imaginary parts b.")
equal = binary(ops.EQUAL, "Computes `a == b` element-wise.")
less = binary(ops.LESS, "Computes `a < b` element-wise.")
less_equal = binary(ops.LESS_EQUAL, "Computes `a <= b` element-wise.")
logical_and = binary(ops.LOGICAL_AND, "Computes the logical AND element-wise.")
logical_or = binary(ops.LOGICAL_OR, "Computes the logical OR element-wise.")
logical_xor = binary(ops.LOGICAL_XOR, "Computes the logical XOR element-wise.")


def not_equal(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes `a != b` element-wise. The operands broadcast."""
    return logical_not(equal(a, b), name=name)


def greater(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes `a > b` element-wise. The operands broadcast."""
    return less(b, a, name=name)


def greater_equal(a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """Computes `a >= b` element-wise. The operands broadcast."""
    return less_equal(b, a, name=name)


def conj(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the complex conjugate of each element. Real numbers are unchanged."""
    if first_tensor(x).dtype.kind != "c":
        return identity(x, name=name)
    return complex(real(x), -imag(x), name=name)


def square(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes the square of each element."""
    return multiply(x, x, name=name)


def reciprocal(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes `1 / x` for each element."""
    return divide(1, x, name=name)


def rsqrt(x: Tensor, /, *, name: str | None = None) -> Tensor:
    """Computes `1 / sqrt(x)` for each element."""
    return divide(1, sqrt(x), name=name)


def clip(
    x: Tensor, /, min: Operand | None = None, max: Operand | None = None, *, name: str | None = None
) -> Tensor:
    """Limits each element to the range from `min` to `max`. NaN stays NaN."""
    if max is None:
        return identity(x, name=name) if min is None else maximum(x, min, name=name)
    return minimum(x if min is None else maximum(x, min), max, name=name)


def where(condition: Operand, a: Operand, b: Operand, /, *, name: str | None = None) -> Tensor:
    """Selects from a where the condition is true, and from b elsewhere. All three broadcast."""
    graph = first_tensor(condition, a, b).graph
    test = as_tensor(graph, condition, BOOL)
    return apply(Where(), test, *alike(a, b, graph=graph), name=name)


def astype(x: Tensor, dtype: DTypeLike, /, *, name: str | None = None) -> Tensor:
    """Casts x to another dtype. A cast from floats to integers rounds towards zero."""
    return apply(Cast(as_dtype(dtype)), x, name=name)
