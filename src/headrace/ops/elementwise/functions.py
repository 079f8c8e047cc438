"""The table of elementwise functions, each with its NumPy kernel, formula and VJPs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.ir import sizes
from headrace.ir.dtypes import (
    ANY,
    BOOL,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    Array,
    DType,
    complex_dtype,
    kind_of,
    real_dtype,
)
from headrace.ir.sizes import Dim
from headrace.ops.elementwise.family import Function, Vjp, where
from headrace.ops.elementwise.formula import Lanes

if TYPE_CHECKING:
    from headrace.functional.tensor import Tensor


def _boolean(_: DType) -> DType:
    return BOOL


def _complex(real: Array, imaginary: Array) -> Array:
    """By parts, since multiplying an infinity by 1j gives NaN."""
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), complex_dtype(real.dtype))
    result.real, result.imag = real, imaginary
    return result


def _library(
    name: str, kernel: Callable[..., Any], *vjps: Vjp | None, accepts: str = INEXACT
) -> Function:
    return Function(name, kernel, lambda x, *others: x.call(name, *others), accepts, vjps=vjps)


def _by_element(function: Callable[[float], float]) -> Callable[[Array], Any]:
    return lambda x: np.frompyfunc(function, 1, 1)(x.astype(np.float64))


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _truncate_divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if kind_of(a.dtype) in INTEGERS else np.trunc(a / b)


def _truncate_divide_formula(a: Lanes, b: Lanes) -> Lanes:
    return a.divide(b) if a.dtype.kind in INTEGERS else a.divide(b).call("trunc")


def _floor_divide(a: Array, b: Array) -> Any:
    # Not NumPy's rule for floats, by which 1.0 // 0.1 is 9: the frameworks give 10.
    return a // b if kind_of(a.dtype) in INTEGERS else np.floor(a / b)


def _signs_differ(rest: Lanes, divisor: Lanes) -> Lanes:
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _floor_divide_formula(a: Lanes, b: Lanes) -> Lanes:
    if a.dtype.kind not in INTEGERS:
        return a.divide(b).call("floor")
    return a.divide(b) - _signs_differ(a.modulo(b), b).cast(a.dtype)


def _remainder_formula(a: Lanes, b: Lanes) -> Lanes:
    rest = a.modulo(b)
    return _signs_differ(rest, b).select(rest + b, rest)


def _remainder_of_sizes(a: Dim, b: Dim) -> Dim | None:
    return a - sizes.floor_divide(a, b) * b if isinstance(b, int) and b else None


def _truncated_quotient_of_sizes(a: Dim, b: Dim) -> Dim | None:
    if sizes.lower_bound(b) < 0:
        return None
    return sizes.if_negative(a, -sizes.floor_divide(-a, b), sizes.floor_divide(a, b))


def _sign_formula(x: Lanes) -> Lanes:
    return (x > 0).select(x.like(1), (x < 0).select(x.like(-1), x))


def _less_of_sizes(a: Dim, b: Dim) -> Dim:
    return sizes.if_negative(a - b, 1, 0)


def _equal_of_sizes(a: Dim, b: Dim) -> Dim:
    return sizes.if_negative(a - b, 0, sizes.if_negative(b - a, 0, 1))


def _comparison(name: str, formula: Callable[..., Lanes], symbolic: Callable[..., Dim]) -> Function:
    accepts = ANY if name == "equal" else REALS + "b"
    return Function(name, getattr(np, name), formula, accepts, _boolean, symbolic)


def _passed(dy: Tensor, *_: Tensor) -> Tensor:
    return dy


def _negated(dy: Tensor, *_: Tensor) -> Tensor:
    return -dy


def _erf_vjp(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy * EXP(-(x * x)) * (2 / math.sqrt(math.pi))


def _base_vjp(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return dy * b * a ** where(EQUAL(b, 0), 1, b - 1)  # 0 * 0**-1 would be NaN


def _exponent_vjp(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return dy * y * LOG(where(a > 0, a, 1))


def _choice(name: str) -> Function:
    """Of two equal inputs, the first gets the gradient. So a ReLU's needs only its result."""
    vjps = (
        lambda dy, y, a, b: where(EQUAL(y, a), dy, 0),
        lambda dy, y, a, b: where(EQUAL(y, a), 0, dy),
    )
    kernel, symbolic = getattr(np, name), getattr(sizes, name)
    return Function(
        name, kernel, lambda a, b: getattr(a, name)(b), REALS, symbolic=symbolic, vjps=vjps
    )


