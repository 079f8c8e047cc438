"""Conditions on values, which a composition of ops could otherwise pass over."""

from __future__ import annotations

from typing import TYPE_CHECKING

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
