"""What a head predicts: one class, any of several labels, or numbers."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from headrace.data.class_names import LABEL
from headrace.data.source import Array
from headrace.errors import quoted
from headrace.functional import loss, nn
from headrace.functional.array.indexing import take
from headrace.functional.tensor import Tensor
from headrace.train import metrics
from headrace.train.sngp.lbfgs import Terms, most_probable, softmax_terms

_PENALTIES = np.logspace(-2, 6, 17)  # of a ridge regression, on features of length 10


class Score(NamedTuple):
    """How well a candidate does on rows that it was not trained on."""

    loss: float
    accuracy: float | None = None

    def __str__(self) -> str:
        accuracy = "" if self.accuracy is None else f", accuracy {self.accuracy:.3f}"
        return f"loss {self.loss:.4g}{accuracy}"


@dataclass(frozen=True)
class Task(abc.ABC):
    """A head gives a score for each of `names`: a logit, or the number itself."""

    names: tuple[str, ...]
    noun: ClassVar[str]
    output: ClassVar[str] = "probabilities"

    def __str__(self) -> str:
        return f"{self.noun}: {quoted(self.names, most=20)}"

    def strata(self, labels: Array) -> Array:
        """A number for each row. A split takes its share of each."""
        return np.zeros(len(labels), np.intp)

    def weights(self, labels: Array) -> Array:
        """By which each row counts. Their mean is 1."""
        return np.ones(len(labels))

    def unit(self, labels: Array) -> Array:
        """A change of the scores that matters."""
        return np.ones(())

    def placeholder(self, scores: Tensor) -> Tensor:
        return scores.graph.placeholder(LABEL, "float32", ["batch", len(self.names)])

    @abc.abstractmethod
    def loss(self, y: Tensor, scores: Tensor, **options: Any) -> Tensor: ...

    def objective(self, y: Tensor, scores: Tensor, labels: Array) -> Tensor:
        """The loss by which data with these labels is trained and judged."""
        return self.loss(y, scores)

    @abc.abstractmethod
    def predictions(self, scores: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def solved(self, x: Array, labels: Array, distinct: int) -> tuple[Array, Array]:
        """The best kernel and bias for centred features. Rows from `distinct` on are copies."""

    @abc.abstractmethod
    def score(self, scores: Array, labels: Array) -> Score: ...

    @abc.abstractmethod
    def metrics(self, labels: Array) -> dict[str, metrics.Metric]:
        """What a report on rows with these labels holds, beside the loss."""


@dataclass(frozen=True)
class Classification(Task):
    """Labels number the classes. If `balanced`, a rare class counts as much as a common one."""

    balanced: bool = True
    noun = "classes"

    def strata(self, labels: Array) -> Array:
        return labels

    def weights(self, labels: Array) -> Array:
        return np.asarray(self._class_weights(labels)[labels])

    def _class_weights(self, labels: Array) -> Array:
        counts = np.bincount(labels, minlength=len(self.names))
        even = len(labels) / np.count_nonzero(counts)
        return even / np.maximum(counts, 1) if self.balanced else np.ones(len(counts))

    def placeholder(self, scores: Tensor) -> Tensor:
        return scores.graph.placeholder(LABEL, "int32", ["batch"])

    def loss(self, y: Tensor, scores: Tensor, **options: Any) -> Tensor:
        return loss.sparse_softmax_cross_entropy(y, scores, **options)

    def objective(self, y: Tensor, scores: Tensor, labels: Array) -> Tensor:
        weights = scores.graph.constant(self._class_weights(labels), "float32")
        return self.loss(y, scores, reduction="none") * take(weights, y)

    def predictions(self, scores: Tensor) -> Tensor:
        return nn.softmax(scores)

    def solved(self, x: Array, labels: Array, distinct: int) -> tuple[Array, Array]:
        return _logistic(x, self._terms(labels), len(self.names))

    def score(self, scores: Array, labels: Array) -> Score:
        total, _ = self._terms(labels)(scores.astype(float))
        right = np.average(scores.argmax(1) == labels, weights=self.weights(labels))
        return Score(total / len(labels), round(float(right), 12))

    def _terms(self, labels: Array) -> Terms:
        truth = labels[:, None] == np.arange(len(self.names))
        return softmax_terms(truth, self.weights(labels)[:, None])

    def metrics(self, labels: Array) -> dict[str, metrics.Metric]:
        found: dict[str, metrics.Metric] = {"accuracy": metrics.Accuracy(LABEL, self.output)}
        if np.ptp(np.unique(labels, return_counts=True)[1]) > 1:
            found["mean recall"] = metrics.Recall(LABEL, self.output, average="macro")
        return found | {"confusion": metrics.ConfusionMatrix(LABEL, self.output)}


@dataclass(frozen=True)
class MultiLabel(Task):
    """Labels are rows of 0 and 1."""

    noun = "labels, any number for each example"

    def strata(self, labels: Array) -> Array:
        """The rarest label of each row, so that both sides of a split have the rare ones."""
        counts = np.where(labels > 0, labels.sum(0), np.inf)
        return np.where(labels.any(1), counts.argmin(1), len(self.names))

    def loss(self, y: Tensor, scores: Tensor, **options: Any) -> Tensor:
        return loss.sigmoid_cross_entropy(y, scores, **options)

    def predictions(self, scores: Tensor) -> Tensor:
        return nn.sigmoid(scores)

    def solved(self, x: Array, labels: Array, distinct: int) -> tuple[Array, Array]:
        return _logistic(x, _sigmoid_terms(labels), len(self.names))

    def score(self, scores: Array, labels: Array) -> Score:
        total, _ = _sigmoid_terms(labels)(scores.astype(float))
        return Score(total / labels.size, float(np.mean((scores > 0) == labels)))

    def metrics(self, labels: Array) -> dict[str, metrics.Metric]:
        return {
            "accuracy": metrics.Accuracy(LABEL, self.output, multilabel=True),
            "F1": metrics.F1(LABEL, self.output, multilabel=True),
            "F1 by label": metrics.F1(LABEL, self.output, multilabel=True, average="none"),
        }


@dataclass(frozen=True)
class Regression(Task):
    """Labels are rows of numbers. Each target counts in units of its standard deviation."""

    noun = "numbers to predict"
    output = "predictions"

    def unit(self, labels: Array) -> Array:
        spread = labels.std(0, dtype=float)
        return np.where(spread > 0, spread, 1)

    def loss(self, y: Tensor, scores: Tensor, **options: Any) -> Tensor:
        return loss.squared_error(y, scores, **options)

    def objective(self, y: Tensor, scores: Tensor, labels: Array) -> Tensor:
        unit = self.unit(labels).astype(np.float32)
        return self.loss(y / unit, scores / unit)

    def predictions(self, scores: Tensor) -> Tensor:
        return scores

    def solved(self, x: Array, labels: Array, distinct: int) -> tuple[Array, Array]:
        """Ridge regression. Copies would give a left-out row away, so they choose no penalty."""
        mean, offset = labels.mean(0, dtype=float), x.mean(0)
        x, y = x - offset, labels - mean
        left, values, right = np.linalg.svd(x, full_matrices=False)
        own = (left, values) if distinct == len(x) else np.linalg.svd(x[:distinct], False)[:2]
        penalty = _best_penalties(*own, y[:distinct]) * (len(x) / distinct)
        kernel = right.T @ (values[:, None] / (values[:, None] ** 2 + penalty) * (left.T @ y))
        return kernel, mean - offset @ kernel

    def score(self, scores: Array, labels: Array) -> Score:
        return Score(float(np.square((scores - labels) / self.unit(labels)).mean()))

    def metrics(self, labels: Array) -> dict[str, metrics.Metric]:
        return {"mae": metrics.MAE(LABEL, self.output), "r2": metrics.R2(LABEL, self.output)}


def _sigmoid_terms(labels: Array) -> Terms:
    def terms(logits: Array) -> tuple[float, Array]:
        softplus = np.logaddexp(0, logits)
        return float((softplus - labels * logits).sum()), np.exp(logits - softplus) - labels

    return terms


def _logistic(x: Array, terms: Terms, width: int) -> tuple[Array, Array]:
    """The bias is the weight of one more feature, which is as long as the others together."""
    length = np.sqrt(np.square(x).sum(1).mean()) or np.float32(1)
    basis = np.column_stack([x, np.full(len(x), length, x.dtype)])
    weights = most_probable(basis, terms, width, lambda y: y / (1 + len(x) * length**2))
    return weights[:-1], weights[-1] * length


def _best_penalties(left: Array, values: Array, y: Array) -> Array:
    """For each target, that with the least leave-one-out error, from the SVD of the features."""
    errors, projected, squares = [], left.T @ y, np.square(left)
    for penalty in _PENALTIES:
        kept = values**2 / (values**2 + penalty)
        leverage = np.minimum(squares @ kept + 1 / len(y), 1 - 1e-6)
        residuals = y - left @ (kept[:, None] * projected)
        errors.append(np.square(residuals / (1 - leverage[:, None])).sum(0))
    return np.asarray(_PENALTIES[np.argmin(errors, 0)])