NEGATIVE = Function(
    "negative", np.negative, operator.neg, NUMBERS, symbolic=operator.neg, vjps=(_negated,)
)
ABS = Function(
    "abs",
    np.abs,
    abs,
    NUMBERS,
    real_dtype,
    lambda x: sizes.maximum(x, -x),
    vjps=(lambda dy, y, x: dy * SIGN(x),),
)
SIGN: Function = Function("sign", np.sign, _sign_formula, NUMBERS, vjps=(None,))
REAL = Function("real", np.real, None, "c", real_dtype)
IMAG = Function("imag", np.imag, None, "c", real_dtype)
COMPLEX = Function("complex", _complex, None, FLOATS, complex_dtype)
ISNAN = Function("isnan", np.isnan, lambda x: ~x.equals(x), FLOATS, _boolean)
ISINF = Function("isinf", np.isinf, lambda x: abs(x).equals(math.inf), FLOATS, _boolean)
ISFINITE = Function("isfinite", np.isfinite, lambda x: abs(x) < math.inf, FLOATS, _boolean)
FLOOR = _library("floor", np.floor, None, accepts=FLOATS)
CEIL = _library("ceil", np.ceil, None, accepts=FLOATS)
RINT = _library("rint", np.rint, None, accepts=FLOATS)
SQRT = _library("sqrt", np.sqrt, lambda dy, y, x: dy / (y * 2))
EXP = _library("exp", np.exp, lambda dy, y, x: dy * y)
EXPM1 = _library("expm1", np.expm1, lambda dy, y, x: dy * EXP(x))
LOG = _library("log", np.log, lambda dy, y, x: dy / x)
LOG1P = _library("log1p", np.log1p, lambda dy, y, x: dy / (x + 1))
SIN = _library("sin", np.sin, lambda dy, y, x: dy * COS(x))
COS: Function = _library("cos", np.cos, lambda dy, y, x: -dy * SIN(x))
TAN = _library("tan", np.tan, lambda dy, y, x: dy * (y * y + 1))
ASIN = _library("asin", np.arcsin, lambda dy, y, x: dy / SQRT(1 - x * x))
ACOS = _library("acos", np.arccos, lambda dy, y, x: -dy / SQRT(1 - x * x))
ATAN = _library("atan", np.arctan, lambda dy, y, x: dy / (x * x + 1))
SINH = _library("sinh", np.sinh, lambda dy, y, x: dy * COSH(x))
COSH: Function = _library("cosh", np.cosh, lambda dy, y, x: dy * SINH(x))
TANH = _library("tanh", np.tanh, lambda dy, y, x: dy * (1 - y * y))
ASINH = _library("asinh", np.arcsinh, lambda dy, y, x: dy / COSH(y))
ACOSH = _library("acosh", np.arccosh, lambda dy, y, x: dy / SINH(y))
ATANH = _library("atanh", np.arctanh, lambda dy, y, x: dy / (1 - x * x))
ATAN2 = _library(
    "atan2",
    np.arctan2,
    lambda dy, y, a, b: dy * b / (a * a + b * b),
    lambda dy, y, a, b: -dy * a / (a * a + b * b),
    accepts=FLOATS,
)
ERF = _library("erf", _by_element(math.erf), _erf_vjp, accepts=FLOATS)
ERFC = _library("erfc", _by_element(math.erfc), lambda *same: -_erf_vjp(*same), accepts=FLOATS)
SIGMOID = _library("sigmoid", _sigmoid, lambda dy, y, x: dy * y * (1 - y), accepts=FLOATS)

ADD = Function("add", np.add, operator.add, NUMBERS, symbolic=operator.add, vjps=(_passed, _passed))
SUBTRACT = Function(
    "subtract", np.subtract, operator.sub, NUMBERS, symbolic=operator.sub, vjps=(_passed, _negated)
)
MULTIPLY = Function(
    "multiply",
    np.multiply,
    operator.mul,
    NUMBERS,
    symbolic=operator.mul,
    vjps=(lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a),
)
DIVIDE = Function(
    "divide",
    np.divide,
    lambda a, b: a.divide(b),
    INEXACT,
    vjps=(lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b),
)
FLOOR_DIVIDE = Function(
    "floor_divide",
    _floor_divide,
    _floor_divide_formula,
    REALS,
    symbolic=sizes.floor_divide,
    vjps=(None, None),
)
REMAINDER = Function(
    "remainder",
    np.remainder,
    _remainder_formula,
    REALS,
    symbolic=_remainder_of_sizes,
    vjps=(_passed, lambda dy, y, a, b: -dy * (a // b)),
)
TRUNCATE_DIVIDE = Function(
    "truncate_divide",
    _truncate_divide,
    _truncate_divide_formula,
    REALS,
    symbolic=_truncated_quotient_of_sizes,
    vjps=(None, None),
)
FMOD = Function(
    "fmod",
    np.fmod,
    lambda a, b: a.modulo(b),
    REALS,
    vjps=(_passed, lambda dy, y, a, b: -dy * TRUNCATE_DIVIDE(a, b)),
)
POW = Function(
    "pow",
    np.power,
    lambda a, b: a.call("pow", b),
    NUMBERS,
    compiles=FLOATS,
    vjps=(_base_vjp, _exponent_vjp),
)
MAXIMUM = _choice("maximum")
MINIMUM = _choice("minimum")

EQUAL = _comparison("equal", lambda a, b: a.equals(b), _equal_of_sizes)
LESS = _comparison("less", operator.lt, _less_of_sizes)
LESS_EQUAL = _comparison("less_equal", operator.le, lambda a, b: _less_of_sizes(a, b + 1))
LOGICAL_NOT = Function("logical_not", np.logical_not, operator.inv, "b", symbolic=lambda x: 1 - x)
LOGICAL_AND = Function("logical_and", np.logical_and, operator.and_, "b", symbolic=sizes.minimum)
LOGICAL_OR = Function("logical_or", np.logical_or, operator.or_, "b", symbolic=sizes.maximum)
LOGICAL_XOR = Function("logical_xor", np.logical_xor, operator.xor, "b")
