"""`hr.constraints`: bounds that a fit brings a layer's weight within after each step.

A norm is taken along `axis`. The default suits a dense kernel, and `[0, 1, 2]` that of a 2-D
convolution, as in `hr.layers.dense(x, 10, kernel_constraint=hr.constraints.max_norm(3))`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.errors import GraphError
from headrace.ir.metadata import Record
from headrace.layers.weights.regularizers import require_amount
from headrace.ops.operands import as_axes

__all__ = ["max_norm", "min_max_norm", "non_neg", "unit_norm"]
__dir__ = __all__.copy


@dataclass(frozen=True)
class Constraint:
    """A bound, by the name and the config that Keras has for it."""

    record: Record


def non_neg() -> Constraint:
    """Negative elements become 0."""
    return Constraint({"class": "NonNeg", "config": {}})


def unit_norm(*, axis: int | Sequence[int] = 0) -> Constraint:
    """Each norm becomes 1."""
    return _of_norms("UnitNorm", axis)


def max_norm(max_value: float = 2.0, *, axis: int | Sequence[int] = 0) -> Constraint:
    """A larger norm becomes `max_value`."""
    return _of_norms("MaxNorm", axis, max_value=max_value)


def min_max_norm(
    min_value: float = 0.0,
    max_value: float = 1.0,
    *,
    rate: float = 1.0,
    axis: int | Sequence[int] = 0,
) -> Constraint:
    """A norm outside the range goes the share `rate` of the way to it."""
    constraint = _of_norms("MinMaxNorm", axis, min_value=min_value, max_value=max_value, rate=rate)
    if min_value > max_value:
        raise GraphError(f"min_value is {min_value}, and so above the max_value of {max_value}.")
    return constraint


def _of_norms(name: str, axis: int | Sequence[int], **amounts: float) -> Constraint:
    config = {key: require_amount(key, value) for key, value in amounts.items()}
    return Constraint({"class": name, "config": config | {"axis": list(as_axes(axis))}})
