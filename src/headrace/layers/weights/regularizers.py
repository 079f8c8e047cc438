"""`hr.regularizers`: penalties on a layer's weights or outputs, which `hr.fit` adds to the loss.

Pass one to a layer, as in `hr.layers.dense(x, 10, kernel_regularizer=hr.regularizers.l2(1e-4))`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from headrace.errors import GraphError
from headrace.ir.metadata import Record

__all__ = ["l1", "l1_l2", "l2", "orthogonal"]
__dir__ = __all__.copy


@dataclass(frozen=True)
class Regularizer:
    """A penalty, by the name and the config that Keras has for it."""

    record: Record


def l1(l1: float = 0.01) -> Regularizer:
    """Returns a regulariser with the penalty `l1 * sum(abs(x))`."""
    return l1_l2(l1, 0)


def l2(l2: float = 0.01) -> Regularizer:
    """Returns a regulariser with the penalty `l2 * sum(x ** 2)`."""
    return l1_l2(0, l2)


def l1_l2(l1: float = 0.0, l2: float = 0.0) -> Regularizer:
    """Returns a regulariser with the penalty `l1 * sum(abs(x)) + l2 * sum(x ** 2)`."""
    config = {"l1": require_amount("l1", l1), "l2": require_amount("l2", l2)}
    return Regularizer({"class": "L1L2", "config": config})


def orthogonal(factor: float = 0.01, *, mode: Literal["rows", "columns"] = "rows") -> Regularizer:
    """Returns a regulariser that encourages a matrix's rows, or its columns, to be orthogonal.

    The penalty is `factor` times the mean absolute cosine between different rows or columns.
    """
    if mode not in ("rows", "columns"):
        raise GraphError(f"mode is 'rows' or 'columns', not {mode!r}.")
    config = {"factor": require_amount("factor", factor), "mode": mode}
    return Regularizer({"class": "OrthogonalRegularizer", "config": config})


def require_amount(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise GraphError(f"{name} must be a number from 0, not {value!r}.")
    return float(value)
