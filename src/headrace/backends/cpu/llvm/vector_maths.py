"""exp, log, tanh, sigmoid and erf on float32 vectors, within a few units in the last place.

The polynomials are fitted when the code is written, so each states the function that it stands for.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from headrace.ir.dtypes import FLOAT32, INT32

if TYPE_CHECKING:
    from headrace.backends.cpu.llvm.values import Value

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = round(math.log(2) * 512) / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_MANTISSA_BITS = 23
_BIAS = 127
_SIGN = -(2**31)
_ERF_LIMIT = 4  # beyond it, erf rounds to 1


@functools.cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


def _polynomial(
    x: Value, function: Callable[[float], float], low: float, high: float, degree: int
) -> Value:
    return _horner(x, _fit(function, low, high, degree))


def _horner(x: Value, coefficients: list[float]) -> Value:
    *lower, highest = coefficients
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = total.fma(x, coefficient)
    return total


def _exp_tail(r: float) -> float:
    """(e^r - 1 - r) / r^2."""
    return sum(r**k / math.factorial(k + 2) for k in range(16))


def _small_expm1(r: Value, degree: int = 4) -> Value:
    return (r * r).fma(_polynomial(r, _exp_tail, -0.35, 0.35, degree), r)


def _split_exponent(x: Value) -> tuple[Value, Value]:
    """n, biased and in the low bits, and r, where x = n ln 2 + r."""
    rounded = x.fma(1 / math.log(2), _ROUNDER + _BIAS)
    n = rounded - (_ROUNDER + _BIAS)
    return rounded.bits_as(INT32), n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))


def _power_of_two(biased: Value) -> Value:
    return (biased << _MANTISSA_BITS).bits_as(FLOAT32)


def exp(x: Value) -> Value:
    bits, r = _split_exponent(x.maximum(-105).minimum(89))
    # Two factors, so that results can overflow, or be smaller than any normal number.
    twice_biased = bits - (int(np.float32(_ROUNDER).view(INT32)) - _BIAS)
    half = twice_biased >> 1
    return (_small_expm1(r) + 1) * _power_of_two(half) * _power_of_two(twice_biased - half)


def _exp_of_negative(x: Value) -> Value:
    """A cheaper exp for x <= 0, which gives 0 in place of numbers below the normal range."""
    bits, r = _split_exponent(x.maximum(-88))
    scale = _power_of_two(bits)
    return _small_expm1(r).fma(scale, scale)


def _exp2_tail(r: float) -> float:
    return math.log(2) * (1 + r * math.log(2) * _exp_tail(r * math.log(2)))


def softmax_exp(x: Value) -> Value:
    """The cheapest exp for x <= 0. Its error grows with |x|, as that of a rounded x does."""
    x = x.maximum(-88)
    rounded = x.fma(1 / math.log(2), _ROUNDER + _BIAS)
    r = x.fma(1 / math.log(2), (_ROUNDER + _BIAS) - rounded)
    series = [1.0, *_fit(_exp2_tail, -0.5, 0.5, 4)]
    return _horner(r, series) * _power_of_two(rounded.bits_as(INT32))


def expm1(x: Value) -> Value:
    return (abs(x) < 0.35).select(_small_expm1(x), exp(x) - 1)


def logistic(x: Value, small: Value) -> Value:
    """The sigmoid, given e^-|x|, which cannot overflow."""
    return (x < 0).select(small, x.like(1)) / (small + 1)


def sigmoid(x: Value) -> Value:
    return logistic(x, _exp_of_negative(-abs(x)))


def _with_sign(magnitude: Value, x: Value) -> Value:
    return (magnitude.bits_as(INT32) | (x.bits_as(INT32) & _SIGN)).bits_as(FLOAT32)


def _tanh_tail(square: float) -> float:
    root = math.sqrt(square)
    return (math.tanh(root) / root - 1) / square


def tanh(x: Value) -> Value:
    size, square = abs(x), x * x
    near = (size * square).fma(_polynomial(square, _tanh_tail, 0, 0.36, 4), size)
    small = _exp_of_negative(size * -2)
    return _with_sign((size < 0.6).select(near, (1 - small) / (small + 1)), x)


def _atanh_tail(square: float) -> float:
    root = math.sqrt(square)
    return 2 * (math.atanh(root) / root - 1) / square


def log(x: Value) -> Value:
    tiny = x < 2.0**-126
    bits = tiny.select(x * 2.0**24, x).bits_as(INT32)
    # x = m 2^n, with m between sqrt(1/2) and sqrt(2); then log m = 2 atanh((m - 1) / (m + 1)).
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(INT32))) >> _MANTISSA_BITS
    m = (bits - (exponent << _MANTISSA_BITS)).bits_as(FLOAT32)
    n = exponent.cast(FLOAT32) - tiny.select(x.like(24), x.like(0))
    s = (m - 1) / (m + 1)
    tail = s * s * s * _polynomial(s * s, _atanh_tail, 0, 0.03, 2)
    result = n.fma(_LN2_HIGH, s.fma(2, n.fma(_LN2_LOW, tail)))
    edge = x.equals(0).select(x.like(-math.inf), (x < 0).select(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(result, edge)


def log1p(x: Value) -> Value:
    # The quotient undoes what rounding 1 + x has lost.
    whole = x + 1
    exact = whole.equals(1) | whole.equals(math.inf)
    return exact.select(x, log(whole) * (x / (whole - 1)))


@functools.cache
def _erf_series() -> list[float]:
    """4 (erfc(a)^(-1/4) - 1) / a - 1, fitted most closely where it matters most to erf."""
    a = _ERF_LIMIT * np.sin(np.linspace(0.01, math.pi / 2, 300)) ** 2
    rest = np.vectorize(math.erfc)(a)
    weights = a * rest ** (5 / 4) / (1 - rest) ** 2
    wanted = 4 * (rest ** (-1 / 4) - 1) / a - 1
    return list(np.polynomial.polynomial.polyfit(a, wanted, 10, w=weights))


def erf(x: Value) -> Value:
    # erf = u / (1 + u), for 1 + u = 1 / erfc, whose fourth root is nearly a polynomial.
    size = abs(x).minimum(_ERF_LIMIT)
    u = _horner(size, _erf_series()).fma(size, size)
    for root in (4, 2):  # squares 1 + u / root
        u = u.fma(u * (0.5 / root), u)
    ratio = u / (u + 1)
    # For a small u, this form damps the roundings of the sum and the quotient.
    return _with_sign((u < 0.5).select((-ratio).fma(u, u), ratio), x)


FLOAT32_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    function.__name__: function for function in (exp, expm1, log, log1p, sigmoid, tanh, erf)
}
