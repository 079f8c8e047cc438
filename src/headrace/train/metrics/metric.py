"""What a metric is, and how its labels, predictions and mask are lined up."""

from __future__ import annotations

import abc
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from headrace.errors import DataError
from headrace.functional.builder import Key
from headrace.ir.dtypes import Array
from headrace.ir.types import format_dims


@dataclass(frozen=True)
class Metric(abc.ABC):
    """The base class of metrics. Subclass it, and implement `summarise` and `finish`.

    A metric holds no state, so you can use one object in many calls. Set the class attribute
    `higher_is_better` if listeners should maximise it.

    Args:
        labels: A column or a tensor. The default is the labels of the graph's loss, or else the
            only column that is not an input, or else the column "label".
        predictions: A tensor or its name. The default is the graph's only output.
        mask: A column or a tensor of booleans or weights, aligned with the labels' leading axes.

    Example:
        >>> class WorstError(hr.metrics.Metric):
        ...     def summarise(self, labels, predictions, mask):
        ...         return abs(predictions - labels).max()
        ...     def merge(self, first, second):
        ...         return max(first, second)
        ...     def finish(self, summary):
        ...         return float(summary)
        >>> g = hr.Graph()
        >>> estimate = g.placeholder("x", "float32", [None]) * 2
        >>> data = {"x": [1, 2], "price": [2, 6]}
        >>> hr.evaluate(g, data, {"worst": WorstError("price", estimate)})["worst"]
        2.0
    """

    labels: Key | None = None
    predictions: Key | None = None
    _: KW_ONLY
    mask: Key | None = None
    higher_is_better: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """The metric's key in the results, unless a dict of metrics gives it another."""
        return type(self).__name__.lower()

    @abc.abstractmethod
    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Any:
        """Returns a summary of one batch, with everything that `finish` needs."""

    def merge(self, first: Any, second: Any) -> Any:
        """Combines two summaries into one, by default by adding them."""
        return first + second

    @abc.abstractmethod
    def finish(self, summary: Any) -> Any:
        """Returns the metric's result, given the summary of all batches."""


def counted(mask: Array | None, shape: tuple[int, ...], *arrays: Array) -> list[Array]:
    """The weights of the examples that count, and then those examples of each array.

    The arrays' first axes have this shape, and become one. What a mask hides may hold anything.
    """
    size = int(np.prod(shape))
    flat = [array.reshape(size, *array.shape[len(shape) :]) for array in arrays]
    if mask is None:
        return [np.ones(size), *flat]
    weights = spread(mask, shape).ravel()
    kept = weights != 0
    return [weights[kept], *(array[kept] for array in flat)]


def spread(mask: Array, shape: tuple[int, ...]) -> Array:
    """A weight for each element of a shape, from those for its first axes."""
    weights = numbers(mask, "mask")
    if weights.shape[len(shape) :] == (1,):
        weights = weights[..., 0]
    if weights.ndim > len(shape) or any(
        given not in (1, size) for given, size in zip(weights.shape, shape, strict=False)
    ):
        raise DataError(
            f"a mask of shape {format_dims(mask.shape)} does not fit examples of shape "
            f"{format_dims(shape)}. It must have their first axes."
        )
    if not (fit := np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(f"the mask holds {weights[~fit][0]}, but weights must be 0 or more.")
    padded = weights.reshape(weights.shape + (1,) * (len(shape) - weights.ndim))
    return np.broadcast_to(padded, shape)


def numbers(array: Array, what: str) -> Array:
    if array.dtype.kind in "OSUTc":
        raise DataError(f"the {what} must be real numbers, but one is {array.flat[0]!r}.")
    return array.astype(np.float64, copy=False)


def require_numbers(array: Array, what: str) -> None:
    if np.isnan(array).any():
        raise DataError(f"one of the {what} is NaN. Correct it, or leave it out with mask=.")


def misfit(labels: Array, predictions: Array) -> DataError:
    return DataError(
        f"labels of shape {format_dims(labels.shape)} do not fit "
        f"predictions of shape {format_dims(predictions.shape)}."
    )


def require_weight(total: float) -> float:
    if not total:
        raise DataError("the mask hides every example.")
    return total


def mean_of(summary: Array) -> float:
    """From a weighted sum and the sum of the weights."""
    return float(summary[0] / require_weight(summary[1]))
