"""Metrics of a model's scores, over all thresholds."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from headrace.errors import DataError, GraphError
from headrace.ir.dtypes import Array
from headrace.train.metrics.metric import require_weight
from headrace.train.metrics.results import Curve, Curves, Reliability
from headrace.train.metrics.scores import ClassMetric, OneVsRest, require_scores

# A class keeps its share of all points, within these bounds. Beyond that, neighbours are joined.
_ALL_POINTS, _FEWEST_POINTS, _MOST_POINTS = 1 << 20, 1 << 11, 1 << 17


@dataclass(frozen=True)
class _Ranking(ClassMetric):
    """A curve for each class against the rest. Of two classes, only class 1 has one.

    A summary is a list of arrays [classes, 3, points]: scores, and the weights of yes and of no.
    """

    _: KW_ONLY
    multilabel: bool = False
    classes: Sequence[str] | None = None

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> list[Array]:
        ask = self._questions if self.multilabel else self._one_against_the_rest
        weights, truth, scores = ask(labels, predictions, mask)
        return [np.stack([scores.T, (weights * truth).T, (weights * (1 - truth)).T], 1)]

    def _one_against_the_rest(self, labels: Array, given: Array, mask: Array | None) -> OneVsRest:
        examples = self._examples(labels, given, mask)
        scores, truth = require_scores(examples), examples.truth[:, None]
        width = scores.shape[1]
        if width > 1:  # a single score needs only its order
            scores = self._probabilities(scores, exclusive=True)
        if width > 2:
            truth = (truth == np.arange(width)).astype(np.intp)
        return OneVsRest(examples.weights[:, None], truth, scores[:, 1:] if width == 2 else scores)

    def merge(self, first: list[Array], second: list[Array]) -> list[Array]:
        classes = len(first[0])
        if len(second[0]) != classes:
            raise DataError(f"this batch scores {len(second[0])} classes, and the last {classes}.")
        chunks = first + second
        if len(chunks) > 64:
            chunks = [chunks[0], np.concatenate(chunks[1:], 2)]
        most = min(max(_ALL_POINTS // classes, _FEWEST_POINTS), _MOST_POINTS)
        if sum(chunk.shape[2] for chunk in chunks) <= 2 * most:
            return chunks
        return [np.stack([_thinned(points, most) for points in _by_class(chunks)])]

    def finish(self, summary: list[Array]) -> Curves:
        curves, tables = {}, list(_by_class(summary))
        require_weight(sum(table[1:].sum() for table in tables))
        for number, (thresholds, yes, no) in enumerate(tables):
            if yes.any() and no.any():  # otherwise the class has no curve
                label = 1 if len(tables) == 1 and not self.multilabel else number
                curves[label] = self._curve(
                    np.append(np.inf, thresholds), yes.cumsum(), no.cumsum()
                )
        return Curves(curves, *self._axes, tuple(self.classes or ()))

    @property
    @abc.abstractmethod
    def _axes(self) -> tuple[str, str]: ...

    @abc.abstractmethod
    def _curve(self, thresholds: Array, hits: Array, alarms: Array) -> Curve:
        """From the right and the wrong yeses down to each threshold but the first."""


class ROC(_Ranking):
    """The receiver operating characteristic curve, and the area under it.

    With two classes, only class 1 has a curve. With more, each class has a one-versus-rest curve.
    The result has `curves[class]`, `plot()`, and the mean of the areas as `area`.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits, multilabel: How to read the scores, as for `Accuracy`.
        classes: The class names. By default they come from the labels' vocabulary, the image folder
            or `g.classes`.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> hr.evaluate(g, data, hr.metrics.ROC())["roc"].area
        0.75
    """

    _axes = ("false positive rate", "true positive rate")

    def _curve(self, thresholds: Array, hits: Array, alarms: Array) -> Curve:
        x, y = np.append(0, alarms / alarms[-1]), np.append(0, hits / hits[-1])
        return Curve(x, y, thresholds, float(np.trapezoid(y, x)))


class PR(_Ranking):
    """The precision-recall curve, whose area is the average precision, without interpolation.

    The result has the same form as that of `ROC`.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits, multilabel: How to read the scores, as for `Accuracy`.
        classes: The class names, as for `ROC`.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> round(hr.evaluate(g, data, hr.metrics.PR())["pr"].area, 3)
        0.833
    """

    _axes = ("recall", "precision")

    def _curve(self, thresholds: Array, hits: Array, alarms: Array) -> Curve:
        x, y = np.append(0, hits / hits[-1]), np.append(1, hits / (hits + alarms))
        return Curve(x, y, thresholds, float(np.diff(x) @ y[1:]))


def _by_class(chunks: list[Array]) -> Iterable[Array]:
    """Each class's distinct scores, from the top, with their weights."""
    for number in range(len(chunks[0])):
        points = np.concatenate([chunk[number] for chunk in chunks], 1)
        scores, yes, no = points[:, points[1:].any(0)]
        distinct, place = np.unique(scores, return_inverse=True)
        yield np.stack([distinct, np.bincount(place, yes), np.bincount(place, no)])[:, ::-1]


