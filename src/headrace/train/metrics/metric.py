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
    """Compares labels with predictions. It holds no state, so one object serves many calls.

    `labels` and `mask` are columns of the data or tensors, and `predictions` is a tensor. A mask
    holds booleans or weights, and has the labels' first axes.
    """

    labels: Key | None = None
    predictions: Key | None = None
    _: KW_ONLY
    mask: Key | None = None
    higher_is_better: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """Its key among the results, unless a dict of metrics gives another."""
        return type(self).__name__.lower()

    @abc.abstractmethod
    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Any:
        """What must be kept of one batch."""

    def merge(self, first: Any, second: Any) -> Any:
        """Two summaries as one. By default, their sum."""
        return first + second

    @abc.abstractmethod
    def finish(self, summary: Any) -> Any:
        """The result, from the summary of all batches."""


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
        raise DataError(f"one of the {what} is NaN. Mend it, or leave it out with mask=.")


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
