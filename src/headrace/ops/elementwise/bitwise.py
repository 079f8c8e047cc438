"""Elementwise functions of the bits of integers."""

from __future__ import annotations

import operator

import numpy as np

from headrace.ir.dtypes import INTEGERS
from headrace.ops.elementwise.family import Function
from headrace.ops.elementwise.formula import Lanes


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
