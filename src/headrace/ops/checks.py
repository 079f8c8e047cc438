"""Conditions on values, which a composition of ops could otherwise pass over."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headrace.graph.dtypes import INT64, INTEGERS
from headrace.ops import creation, maths, reductions
from headrace.ops.effects import assert_that
from headrace.ops.views import identity

if TYPE_CHECKING:
    from headrace.ops.tensor import Tensor


def checked(x: Tensor, condition: Tensor, problem: str, *shown: Tensor) -> Tensor:
    """x, in a run that fails unless all of the condition holds."""
    if (known := condition.type.integers) is not None and all(known):
        return x
    with x.graph.control_dependencies([assert_that(condition, problem, *shown)]):
        return identity(x)


def checked_division(divide: maths.Binary, a: Tensor, b: Tensor) -> Tensor:
    """A quotient or a remainder, in a run that fails if it divides an integer by zero."""
    if b.dtype.kind in INTEGERS and not all(b.type.integers or [0]):
        allowed = maths.not_equal(b, 0)
        if not a.type.static_count:  # dividing no elements is no error
            allowed |= reductions.any(maths.equal(creation.shape(a, dtype=INT64), 0))
        b = checked(b, allowed, "an integer is divided by zero. The divisor is", b)
    return divide(a, b)
