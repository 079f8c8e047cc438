"""The formulas of Keras's losses: a term for each element, or for each stretch of the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace.functional import loss, nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import broadcast_to
from headrace.functional.tensor import Tensor

EPSILON = 1e-7  # Keras's


class LossArguments(NamedTuple):
    """The labels, predictions and configuration that a Keras loss is computed from."""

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


def _binary(x: LossArguments) -> Tensor:
    """With "epsilon_in_log", the clipped probabilities are raised by epsilon once more."""
    if x.logits is None and x.config.get("epsilon_in_log"):
        labels, y = x.smoothed(2), _clipped(x.y)
        return (labels - 1) * maths.log(1 - y + EPSILON) - labels * maths.log(y + EPSILON)
    function: Any = loss.log_loss if x.logits is None else loss.sigmoid_cross_entropy
    scores = x.y if x.logits is None else x.logits
    result: Tensor = function(x.labels, scores, label_smoothing=x.smoothing, reduction="none")
    return result


def _binary_focal(x: LossArguments) -> Tensor:
    labels, alpha = x.smoothed(2), float(x.config.get("alpha", 0.25))
    y = nn.sigmoid(x.y) if x.config.get("from_logits") else x.y
    terms: Tensor = (1 - (labels * y + (1 - labels) * (1 - y))) ** x.config.get(
        "gamma", 2.0
    ) * _binary(x)
    balanced = x.config.get("apply_class_balancing")
    return terms * (labels * alpha + (1 - labels) * (1 - alpha)) if balanced else terms


def _shares(y: Tensor) -> Tensor:
    return _clipped(y / reductions.sum(y, -1, keepdims=True))


def _classes(x: LossArguments) -> Tensor:
    return shape(x.y)[-1].astype(x.y.dtype)


def _categorical(x: LossArguments) -> Tensor:
    if x.logits is None:
        return -reductions.sum(x.smoothed(_classes(x)) * maths.log(_shares(x.y)), -1)
    return loss.softmax_cross_entropy(
        x.labels, x.logits, label_smoothing=x.smoothing, reduction="none"
    )


def _categorical_focal(x: LossArguments) -> Tensor:
    y = _shares(x.y if x.logits is None else nn.softmax(x.logits))
    alpha = y.graph.constant(x.config.get("alpha", 0.25), y.dtype)
    focus = (1 - y) ** x.config.get("gamma", 2.0) * alpha
    return -reductions.sum(focus * x.smoothed(_classes(x)) * maths.log(y), -1)


def _sparse(x: LossArguments) -> Tensor:
    logits = maths.log(_clipped(x.y)) if x.logits is None else x.logits
    terms = loss.sparse_softmax_cross_entropy(x.labels, logits, reduction="none")
    if not x.smoothing:
        return terms
    # Keras smooths with the output itself, even where the other part undoes its activation.
    logs = nn.log_softmax(x.y) if x.config.get("from_logits") else maths.log(_shares(x.y))
    return terms * (1 - x.smoothing) - reductions.mean(logs, -1) * x.smoothing


def _hinge(x: LossArguments) -> Tensor:
    """With "converts_labels", a batch of only 0 and 1 stands for one of -1 and 1."""
    labels = x.labels
    if x.config.get("converts_labels", True):
        is_binary = reductions.all(maths.equal(labels, 0) | maths.equal(labels, 1))
        labels = maths.where(is_binary, labels * 2 - 1, labels)
    return maths.maximum(1 - labels * x.y, 0)


def _categorical_hinge(x: LossArguments) -> Tensor:
    wrong, right = reductions.max((1 - x.labels) * x.y, -1), reductions.sum(x.labels * x.y, -1)
    return nn.relu(wrong - right + 1)


def _divergence(x: LossArguments) -> Tensor:
    labels, y = (maths.clip(x, EPSILON, 1) for x in (x.labels, x.y))
    return reductions.sum(labels * maths.log(labels / y), -1)


def _log1p(x: Tensor) -> Tensor:
    return maths.log1p(maths.maximum(x, EPSILON))


def _huber(x: LossArguments) -> Tensor:
    return loss.huber(x.labels, x.y, delta=x.config.get("delta", 1), reduction="none")


def _dice(x: LossArguments) -> Tensor:
    """Each element gets the term that it is part of, so that all weights and masks fit."""
    axes = x.config.get("summed_axes")
    shared, both = (
        reductions.sum(z, axes, keepdims=True) for z in (x.labels * x.y, x.labels + x.y)
    )
    terms = 1 - shared * 2 / (both + EPSILON)
    if x.config["reduction"] == "sum":
        copies = reductions.prod(shape(x.y)[:-1]).astype(x.y.dtype)
        terms = terms * (reductions.prod(shape(terms)).astype(x.y.dtype) / copies)
    return broadcast_to(terms, shape(x.y))


def _ctc(x: LossArguments) -> Tensor:
    """With "counts_padding", the zeros that end a row are labels too."""
    real = maths.not_equal(x.labels, 0) | bool(x.config.get("counts_padding"))
    lengths = reductions.sum(real.astype(x.labels.dtype), -1)
    return loss.ctc(x.labels, x.y, label_lengths=lengths, reduction="none")


# By the name of the class, in lower case.
TERMS: dict[str, Callable[[LossArguments], Tensor]] = {
    "meansquarederror": lambda x: maths.square(x.y - x.labels),
    "meanabsoluteerror": lambda x: abs(x.y - x.labels),
    "meanabsolutepercentageerror": lambda x: (
        abs(x.y - x.labels) / maths.maximum(abs(x.labels), EPSILON) * 100
    ),
    "meansquaredlogarithmicerror": lambda x: maths.square(_log1p(x.y) - _log1p(x.labels)),
    "huber": _huber,
    "logcosh": lambda x: x.y - x.labels + nn.softplus((x.labels - x.y) * 2) - math.log(2),
    "hinge": _hinge,
    "squaredhinge": lambda x: maths.square(_hinge(x)),
    "categoricalhinge": _categorical_hinge,
    "poisson": lambda x: loss.poisson(x.labels, x.y, reduction="none"),
    "kldivergence": _divergence,
    "cosinesimilarity": lambda x: loss.cosine_distance(x.labels, x.y, reduction="none") - 1,
    "binarycrossentropy": _binary,
    "binaryfocalcrossentropy": _binary_focal,
    "categoricalcrossentropy": _categorical,
    "categoricalfocalcrossentropy": _categorical_focal,
    "sparsecategoricalcrossentropy": _sparse,
    "dice": _dice,
    "ctc": _ctc,
}
