"""The formulas of Keras's losses: a term for each element, or for each stretch of the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace.functional import loss, nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import shape
from headrace.functional.tensor import Tensor

EPSILON = 1e-7  # Keras's


class Judged(NamedTuple):
    labels: Tensor
    y: Tensor
    logits: Tensor | None  # if a cross-entropy is to use these in place of y
    config: Mapping[str, Any]

    @property
    def smoothing(self) -> float:
        return float(self.config.get("label_smoothing", 0))

    def smoothed(self, classes: Tensor | int) -> Tensor:
        return self.labels * (1 - self.smoothing) + self.smoothing / classes


def _clipped(y: Tensor) -> Tensor:
    return maths.clip(y, EPSILON, 1 - EPSILON)


def _binary(j: Judged) -> Tensor:
    """With "epsilon_in_log", the clipped probabilities are raised by epsilon once more."""
    if j.logits is None and j.config.get("epsilon_in_log"):
        labels, y = j.smoothed(2), _clipped(j.y)
        return (labels - 1) * maths.log(1 - y + EPSILON) - labels * maths.log(y + EPSILON)
    function: Any = loss.log_loss if j.logits is None else loss.sigmoid_cross_entropy
    judged = j.y if j.logits is None else j.logits
    result: Tensor = function(j.labels, judged, label_smoothing=j.smoothing, reduction="none")
    return result


def _binary_focal(j: Judged) -> Tensor:
    labels, alpha = j.smoothed(2), float(j.config.get("alpha", 0.25))
    y = nn.sigmoid(j.y) if j.config.get("from_logits") else j.y
    terms: Tensor = (1 - (labels * y + (1 - labels) * (1 - y))) ** j.config.get(
        "gamma", 2.0
    ) * _binary(j)
    balanced = j.config.get("apply_class_balancing")
    return terms * (labels * alpha + (1 - labels) * (1 - alpha)) if balanced else terms


def _shares(y: Tensor) -> Tensor:
    return _clipped(y / reductions.sum(y, -1, keepdims=True))


def _classes(j: Judged) -> Tensor:
    return shape(j.y)[-1].astype(j.y.dtype)


def _categorical(j: Judged) -> Tensor:
    if j.logits is None:
        return -reductions.sum(j.smoothed(_classes(j)) * maths.log(_shares(j.y)), -1)
    return loss.softmax_cross_entropy(
        j.labels, j.logits, label_smoothing=j.smoothing, reduction="none"
    )


def _categorical_focal(j: Judged) -> Tensor:
    y = _shares(j.y if j.logits is None else nn.softmax(j.logits))
    alpha = y.graph.constant(j.config.get("alpha", 0.25), y.dtype)
    focus = (1 - y) ** j.config.get("gamma", 2.0) * alpha
    return -reductions.sum(focus * j.smoothed(_classes(j)) * maths.log(y), -1)


def _sparse(j: Judged) -> Tensor:
    logits = maths.log(_clipped(j.y)) if j.logits is None else j.logits
    terms = loss.sparse_softmax_cross_entropy(j.labels, logits, reduction="none")
    if not j.smoothing:
        return terms
    # Keras smooths with the output itself, even where the other part undoes its activation.
    logs = nn.log_softmax(j.y) if j.config.get("from_logits") else maths.log(_shares(j.y))
    return terms * (1 - j.smoothing) - reductions.mean(logs, -1) * j.smoothing


def _hinge(j: Judged) -> Tensor:
    """With "converts_labels", a batch of only 0 and 1 stands for one of -1 and 1."""
    labels = j.labels
    if j.config.get("converts_labels", True):
        is_binary = reductions.all(maths.equal(labels, 0) | maths.equal(labels, 1))
        labels = maths.where(is_binary, labels * 2 - 1, labels)
    return maths.maximum(1 - labels * j.y, 0)


def _categorical_hinge(j: Judged) -> Tensor:
    wrong, right = reductions.max((1 - j.labels) * j.y, -1), reductions.sum(j.labels * j.y, -1)
    return nn.relu(wrong - right + 1)


def _divergence(j: Judged) -> Tensor:
    labels, y = (maths.clip(x, EPSILON, 1) for x in (j.labels, j.y))
    return reductions.sum(labels * maths.log(labels / y), -1)


def _log1p(x: Tensor) -> Tensor:
    return maths.log1p(maths.maximum(x, EPSILON))


def _huber(j: Judged) -> Tensor:
    return loss.huber(j.labels, j.y, delta=j.config.get("delta", 1), reduction="none")


# By the name of the class, in lower case.
TERMS: dict[str, Callable[[Judged], Tensor]] = {
    "meansquarederror": lambda j: maths.square(j.y - j.labels),
    "meanabsoluteerror": lambda j: abs(j.y - j.labels),
    "meanabsolutepercentageerror": lambda j: (
        abs(j.y - j.labels) / maths.maximum(abs(j.labels), EPSILON) * 100
    ),
    "meansquaredlogarithmicerror": lambda j: maths.square(_log1p(j.y) - _log1p(j.labels)),
    "huber": _huber,
    "logcosh": lambda j: j.y - j.labels + nn.softplus((j.labels - j.y) * 2) - math.log(2),
    "hinge": _hinge,
    "squaredhinge": lambda j: maths.square(_hinge(j)),
    "categoricalhinge": _categorical_hinge,
    "poisson": lambda j: loss.poisson(j.labels, j.y, reduction="none"),
    "kldivergence": _divergence,
    "cosinesimilarity": lambda j: loss.cosine_distance(j.labels, j.y, reduction="none") - 1,
    "binarycrossentropy": _binary,
    "binaryfocalcrossentropy": _binary_focal,
    "categoricalcrossentropy": _categorical,
    "categoricalfocalcrossentropy": _categorical_focal,
    "sparsecategoricalcrossentropy": _sparse,
}
