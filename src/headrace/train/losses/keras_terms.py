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


def _binary(args: Judged) -> Tensor:
    """With "epsilon_in_log", the clipped probabilities are raised by epsilon once more."""
    if args.logits is None and args.config.get("epsilon_in_log"):
        labels, y = args.smoothed(2), _clipped(args.y)
        return (labels - 1) * maths.log(1 - y + EPSILON) - labels * maths.log(y + EPSILON)
    function: Any = loss.log_loss if args.logits is None else loss.sigmoid_cross_entropy
    scores = args.y if args.logits is None else args.logits
    result: Tensor = function(args.labels, scores, label_smoothing=args.smoothing, reduction="none")
    return result


def _binary_focal(args: Judged) -> Tensor:
    labels, alpha = args.smoothed(2), float(args.config.get("alpha", 0.25))
    y = nn.sigmoid(args.y) if args.config.get("from_logits") else args.y
    terms: Tensor = (1 - (labels * y + (1 - labels) * (1 - y))) ** args.config.get(
        "gamma", 2.0
    ) * _binary(args)
    balanced = args.config.get("apply_class_balancing")
    return terms * (labels * alpha + (1 - labels) * (1 - alpha)) if balanced else terms


def _shares(y: Tensor) -> Tensor:
    return _clipped(y / reductions.sum(y, -1, keepdims=True))


def _classes(args: Judged) -> Tensor:
    return shape(args.y)[-1].astype(args.y.dtype)


def _categorical(args: Judged) -> Tensor:
    if args.logits is None:
        return -reductions.sum(args.smoothed(_classes(args)) * maths.log(_shares(args.y)), -1)
    return loss.softmax_cross_entropy(
        args.labels, args.logits, label_smoothing=args.smoothing, reduction="none"
    )


def _categorical_focal(args: Judged) -> Tensor:
    y = _shares(args.y if args.logits is None else nn.softmax(args.logits))
    alpha = y.graph.constant(args.config.get("alpha", 0.25), y.dtype)
    focus = (1 - y) ** args.config.get("gamma", 2.0) * alpha
    return -reductions.sum(focus * args.smoothed(_classes(args)) * maths.log(y), -1)


def _sparse(args: Judged) -> Tensor:
    logits = maths.log(_clipped(args.y)) if args.logits is None else args.logits
    terms = loss.sparse_softmax_cross_entropy(args.labels, logits, reduction="none")
    if not args.smoothing:
        return terms
    # Keras smooths with the output itself, even where the other part undoes its activation.
    logs = nn.log_softmax(args.y) if args.config.get("from_logits") else maths.log(_shares(args.y))
    return terms * (1 - args.smoothing) - reductions.mean(logs, -1) * args.smoothing


def _hinge(args: Judged) -> Tensor:
    """With "converts_labels", a batch of only 0 and 1 stands for one of -1 and 1."""
    labels = args.labels
    if args.config.get("converts_labels", True):
        is_binary = reductions.all(maths.equal(labels, 0) | maths.equal(labels, 1))
        labels = maths.where(is_binary, labels * 2 - 1, labels)
    return maths.maximum(1 - labels * args.y, 0)


def _categorical_hinge(args: Judged) -> Tensor:
    wrong, right = (
        reductions.max((1 - args.labels) * args.y, -1),
        reductions.sum(args.labels * args.y, -1),
    )
    return nn.relu(wrong - right + 1)


def _divergence(args: Judged) -> Tensor:
    labels, y = (maths.clip(x, EPSILON, 1) for x in (args.labels, args.y))
    return reductions.sum(labels * maths.log(labels / y), -1)


def _log1p(x: Tensor) -> Tensor:
    return maths.log1p(maths.maximum(x, EPSILON))


def _huber(args: Judged) -> Tensor:
    return loss.huber(args.labels, args.y, delta=args.config.get("delta", 1), reduction="none")


# By the name of the class, in lower case.
TERMS: dict[str, Callable[[Judged], Tensor]] = {
    "meansquarederror": lambda args: maths.square(args.y - args.labels),
    "meanabsoluteerror": lambda args: abs(args.y - args.labels),
    "meanabsolutepercentageerror": lambda args: (
        abs(args.y - args.labels) / maths.maximum(abs(args.labels), EPSILON) * 100
    ),
    "meansquaredlogarithmicerror": lambda args: maths.square(_log1p(args.y) - _log1p(args.labels)),
    "huber": _huber,
    "logcosh": lambda args: (
        args.y - args.labels + nn.softplus((args.labels - args.y) * 2) - math.log(2)
    ),
    "hinge": _hinge,
    "squaredhinge": lambda args: maths.square(_hinge(args)),
    "categoricalhinge": _categorical_hinge,
    "poisson": lambda args: loss.poisson(args.labels, args.y, reduction="none"),
    "kldivergence": _divergence,
    "cosinesimilarity": lambda args: (
        loss.cosine_distance(args.labels, args.y, reduction="none") - 1
    ),
    "binarycrossentropy": _binary,
    "binaryfocalcrossentropy": _binary_focal,
    "categoricalcrossentropy": _categorical,
    "categoricalfocalcrossentropy": _categorical_focal,
    "sparsecategoricalcrossentropy": _sparse,
}
