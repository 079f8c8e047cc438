"""Metrics of predicted numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.errors import DataError
from headrace.functional.builder import Key
from headrace.ir.dtypes import Array
from headrace.train.metrics.metric import (
    Metric,
    counted,
    mean_of,
    misfit,
    numbers,
    require_numbers,
    require_weight,
    spread,
)


@dataclass(frozen=True, init=False)
class Mean(Metric):
    """The mean of a tensor's elements over all the data.

    Args:
        tensor: A tensor or its name. A scalar, such as a loss, counts once for each row of its
            batch.
        mask: A column or a tensor of booleans or weights, aligned with the tensor's leading axes.

    Example:
        >>> g = hr.Graph()
        >>> length = hr.abs(g.placeholder("x", "float32", [None]), name="length")
        >>> hr.evaluate(g, {"x": [-1, 3]}, hr.metrics.Mean(length))["length"]
        2.0
    """

    def __init__(self, tensor: Key, *, mask: Key | None = None) -> None:
        super().__init__(tensor, tensor, mask=mask)

    @property
    def name(self) -> str:
        return str(getattr(self.predictions, "name", self.predictions))

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        weights, values = counted(mask, predictions.shape, numbers(predictions, "values"))
        return np.array([weights @ values, weights.sum()])

    def finish(self, summary: Array) -> float:
        return mean_of(summary)


class MeanLoss(Mean):
    """A loss that is a mean already. Each batch counts by its divisor, which comes as `mask`."""

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        assert mask is not None
        return np.array([predictions.item(0) * mask.item(0), mask.item(0)])

    def finish(self, summary: Array) -> float:
        return float(summary[0] / (summary[1] or 1))


class MSE(Metric):
    """The mean squared error.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.

    Example:
        >>> g = hr.Graph()
        >>> estimate = g.placeholder("x", "float32", [None]) * 2
        >>> data = {"x": [1, 2], "price": [2, 6]}
        >>> hr.evaluate(g, data, hr.metrics.MSE("price", estimate))["mse"]
        2.0
    """

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        weights, _, errors = _errors(labels, predictions, mask)
        return np.array([np.vdot(weights, errors**2), weights.sum()])

    def finish(self, summary: Array) -> float:
        return mean_of(summary)


class MAE(Metric):
    """The mean absolute error.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.

    Example:
        >>> g = hr.Graph()
        >>> estimate = g.placeholder("x", "float32", [None]) * 2
        >>> data = {"x": [1, 2], "price": [2, 6]}
        >>> hr.evaluate(g, data, hr.metrics.MAE("price", estimate))["mae"]
        1.0
    """

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        weights, _, errors = _errors(labels, predictions, mask)
        return np.array([np.vdot(weights, abs(errors)), weights.sum()])

    def finish(self, summary: Array) -> float:
        return mean_of(summary)


class _Moments(NamedTuple):
    """Each output's moments. Sums about the mean lose nothing when labels lie far from zero."""

    weight: Array
    mean: Array
    scatter: Array
    residual: Array


class R2(Metric):
    """The coefficient of determination, averaged over the outputs on the last axis.

    An output whose labels are constant scores 1 if its predictions are exact, and 0 otherwise.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.

    Example:
        >>> g = hr.Graph()
        >>> estimate = g.placeholder("x", "float32", [None]) * 2
        >>> data = {"x": [1, 2], "price": [2, 6]}
        >>> hr.evaluate(g, data, hr.metrics.R2("price", estimate))["r2"]
        0.5
    """

    higher_is_better = True

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> _Moments:
        weights, truth, errors = _errors(labels, predictions, mask)
        weight = weights.sum(0)
        # Measured from one of its own values, a constant has exactly no scatter.
        origin = np.take_along_axis(truth, weights.argmax(0)[None], 0)[0]
        mean = origin + (weights * (truth - origin)).sum(0) / np.where(weight, weight, 1)
        scatter = (weights * (truth - mean) ** 2).sum(0)
        return _Moments(weight, mean, scatter, (weights * errors**2).sum(0))

    def merge(self, first: _Moments, second: _Moments) -> _Moments:
        if first.weight.shape != second.weight.shape:
            raise DataError(
                f"this batch has {len(second.weight)} outputs, and the last had "
                f"{len(first.weight)}. Give sequences a last axis of size 1."
            )
        weight, gap = first.weight + second.weight, second.mean - first.mean
        share = second.weight / np.where(weight, weight, 1)
        scatter = first.scatter + second.scatter + gap**2 * first.weight * share
        return _Moments(weight, first.mean + gap * share, scatter, first.residual + second.residual)

    def finish(self, summary: _Moments) -> float:
        require_weight(summary.weight.sum())
        _, _, scatter, residual = (column[summary.weight > 0] for column in summary)
        explained = 1 - residual / np.where(scatter, scatter, 1)
        return float(np.where(scatter, explained, residual == 0).mean())


def _errors(labels: Array, predictions: Array, mask: Array | None) -> list[Array]:
    """Weights, labels and errors as [examples, outputs]. They are zero where the mask is."""
    shape = max(labels.shape, predictions.shape, key=len)
    # Broadcasting [n] against [n, 1] would compare every row with every other.
    if any(shape not in (array.shape, (*array.shape, 1)) for array in (labels, predictions)):
        raise misfit(labels, predictions)
    weights = np.ones(shape) if mask is None else spread(mask, shape)
    truth = np.where(weights, numbers(labels, "labels").reshape(shape), 0)
    require_numbers(truth, "labels")
    errors = np.where(weights, numbers(predictions, "predictions").reshape(shape), 0) - truth
    outputs = shape[-1] if len(shape) > 1 else 1
    return [array.reshape(-1, outputs) for array in (weights, truth, errors)]
