"""The roundings of LiteRT's integer LSTM, as steps within its float formula.

A level that differs once spreads through all later steps, so they are followed closely. Each is a
Dequantize of a Quantize, and `hr.edit.dequantize` leaves only corrections below 0.001.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from headrace.functional.array import maths
from headrace.functional.array.indexing import take
from headrace.functional.quantization import dequantize, quantize
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, INT32, INT64, Array

GATE_BITS = 3  # before the point, of a gate's 16-bit sum
_ONE = 1 << 15
_TOP = _ONE - 1  # the nearest to 1 that a number without integer bits comes


def rounded(x: Tensor, integer_bits: int) -> Tensor:
    """The nearest 16-bit number with so many bits before its point."""
    step, zero = 2.0**integer_bits / _ONE, x.graph.constant(0, np.int16)
    return dequantize(quantize(x, step, zero), step, zero)


def rescaled(sums: Tensor, scales: Array) -> Tensor:
    """Integer sums that have these scales, as the sums of gates.

    LiteRT multiplies by the ratio's mantissa, rounds, shifts and rounds again, ties away from zero.
    That is one rounding of a number that lies further out by half of the shifted bit.
    """
    step = 2.0**GATE_BITS / _ONE
    shifts = -np.frexp(scales / step)[1]
    nudges = np.where(shifts > 0, np.ldexp(step, -shifts - 1), 0).astype(FLOAT32)
    return rounded(sums + maths.sign(sums) * _literal(sums, nudges), GATE_BITS)


def sigmoid(x: Tensor) -> Tensor:
    """Below zero it is the mirror image, taken from the largest level and not from 1."""
    smooth = maths.sigmoid(x) - maths.where(x < 0, 1 / _ONE, x.graph.constant(0.0))
    return _corrected(smooth, x, GATE_BITS, _sigmoid_errors())


def tanh(x: Tensor, integer_bits: int) -> Tensor:
    return _corrected(maths.tanh(x), x, integer_bits, _tanh_errors(integer_bits))


def _corrected(y: Tensor, x: Tensor, integer_bits: int, errors: Array) -> Tensor:
    """A function of x with the errors of gemmlowp's approximation, which are listed by |x|."""
    levels = maths.clip(maths.round(abs(x) * (_ONE >> integer_bits)), 0, _ONE).astype(INT32)
    return rounded(y + maths.sign(x) * take(_literal(x, errors), levels), 0)


def _literal(beside: Tensor, values: Array) -> Tensor:
    """A constant that is no weight, although it looks like one."""
    beside.graph.ir.metadata.literals[x := beside.graph.constant(values)] = None
    return x


@functools.cache
def _sigmoid_errors() -> Array:
    levels = np.arange(_ONE + 1, dtype=INT64)
    found = _saturated(2 * _reciprocal(_exp_of_negative(levels, GATE_BITS)))
    exact = _ONE / (1 + np.exp(-levels / (_ONE >> GATE_BITS)))
    return np.asarray((found - exact) / _ONE, FLOAT32)


@functools.cache
def _tanh_errors(integer_bits: int) -> Array:
    levels = np.arange(_ONE + 1, dtype=INT64)
    found = _saturated(4 * (_reciprocal(_exp_of_negative(levels, integer_bits + 1)) - _ONE // 4))
    exact = _ONE * np.tanh(levels / (_ONE >> integer_bits))
    return np.asarray((found - exact) / _ONE, FLOAT32)


def _exp_of_negative(levels: Array, integer_bits: int) -> Array:
    """exp(-x): a Taylor series within a quarter, and a factor for each bit of the rest."""
    quarter = _ONE >> integer_bits + 2
    within = (-levels & quarter - 1) - quarter
    x = (within << integer_bits) + _ONE // 8
    square = _times(x, x)
    cubic = _times(_shifted(_times(square, square), 2) + _times(square, x), round(_ONE / 3))
    centre = round(_ONE * math.exp(-1 / 8))
    result = _saturated(centre + _times(x + _shifted(cubic + square, 1), centre))
    for bit in range(min(integer_bits + 2, 7)):
        factor = round(_ONE * math.exp(-(2**bit) / 4))
        result = np.where((within + levels) & quarter << bit, _times(result, factor), result)
    return np.where(levels > quarter << 7, 0, result)


def _reciprocal(a: Array) -> Array:
    """2 / (1 + a) with two integer bits, by three of Newton's steps."""
    half, one = (a + _TOP + 1) // 2, _ONE // 4
    x = round(one * 48 / 17) + _times(half, round(one * -32 / 17))
    for _ in range(3):
        x = x + _saturated(4 * _times(x, one - _times(half, x)))
    return x


def _times(a: Array, b: Array | int) -> Array:
    return np.asarray((a * b + _ONE // 2) // _ONE)


def _shifted(x: Array, bits: int) -> Array:
    """Ties go away from zero."""
    return np.asarray(np.sign(x) * ((abs(x) + (1 << bits - 1)) // (1 << bits)))


def _saturated(x: Array) -> Array:
    return np.clip(x, -_ONE, _TOP)