def _thinned(points: Array, count: int) -> Array:
    """So many points, some without weight. Each holds about as much of either answer as another."""
    if points.shape[1] > count:
        mass = np.sum([weights / (weights.sum() or 1) for weights in points[1:]], 0)
        groups = ((mass.cumsum() - mass / 2) / mass.sum() * (count - 1)).astype(np.intp)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        scores = np.nan_to_num(points[0], posinf=1e300, neginf=-1e300)
        centres = np.add.reduceat(scores * mass, starts) / np.add.reduceat(mass, starts)
        points = np.vstack([centres, np.add.reduceat(points[1:], starts, 1)])
    return np.pad(points, [(0, 0), (0, count - points.shape[1])])


@dataclass(frozen=True)
class Calibration(ClassMetric):
    """The expected calibration error: the gap between probabilities and observed frequencies.

    It bins the probability of the top class, or that of class 1 if the model has a single score.
    The result has `error` and `plot()`, and `probabilities`, `frequencies` and `counts` for the
    bins.

    Args:
        labels, predictions, mask: What to compare, as for `Accuracy`.
        from_logits: Whether the scores are logits rather than probabilities.
        bins: The number of equally wide bins between 0 and 1.

    Example:
        >>> g = hr.Graph()
        >>> score = hr.identity(g.placeholder("p", "float32", [None]))
        >>> data = {"p": [0.1, 0.4, 0.35, 0.8], "label": [0, 0, 1, 1]}
        >>> result = hr.evaluate(g, data, hr.metrics.Calibration(bins=2))["calibration"]
        >>> round(result.error, 4)
        0.0875
    """

    higher_is_better = False
    _: KW_ONLY
    bins: int = 15

    def __post_init__(self) -> None:
        if not isinstance(self.bins, int) or self.bins < 1:
            raise GraphError(f"bins must be a positive integer, not {self.bins!r}.")

    def summarise(self, labels: Array, predictions: Array, mask: Array | None) -> Array:
        examples = self._examples(labels, predictions, mask)
        weights, truth, _ = examples
        scores = self._probabilities(require_scores(examples), exclusive=True)
        stated, true = scores.max(1), truth == (scores.argmax(1) if scores.shape[1] > 1 else 1)
        bins = np.searchsorted(np.linspace(0, 1, self.bins + 1)[1:-1], stated)
        return np.stack([np.bincount(bins, weights * x, self.bins) for x in (stated, true, 1)])

    def finish(self, summary: Array) -> Reliability:
        stated, true, weights = summary[:, summary[2] > 0]
        error = abs(stated - true).sum() / require_weight(weights.sum())
        return Reliability(stated / weights, true / weights, weights, float(error))
