"""The elementwise ops. Each has a NumPy kernel and a formula, from which code is generated."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace.graph import sizes
from headrace.graph.dtypes import (
    ANY,
    BOOL,
    FLOATS,
    INEXACT,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    REALS,
    STRING,
    Array,
    DType,
    kind_of,
)
from headrace.graph.op import Checker, Op
from headrace.graph.sizes import Dim
from headrace.graph.types import Contents, TensorType
from headrace.ops.formula import Lanes


class Elementwise(Op):
    """The family: inputs broadcast, and each element of the result needs one of each input."""

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        raise NotImplementedError

    def emit(self, *args: Any, **kwargs: Any) -> Lanes:
        """The formula, over one `Lanes` for each input."""
        raise NotImplementedError

    def has_formula(self, dtype: DType) -> bool:
        return True

    def on_sizes(self, *items: Dim) -> Dim | None:
        """The op on elements of which some are symbolic, where it can be stated."""
        return None

    def infer(self, check: Checker, *inputs: TensorType) -> TensorType:
        dtype = self.result_dtype(check, *inputs)
        shapes = [x.dims for x in inputs if x.dims is not None]
        return TensorType(dtype, check.broadcast(*shapes) if len(shapes) == len(inputs) else None)

    def follow(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        if any(x.contents is None for x in inputs):
            return None

        def one(items: tuple[Dim | None, ...]) -> Dim | None:
            known = [item for item in items if item is not None]
            if len(known) < len(items):
                return None
            if not all(isinstance(item, int) for item in known):
                return self.on_sizes(*known)
            arrays = [np.array(item, x.dtype) for item, x in zip(known, inputs, strict=True)]
            try:
                with np.errstate(all="ignore"):
                    return int(self.evaluate(*arrays))
            except ValueError:  # the run will report it, if it gets here
                return None

        tables = np.broadcast_arrays(*map(contents_array, inputs))
        return tuple(map(one, zip(*(table.flat for table in tables), strict=True)))


def contents_array(x: TensorType) -> Array:
    """What is known of a small tensor, as an array of ints, symbolic sizes and Nones."""
    table = np.empty(x.static_count or 0, object)
    table[:] = x.contents
    return table.reshape([size or 0 for size in x.shape or ()])


@dataclass(frozen=True)
class Function(Elementwise):
    """An op whose inputs share one dtype."""

    name: str
    kernel: Callable[..., Any] = field(repr=False)
    formula: Callable[..., Lanes] | None = field(repr=False)
    accepts: str = field(default=FLOATS, repr=False)
    yields: Callable[[DType], DType] = field(default=lambda dtype: dtype, repr=False)
    symbolic: Callable[..., Dim | None] = field(default=lambda *_: None, repr=False)
    compiles: str = field(default=ANY, repr=False)

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        check.same_dtype(*inputs)
        check.kind(inputs[0], self.accepts)
        return self.yields(inputs[0].dtype)

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(self.kernel(*arrays), self.yields(arrays[0].dtype))

    def emit(self, *operands: Lanes) -> Lanes:
        assert self.formula
        return self.formula(*operands)

    def has_formula(self, dtype: DType) -> bool:
        return self.formula is not None and kind_of(dtype) in self.compiles

    def on_sizes(self, *items: Dim) -> Dim | None:
        return self.symbolic(*items)


@dataclass(frozen=True)
class Where(Elementwise):
    name = "where"

    def result_dtype(self, check: Checker, test: TensorType, *both: TensorType) -> DType:  # type: ignore[override]
        check.kind(test, "b")
        check.same_dtype(*both)
        return both[0].dtype

    def evaluate(self, test: Array, a: Array, b: Array) -> Array:
        return np.where(test, a, b)

    def emit(self, test: Lanes, a: Lanes, b: Lanes) -> Lanes:
        return test.select(a, b)

    def on_sizes(self, *items: Dim) -> Dim:
        return sizes.if_negative(-items[0], items[1], items[2])

    def follow(self, result: TensorType, *inputs: TensorType) -> Contents | None:
        if inputs[0].integers is None or any(x.static_count is None for x in inputs):
            return super().follow(result, *inputs)
        # A known condition needs only the element that it chooses.
        test, a, b = map(contents_array, inputs)
        return tuple(np.where(test.astype(bool), a, b).flat)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Floats go to integers toward zero. Out of range they do as on x86, on every machine."""

    dtype: DType
    name = "astype"

    def result_dtype(self, check: Checker, *inputs: TensorType) -> DType:
        if (inputs[0].dtype == STRING) != (self.dtype == STRING):
            check.fail("a cast does not convert between strings and numbers.")
        return self.dtype

    def evaluate(self, x: Array) -> Array:
        if kind_of(x.dtype) == "c" and kind_of(self.dtype) not in "bc":
            x = x.real
        if kind_of(x.dtype) == "f" and kind_of(self.dtype) in INTEGERS:
            via = cast_route(self.dtype)
            limits, wide = np.iinfo(via), x.astype(np.float64)
            fits = (wide >= limits.min) & (wide < float(limits.max + 1))
            x = np.where(fits, wide, limits.min).astype(via)
        return x.astype(self.dtype)

    def emit(self, x: Lanes) -> Lanes:
        return x.cast(self.dtype)

    def on_sizes(self, *items: Dim) -> Dim | None:
        return items[0] if self.dtype in (INT32, INT64) else None


