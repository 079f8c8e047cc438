"""Brings a classifier's labels and scores to one form, for the metrics."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from headrace.errors import DataError
from headrace.ir.dtypes import Array, kind_of
from headrace.train.metrics.metric import Metric, counted, misfit, numbers, require_numbers, spread


class ClassifiedBatch(NamedTuple):
    """The unmasked examples of a batch, each with one class."""

    weights: Array
    truth: Array
    scores: Array
    """[examples, classes]; or [examples, 1] for a yes or no; or [examples], the chosen classes."""


class OneVsRest(NamedTuple):
    """Examples as a binary problem for each class. All arrays are [examples, classes]."""

    weights: Array
    truth: Array
    scores: Array


@dataclass(frozen=True)
class ClassMetric(Metric):
    """A classification metric. Labels are indices or one-hot; predictions, scores or indices.

    A single score is the probability of class 1. `from_logits` says that scores are logits, which
    matters wherever more than their order does.
    """

    _: KW_ONLY
    from_logits: bool = False
    higher_is_better = True

    def _examples(self, labels: Array, predictions: Array, mask: Array | None) -> ClassifiedBatch:
        truth, scores = numbers(labels, "labels"), numbers(predictions, "predictions")
        if truth.shape == (*scores.shape, 1):
            truth = truth[..., 0]
        is_chosen = kind_of(predictions.dtype) != "f" and scores.size == truth.size
        if is_chosen and truth.shape in (scores.shape, scores.shape[:-1]):
            weights, truth, chosen = counted(mask, truth.shape, truth, scores.reshape(truth.shape))
            return ClassifiedBatch(
                weights, _classes(truth, "label"), _classes(chosen, "prediction")
            )
        scores = scores[:, None] if scores.ndim == 1 else scores
        *shape, width = scores.shape
        if list(truth.shape) == shape:
            truth = truth[..., None]
        if truth.shape not in ((*shape, 1), scores.shape):
            raise misfit(labels, predictions)
        weights, truth, scores = counted(mask, tuple(shape), truth, scores)
        require_numbers(scores, "predictions")
        truth = truth[:, 0] if truth.shape[1] == 1 else _from_one_hot(truth)
        return ClassifiedBatch(weights, _classes(truth, "label", max(width, 2)), scores)

    def _questions(self, labels: Array, predictions: Array, mask: Array | None) -> OneVsRest:
        """For examples that have any number of classes."""
        if labels.shape != predictions.shape:
            raise misfit(labels, predictions)
        weights = np.ones(labels.shape) if mask is None else spread(mask, labels.shape)
        truth = _classes(np.where(weights, numbers(labels, "labels"), 0), "label", 2)
        scores = np.where(weights, numbers(predictions, "predictions"), 0)
        require_numbers(scores, "predictions")
        width = labels.shape[-1] if labels.ndim > 1 else 1
        return OneVsRest(*(array.reshape(-1, width) for array in (weights, truth, scores)))

    def _probabilities(self, scores: Array, *, exclusive: bool) -> Array:
        """`exclusive` scores are those of classes of which just one is right."""
        if not self.from_logits:
            if (outside := (scores < 0) | (scores > 1 + 1e-6)).any():
                raise DataError(
                    f"{scores[outside][0]:.4g} is not a probability. "
                    "For logits, give from_logits=True."
                )
            return scores
        if not exclusive or scores.shape[1] == 1:
            return np.asarray(np.exp(-np.logaddexp(0, -scores)))
        finite = np.nan_to_num(scores, posinf=1e300, neginf=-1e300)
        powers = np.exp(finite - finite.max(1, keepdims=True))
        return np.asarray(powers / powers.sum(1, keepdims=True))


def require_scores(examples: ClassifiedBatch) -> Array:
    if examples.scores.ndim == 1:
        raise DataError("the predictions are class numbers, but it needs the classes' scores.")
    return examples.scores


def _from_one_hot(rows: Array) -> Array:
    if not (fit := abs(rows.sum(1) - 1) < 1e-2).all():
        raise DataError(
            f"a row of labels sums to {rows[~fit][0].sum():g}, so it is not one-hot. Where an "
            "example has any number of classes, give multilabel=True; hide padding with mask=."
        )
    return np.asarray(rows.argmax(1))


def _classes(values: Array, what: str, count: int = 2**24) -> Array:
    if not (fit := (values >= 0) & (values < count) & (values == np.floor(values))).all():
        raise DataError(
            f"the {what} {values[~fit][0]:g} is not a class from 0 to {count - 1}. "
            "Hide padding with mask=."
        )
    return values.astype(np.intp)
