"""`hr.constraints`: limits on a layer's weights, which `hr.fit` applies after each step.

Pass one to a layer, as in `hr.layers.dense(x, 10, kernel_constraint=hr.constraints.max_norm(3))`.
Norms are taken along `axis`. The default suits a dense kernel; use `[0, 1, 2]` for the kernel of a
2-D convolution.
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
    """Returns a constraint that sets negative weights to 0."""
    return Constraint({"class": "NonNeg", "config": {}})


def unit_norm(*, axis: int | Sequence[int] = 0) -> Constraint:
    """Returns a constraint that rescales the weights to an L2 norm of 1 along `axis`."""
    return _of_norms("UnitNorm", axis)


def max_norm(max_value: float = 2.0, *, axis: int | Sequence[int] = 0) -> Constraint:
    """Returns a constraint that limits the weights' L2 norm along `axis` to `max_value`."""
    return _of_norms("MaxNorm", axis, max_value=max_value)


def min_max_norm(
    min_value: float = 0.0,
    max_value: float = 1.0,
    *,
    rate: float = 1.0,
    axis: int | Sequence[int] = 0,
) -> Constraint:
    """Returns a constraint that keeps the weights' L2 norm along `axis` within a range.

    Each step moves a norm that is outside the range the fraction `rate` of the way towards it.
    """
    constraint = _of_norms("MinMaxNorm", axis, min_value=min_value, max_value=max_value, rate=rate)
    if min_value > max_value:
        raise GraphError(f"min_value is {min_value}, and so above the max_value of {max_value}.")
    return constraint


def _of_norms(name: str, axis: int | Sequence[int], **amounts: float) -> Constraint:
    config = {key: require_amount(key, value) for key, value in amounts.items()}
    return Constraint({"class": name, "config": config | {"axis": list(as_axes(axis))}})