def cast_route(dtype: DType) -> DType:
    """The integer type that a float is first converted to, on its way to `dtype`."""
    return dtype if dtype.itemsize == 8 else INT64 if dtype == np.uint32 else INT32


def _boolean(_: DType) -> DType:
    return BOOL


def _real(dtype: DType) -> DType:
    return np.zeros(0, dtype).real.dtype


def _library(name: str, kernel: Callable[..., Any], accepts: str = INEXACT) -> Function:
    return Function(name, kernel, lambda x, *others: x.call(name, *others), accepts)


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


def _sign_formula(x: Lanes) -> Lanes:
    return (x > 0).select(x.like(1), (x < 0).select(x.like(-1), x))


def _less_of_sizes(a: Dim, b: Dim) -> Dim:
    return sizes.if_negative(a - b, 1, 0)


def _equal_of_sizes(a: Dim, b: Dim) -> Dim:
    return sizes.if_negative(a - b, 0, sizes.if_negative(b - a, 0, 1))


def _comparison(name: str, formula: Callable[..., Lanes], symbolic: Callable[..., Dim]) -> Function:
    accepts = ANY if name == "equal" else REALS + "b"
    return Function(name, getattr(np, name), formula, accepts, _boolean, symbolic)


NEGATIVE = Function("negative", np.negative, operator.neg, NUMBERS, symbolic=operator.neg)
ABS = Function("abs", np.abs, abs, NUMBERS, _real, lambda x: sizes.maximum(x, -x))
SIGN = Function("sign", np.sign, _sign_formula, REALS)
REAL = Function("real", np.real, None, "c", _real)
IMAG = Function("imag", np.imag, None, "c", _real)
ISNAN = Function("isnan", np.isnan, lambda x: ~x.equals(x), FLOATS, _boolean)
ISINF = Function("isinf", np.isinf, lambda x: abs(x).equals(math.inf), FLOATS, _boolean)
ISFINITE = Function("isfinite", np.isfinite, lambda x: abs(x) < math.inf, FLOATS, _boolean)
FLOOR = _library("floor", np.floor, FLOATS)
CEIL = _library("ceil", np.ceil, FLOATS)
RINT = _library("rint", np.rint, FLOATS)
SQRT = _library("sqrt", np.sqrt)
EXP = _library("exp", np.exp)
EXPM1 = _library("expm1", np.expm1)
LOG = _library("log", np.log)
LOG1P = _library("log1p", np.log1p)
SIN = _library("sin", np.sin)
COS = _library("cos", np.cos)
TAN = _library("tan", np.tan)
ASIN = _library("asin", np.arcsin)
ACOS = _library("acos", np.arccos)
ATAN = _library("atan", np.arctan)
SINH = _library("sinh", np.sinh)
COSH = _library("cosh", np.cosh)
TANH = _library("tanh", np.tanh)
ASINH = _library("asinh", np.arcsinh)
ACOSH = _library("acosh", np.arccosh)
ATANH = _library("atanh", np.arctanh)
ATAN2 = _library("atan2", np.arctan2, FLOATS)
ERF = _library("erf", _by_element(math.erf), FLOATS)
ERFC = _library("erfc", _by_element(math.erfc), FLOATS)
SIGMOID = _library("sigmoid", _sigmoid, FLOATS)

ADD = Function("add", np.add, operator.add, NUMBERS, symbolic=operator.add)
SUBTRACT = Function("subtract", np.subtract, operator.sub, NUMBERS, symbolic=operator.sub)
MULTIPLY = Function("multiply", np.multiply, operator.mul, NUMBERS, symbolic=operator.mul)
DIVIDE = Function("divide", np.divide, lambda a, b: a.divide(b), INEXACT)
FLOOR_DIVIDE = Function(
    "floor_divide", _floor_divide, _floor_divide_formula, REALS, symbolic=sizes.floor_divide
)
REMAINDER = Function(
    "remainder", np.remainder, _remainder_formula, REALS, symbolic=_remainder_of_sizes
)
TRUNCATE_DIVIDE = Function("truncate_divide", _truncate_divide, _truncate_divide_formula, REALS)
FMOD = Function("fmod", np.fmod, lambda a, b: a.modulo(b), REALS)
POW = Function("pow", np.power, lambda a, b: a.call("pow", b), NUMBERS, compiles=FLOATS)
MAXIMUM = Function("maximum", np.maximum, lambda a, b: a.maximum(b), REALS, symbolic=sizes.maximum)
MINIMUM = Function("minimum", np.minimum, lambda a, b: a.minimum(b), REALS, symbolic=sizes.minimum)

EQUAL = _comparison("equal", lambda a, b: a.equals(b), _equal_of_sizes)
LESS = _comparison("less", operator.lt, _less_of_sizes)
LESS_EQUAL = _comparison("less_equal", operator.le, lambda a, b: _less_of_sizes(a, b + 1))
LOGICAL_NOT = Function("logical_not", np.logical_not, operator.inv, "b", symbolic=lambda x: 1 - x)
LOGICAL_AND = Function("logical_and", np.logical_and, operator.and_, "b", symbolic=sizes.minimum)
LOGICAL_OR = Function("logical_or", np.logical_or, operator.or_, "b", symbolic=sizes.maximum)
LOGICAL_XOR = Function("logical_xor", np.logical_xor, operator.xor, "b")
