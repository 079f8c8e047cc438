"""Elementwise ops, activations and matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from headrace.formats.common.registry import chosen
from headrace.formats.onnx.read.halves import carried, is_carried
from headrace.formats.onnx.read.ops.operands import as_type, scalar, widened
from headrace.formats.onnx.read.registry import converts
from headrace.formats.onnx.read.tensors import dtype_of
from headrace.formats.onnx.read.values import Value, plain, tensor_of
from headrace.functional import nn
from headrace.functional.array import maths
from headrace.functional.array.einsum import einsum
from headrace.functional.array.manipulation import permute_dims
from headrace.functional.array.matrices import matmul
from headrace.functional.effects import checked_division
from headrace.functional.linalg import det
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    INTEGERS,
    STRING,
    DType,
    finite_limits,
    kind_of,
)
from headrace.ops.operands import Operand

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": maths.abs,
    "Acos": maths.acos,
    "Acosh": maths.acosh,
    "Asin": maths.asin,
    "Asinh": maths.asinh,
    "Atan": maths.atan,
    "Atanh": maths.atanh,
    "Ceil": maths.ceil,
    "Cos": maths.cos,
    "Cosh": maths.cosh,
    "Det": det,
    "Erf": maths.erf,
    "Exp": maths.exp,
    "Expm1": maths.expm1,
    "Floor": maths.floor,
    "IsNaN": maths.isnan,
    "Log": maths.log,
    "Log1p": maths.log1p,
    "Neg": maths.negative,
    "Not": maths.logical_not,
    "Reciprocal": maths.reciprocal,
    "Relu": nn.relu,
    "Round": maths.round,
    "Sigmoid": maths.sigmoid,
    "Sign": maths.sign,
    "Sin": maths.sin,
    "Sinh": maths.sinh,
    "Softplus": nn.softplus,
    "Softsign": nn.softsign,
    "Sqrt": maths.sqrt,
    "Tan": maths.tan,
    "Tanh": maths.tanh,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": maths.add,
    "And": maths.logical_and,
    "Equal": maths.equal,
    "Greater": maths.greater,
    "GreaterOrEqual": maths.greater_equal,
    "Less": maths.less,
    "LessOrEqual": maths.less_equal,
    "MatMul": matmul,
    "Mul": maths.multiply,
    "Or": maths.logical_or,
    "PRelu": nn.leaky_relu,
    "Sub": maths.subtract,
    "Xor": maths.logical_xor,
}
_VARIADIC = {"Max": maths.maximum, "Min": maths.minimum, "Sum": maths.add}


def _over_all(combine: maths.Binary) -> Callable[..., Tensor]:
    return lambda *parts: functools.reduce(combine, parts)


for _op, _function in (_UNARY | _BINARY).items():
    converts(_op)(_function)
for _op, _combine in _VARIADIC.items():
    converts(_op)(_over_all(_combine))


@converts("Mean")
def mean(*parts: Tensor) -> Tensor:
    return functools.reduce(maths.add, parts) / len(parts)


@converts("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return checked_division(maths.truncate_divide, a, b) if a.dtype.kind in INTEGERS else a / b


@converts("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return checked_division(maths.fmod if fmod else maths.remainder, a, b)


@converts("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.kind in INTEGERS and kind_of(exponent.dtype) == "f":
        return as_type(base.astype(FLOAT64) ** exponent.astype(FLOAT64), base)
    if base.dtype.kind not in INTEGERS or min(exponent.type.integers or [-1]) >= 0:
        return base ** as_type(exponent, base)
    # A negative power is a fraction, which is cut to 0 unless the base is 1 or -1.
    inverse = exponent < 0
    whole = base ** as_type(maths.where(inverse, exponent % 2, exponent), base)
    return maths.where(inverse & maths.not_equal(abs(base), 1), 0, whole)


@converts("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return maths.where(condition, a, b)


@converts("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    wanted = maths.where(x < 0, bool(detect_negative), bool(detect_positive))
    return maths.isinf(x) & wanted


@converts("Clip")
def clip_by_attributes(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    return _clipped(x, min, max)


@converts("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return _clipped(x, *(bound if bound is None else scalar(bound) for bound in (low, high)))


def _clipped(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    """A bound that is left out is the last finite number, so it holds an infinity too."""
    least, most = finite_limits(x.dtype) if kind_of(x.dtype) == "f" else (None, None)
    return maths.clip(x, least if low is None else low, most if high is None else high)


# Both attributes bear only on casts to narrow formats, which are refused.
@converts("Cast", ignoring=["saturate", "round_mode"], any_value=True)
def cast(x: Value, *, to: int) -> Tensor:
    return _converted(tensor_of(x), dtype_of(to))


@converts("CastLike", ignoring=["saturate", "round_mode"], any_value=True)
def cast_like(x: Value, like: Value) -> Tensor:
    return _converted(tensor_of(x), plain(like).dtype)


def _converted(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    if STRING in (x.dtype, dtype):
        return _with_text(x, dtype)
    if dtype in (FLOAT32, FLOAT64) and is_carried(x):
        return _converted(carried(x), dtype)
    return x.astype(dtype)


def _with_text(x: Tensor, dtype: DType) -> Tensor:
    """A cast from strings, or to them."""
    from headrace.functional import strings

    if x.dtype == STRING:
        wide = FLOAT64 if kind_of(dtype) in "bf" else INT64
        return strings.to_number(x, wide).astype(dtype)
    if kind_of(x.dtype) != "f":
        return strings.from_number(x.astype(INT64) if x.dtype == BOOL else x)
    signed = maths.where(x > 0, x.graph.constant("INF"), "-INF")
    finite = strings.from_number(widened(x), "%.8g")  # as ONNX Runtime writes them
    return maths.where(maths.isfinite(x), finite, maths.where(maths.isnan(x), "NaN", signed))


@converts("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return nn.leaky_relu(x, alpha)


@converts("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return maths.where(x > alpha, x, 0)


@converts("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.elu(x, alpha)


@converts("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319217, gamma: float = 1.05070102214) -> Tensor:
    return nn.elu(x, alpha) * gamma


@converts("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return maths.clip(x * alpha + beta, 0, 1)


@converts("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    by_tanh = chosen({"none": False, "tanh": True}, approximate, "approximation")
    return as_type(nn.gelu(widened(x), approximate=by_tanh), x)


@converts("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = a.mT if transA and a.ndim != 1 else a, permute_dims(b, (1, 0)) if transB else b
    product = _scaled(left @ right, alpha)
    if c is None or beta == 0:
        return as_type(product, a)
    offset = _scaled(c, beta)
    if product.dtype != offset.dtype:
        product, offset = product.astype(FLOAT64), offset.astype(FLOAT64)
    return as_type(product + offset, a)


def _scaled(x: Tensor, factor: float) -> Tensor:
    """Integers stay integers under a whole factor."""
    if factor == 1:
        return x
    if x.dtype.kind not in INTEGERS:
        return x * factor
    whole = factor >= 0 and factor == math.floor(factor)
    return x * int(factor) if whole else x.astype(FLOAT64) * factor


@converts("Einsum")
def sum_of_products(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation, *operands)
