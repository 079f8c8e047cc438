"""Losses for real-valued targets."""

from __future__ import annotations

from typing import Unpack

from headrace.errors import GraphError
from headrace.functional.array import maths, reductions
from headrace.functional.loss.building import (
    Options,
    built,
)
from headrace.functional.tensor import Tensor
from headrace.ops.operands import (
    Operand,
)


def squared_error(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the mean squared error, whose terms are `(prediction - label) ** 2`.

    Args:
        labels: The target values, in the shape of the predictions.
        predictions: The model's output.
        **options: The options that every loss takes. `weights` scales the terms, and `mask` leaves
            terms out. Both are aligned with the leading axes, so a vector has one entry per
            example. `name` names the result. `reduction` is one of:

            - "mean", the default, which divides the sum by the number of unmasked terms;
            - "weighted_mean", which divides the sum by the sum of the weights;
            - "sum";
            - "none", which returns the terms themselves.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> y, estimate = g.placeholder("y", "float32", [None]), g.constant([1.0, 4.0])
        >>> loss = hr.loss.squared_error(y, estimate)
        >>> float(g.run({y: [1, 2]}, loss))
        2.0
    """
    return built("squared_error", lambda y, p: maths.square(p - y), labels, predictions, **options)


def absolute_error(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the mean absolute error, whose terms are `abs(prediction - label)`.

    Args:
        labels: The target values, in the shape of the predictions.
        predictions: The model's output.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> float(g.run({}, hr.loss.absolute_error([1, 2], g.constant([1.0, 4.0]))))
        1.0
    """
    return built("absolute_error", lambda y, p: abs(p - y), labels, predictions, **options)


def huber(
    labels: Operand, predictions: Tensor, *, delta: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    """Adds the Huber loss, which is half the squared error for small errors and linear beyond.

    Args:
        labels: The target values, in the shape of the predictions.
        predictions: The model's output.
        delta: The absolute error at which the loss becomes linear.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> g.run({}, hr.loss.huber([0, 0], g.constant([0.5, 10.0]), reduction="none"))
        array([0.125, 9.5  ], dtype=float32)
    """
    if not delta > 0:
        raise GraphError(f"delta must be above 0, not {delta!r}.")

    def terms(y: Tensor, p: Tensor) -> Tensor:
        error = abs(p - y)
        near = maths.minimum(error, delta)
        return near * (error - near * 0.5)

    return built("huber", terms, labels, predictions, **options)


def poisson(
    labels: Operand, rates: Tensor, *, epsilon: float = 1e-7, **options: Unpack[Options]
) -> Tensor:
    """Adds the Poisson loss, `rate - label * log(rate + epsilon)`, for labels that are counts."""
    return built("poisson", lambda y, p: p - y * maths.log(p + epsilon), labels, rates, **options)


def cosine_distance(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the cosine distance: 1 minus the cosine similarity along the last axis."""

    def unit(x: Tensor) -> Tensor:
        return x * maths.rsqrt(maths.maximum(reductions.sum(x * x, -1, keepdims=True), 1e-24))

    def terms(y: Tensor, p: Tensor) -> Tensor:
        return 1 - reductions.sum(unit(y) * unit(p), -1)

    return built("cosine_distance", terms, labels, predictions, **options)
