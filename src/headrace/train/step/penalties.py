"""Regularisers and constraints, from the plain data in which variables and layers hold them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace.errors import UnsupportedError
from headrace.functional.array import maths, reductions
from headrace.functional.tensor import Tensor
from headrace.ops.operands import as_axes
from headrace.ops.state.variables import storage_of
from headrace.train.step.gradients import widened

_EPSILON = 1e-7  # Keras's


def weight_penalties(variable: Tensor, l1: float, l2: float) -> Iterator[Tensor]:
    """That of the fit, and the variable's own."""
    yield from _norms(variable, l1, l2)
    if record := storage_of(variable).settings.get("regularizer"):
        yield from penalties(variable, record)


def frozen_penalties(variable: Tensor) -> Iterator[Tensor]:
    """Keras 2 counts a frozen weight's penalty in the loss, as a constant."""
    record = storage_of(variable).settings.get("regularizer")
    if record and record.get("counts_when_frozen") and not storage_of(variable).trainable:
        yield from penalties(variable, record)


def penalties(x: Tensor, record: Mapping[str, Any]) -> Iterator[Tensor]:
    config = record["config"]
    if record["class"] in ("L1", "L2", "L1L2"):
        yield from _norms(x, config.get("l1") or 0, config.get("l2") or 0)
    elif record["class"] == "OrthogonalRegularizer" and x.ndim == 2:
        yield _overlap(widened(x if config.get("mode") != "columns" else x.T)) * config["factor"]
    else:
        raise _unknown("regulariser", record, x)


def _norms(x: Tensor, l1: float, l2: float) -> Iterator[Tensor]:
    if l1:
        yield reductions.sum(abs(widened(x))) * l1
    if l2:
        yield reductions.sum(maths.square(widened(x))) * l2


def _overlap(x: Tensor) -> Tensor:
    """The mean size of the cosines between different rows."""
    count = (x.shape or ())[0] or 0
    units = x * maths.rsqrt(maths.maximum(reductions.sum(x * x, 1, keepdims=True), 1e-12))
    return reductions.sum(abs(units @ units.T * (1 - np.eye(count)))) / (count * (count - 1))


def constrained(variable: Tensor, value: Tensor) -> Tensor:
    """The variable's new value, brought within its constraint."""
    if not (record := storage_of(variable).settings.get("constraint")):
        return value
    config: Mapping[str, Any] = record["config"]
    if record["class"] == "NonNeg":
        return maths.maximum(value, 0)
    axes = as_axes(config.get("axis", 0))
    length = maths.sqrt(reductions.sum(value * value, axes, keepdims=True))
    match record["class"]:
        case "UnitNorm":
            return value / (length + _EPSILON)
        case "MaxNorm":
            wanted = maths.minimum(length, config.get("max_value", 2))
        case "MinMaxNorm":
            nearest = maths.clip(length, config.get("min_value", 0), config.get("max_value", 1))
            wanted = length + (nearest - length) * config.get("rate", 1)
        case _:
            raise _unknown("constraint", record, variable)
    return value * (wanted / (length + _EPSILON))


def _unknown(kind: str, record: Mapping[str, Any], x: Tensor) -> UnsupportedError:
    return UnsupportedError(
        f"'{x.name}' has the {kind} {record['class']}, which is not supported. "
        "Leave its layer out of the fit with variables=."
    )
