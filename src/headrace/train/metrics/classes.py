"""Metrics of the classes that a model chooses."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from headrace.errors import DataError, GraphError, quoted
from headrace.ir.dtypes import Array
from headrace.train.metrics.metric import mean_of, require_weight
from headrace.train.metrics.results import Confusion
from headrace.train.metrics.scores import ClassifiedBatch, ClassMetric, require_scores

Average: TypeAlias = Literal["macro", "micro", "weighted", "none"]

_MOST_CONFUSED = 1 << 13  # classes, whose matrix takes 512 MiB


@dataclass(frozen=True)
class _Decision(ClassMetric):
    """A metric of predicted classes: the argmax, or for a single score, above `threshold`."""

    _: KW_ONLY
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise GraphError(f"threshold must be a probability, not {self.threshold!r}.")

    def _chosen(self, examples: ClassifiedBatch) -> tuple[Array, int]:
        """The class of each example, and how many classes there are."""
        _, truth, scores = examples
        if scores.ndim == 1:
            return scores, int(max(truth.max(initial=1), scores.max(initial=1))) + 1
        if scores.shape[1] == 1:
            return self._says_yes(scores)[:, 0].astype(np.intp), 2
        if self.threshold == 0.5:
            return scores.argmax(1), scores.shape[1]
        if scores.shape[1] > 2:
            raise DataError(f"a threshold cannot choose among {scores.shape[1]} classes.")
        yes = self._probabilities(scores, exclusive=True)[:, 1] > self.threshold
        return yes.astype(np.intp), 2

    def _says_yes(self, scores: Array) -> Array:
        return self._probabilities(scores, exclusive=False) > self.threshold

    def merge(self, first: Array, second: Array) -> Array:
        """Where predictions are class numbers, a later batch may show more classes."""
        if first.shape == second.shape:
            return np.asarray(first + second)
        total = np.zeros(np.maximum(first.shape, second.shape))
        for part in (first, second):
            total[tuple(map(slice, part.shape))] += part
        return total


@dataclass(frozen=True)
class Accuracy(_Decision):
    """The fraction of examples whose class is predicted correctly.

    The labels are class numbers or one-hot rows. The predictions are a score for each class, a
    single probability of class 1, or class numbers.

    Args:
        labels: A column or a tensor. The default is the labels of the graph's loss, or else the
            only column that is not an input, or else the column "label".
        predictions: A tensor or its name. The default is the graph's only output.
        mask: A column or a tensor of booleans or weights, aligned with the labels' leading axes.
        from_logits: Whether the scores are logits rather than probabilities.
        threshold: The probability above which class 1 is predicted, in a binary or multi-label
            problem.
        multilabel: Whether each score is a separate yes-or-no prediction.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> hr.evaluate(g, data, hr.metrics.Accuracy("label", score))["accuracy"]
        0.75
    """

    _: KW_ONLY
    multilabel: bool = False

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        if self.multilabel:
            weights, truth, scores = self._questions(labels, predictions, mask)
            right = self._says_yes(scores) == truth
        else:
            examples = self._examples(labels, predictions, mask)
            weights, right = examples.weights, self._chosen(examples)[0] == examples.truth
        return np.array([weights[right].sum(), weights.sum()])

    def finish(self, summary: Array) -> float:
        return mean_of(summary)


@dataclass(frozen=True)
class TopK(ClassMetric):
    """The fraction of examples whose label is among the `k` highest scores.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits: It has no effect here, because only the order of the scores matters.
        k: The number of top classes that count. If scores are tied, the lower class number ranks
            first.

    Example:
        >>> g = hr.Graph()
        >>> scores = hr.nn.softmax(g.placeholder("x", "float32", [None, 3]))
        >>> data = {"x": [[3, 2, 1], [3, 2, 1]], "label": [1, 2]}
        >>> hr.evaluate(g, data, hr.metrics.TopK(k=2))["top_2"]
        0.5
    """

    _: KW_ONLY
    k: int = 5

    def __post_init__(self) -> None:
        if not isinstance(self.k, int) or self.k < 1:
            raise GraphError(f"k must be a positive integer, not {self.k!r}.")

    @property
    def name(self) -> str:
        return f"top_{self.k}"

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        examples = self._examples(labels, predictions, mask)
        weights, truth, scores = examples.weights, examples.truth[:, None], require_scores(examples)
        if scores.shape[1] == 1:
            raise DataError("there is one score for each example, but it needs one for each class.")
        own = np.take_along_axis(scores, truth, 1)
        ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < truth))
        return np.array([weights[ahead.sum(1) < self.k].sum(), weights.sum()])

    def finish(self, summary: Array) -> float:
        return mean_of(summary)


@dataclass(frozen=True)
class _HitRate(_Decision):
    """The base class of precision, recall and F1."""

    _: KW_ONLY
    average: Average | None = None
    multilabel: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.average not in (*get_args(Average), None):
            raise GraphError(
                f"average is one of {quoted(get_args(Average))}, not {self.average!r}."
            )

    @abc.abstractmethod
    def _out_of(self, chosen: Array, actual: Array) -> Array:
        """What the hits are a share of."""

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        """For each class: its hits, how often it is chosen and is right, and how often asked."""
        if self.multilabel:
            weights, truth, scores = self._questions(labels, predictions, mask)
            yes = self._says_yes(scores)
            return np.stack([(weights * x).sum(0) for x in (yes * truth, yes, truth, 1)])
        examples = self._examples(labels, predictions, mask)
        (chosen, count), (weights, truth, _) = self._chosen(examples), examples
        tallies = [(truth, weights * (chosen == truth)), (chosen, weights), (truth, weights)]
        counts = [np.bincount(classes, weight, count) for classes, weight in tallies]
        return np.stack([*counts, counts[1] + counts[2]])

    def finish(self, summary: Array) -> float | Array:
        hits, chosen, actual, asked = summary
        require_weight(asked.sum())
        out_of = self._out_of(chosen, actual)
        if self.average == "micro":
            return float(_share(hits.sum(), out_of.sum()))
        each = _share(hits, out_of)
        if self.average == "none":
            return each
        if self.average == "weighted":
            return float(_share(each @ actual, actual.sum()))
        if self.average is None and len(each) == 2 and not self.multilabel:
            return float(each[1])
        return float(each[asked > 0].mean())


class Precision(_HitRate):
    """The fraction of a class's predictions that are correct.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits, threshold, multilabel: How to read the scores, as for `Accuracy`.
        average: "macro" averages the classes' scores, "weighted" weights them by their numbers of
            examples, "micro" pools all classes, and "none" returns an array. The default is the
            score of class 1 if there are two classes, and "macro" otherwise.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> hr.evaluate(g, data, hr.metrics.Precision())["precision"]
        1.0
    """

    def _out_of(self, chosen: Array, actual: Array) -> Array:
        return chosen


class Recall(_HitRate):
    """The fraction of a class's examples that are predicted as that class.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits, threshold, multilabel: How to read the scores, as for `Accuracy`.
        average: How to combine the classes, as for `Precision`.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> hr.evaluate(g, data, hr.metrics.Recall(average="none"))["recall"]
        array([1. , 0.5])
    """

    def _out_of(self, chosen: Array, actual: Array) -> Array:
        return actual


class F1(_HitRate):
    """The harmonic mean of precision and recall.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits, threshold, multilabel: How to read the scores, as for `Accuracy`.
        average: How to combine the classes, as for `Precision`.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> hr.evaluate(g, data, hr.metrics.F1(threshold=0.3))["f1"]
        0.8
    """

    def _out_of(self, chosen: Array, actual: Array) -> Array:
        return np.asarray((chosen + actual) / 2)


@dataclass(frozen=True)
class ConfusionMatrix(_Decision):
    """The number of examples for each pair of true and predicted class.

    The result has `counts[true, predicted]`, `classes` and `plot()`, and prints as a table.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits, threshold: How to read the scores, as for `Accuracy`.
        classes: The class names. By default they come from the labels' vocabulary, the image folder
            or `g.classes`.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> hr.evaluate(g, data, hr.metrics.ConfusionMatrix())["confusion"].counts
        array([[2, 0],
               [1, 1]])
    """

    _: KW_ONLY
    classes: Sequence[str] | None = None

    @property
    def name(self) -> str:
        return "confusion"

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        examples = self._examples(labels, predictions, mask)
        chosen, count = self._chosen(examples)
        if count > _MOST_CONFUSED:
            raise DataError(f"{count} classes are too many for a matrix. Take F1(average='none').")
        counts = np.bincount(examples.truth * count + chosen, examples.weights, count * count)
        return counts.reshape(count, count)

    def finish(self, summary: Array) -> Confusion:
        require_weight(summary.sum())
        names = tuple(self.classes or ())
        counts = self.merge(summary, np.zeros((len(names), len(names))))
        names += tuple(map(str, range(len(names), len(counts))))
        is_whole = (counts == np.round(counts)).all()
        return Confusion(counts.astype(np.int64) if is_whole else counts, names)


def _share(part: Array, whole: Array) -> Array:
    """0 where there is nothing to have a share of."""
    return np.asarray(part / np.where(whole, whole, 1))
