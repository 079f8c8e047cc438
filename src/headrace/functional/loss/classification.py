"""Losses for classes and for masks of classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace.errors import GraphError, ShapeError
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange
from headrace.functional.array.manipulation import (
    expand_dims,
    squeeze,
)
from headrace.functional.custom_gradient import stop_gradient
from headrace.functional.loss.building import (
    Form,
    Options,
    bounded,
    built,
    class_count,
    shaped_like,
)
from headrace.functional.tensor import Tensor
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import (
    Operand,
    apply,
    as_axes,
    as_tensor,
    first_tensor,
    rank_of,
)


def hinge(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the hinge loss, `max(0, 1 - label * prediction)`, for labels of -1 (or 0) and 1."""

    def terms(y: Tensor, p: Tensor) -> Tensor:
        y = bounded(y, -1, 1)
        return nn.relu(1 - maths.where(maths.equal(y, 0), -1, y) * p)

    return built("hinge", terms, labels, predictions, **options)


def log_loss(
    labels: Operand,
    probabilities: Tensor,
    *,
    epsilon: float = 1e-7,
    label_smoothing: float = 0.0,
    **options: Unpack[Options],
) -> Tensor:
    """Adds the binary cross-entropy of probabilities.

    If you have the logits, prefer `sigmoid_cross_entropy`, which needs no clipping.

    Args:
        labels: Values from 0 to 1, in the shape of the probabilities.
        probabilities: The model's output, after a sigmoid.
        epsilon: The probabilities are clipped to lie at least this far from 0 and 1.
        label_smoothing: The fraction by which each label is moved towards 0.5.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> loss = hr.loss.log_loss([1, 0], g.constant([0.9, 0.2]))
        >>> round(float(g.run({}, loss)), 3)
        0.164
    """

    def terms(y: Tensor, p: Tensor) -> Tensor:
        y = _smoothed(bounded(y, 0, 1), label_smoothing, 2)
        p = maths.clip(p, epsilon, 1 - epsilon)
        return (y - 1) * maths.log1p(-p) - y * maths.log(p)

    return built("log_loss", terms, labels, probabilities, **options)


def sigmoid_cross_entropy(
    labels: Operand, logits: Tensor, *, label_smoothing: float = 0.0, **options: Unpack[Options]
) -> Tensor:
    """Adds the binary cross-entropy of logits, for binary or multi-label classification.

    Args:
        labels: Values from 0 to 1, in the shape of the logits.
        logits: The model's output, before any sigmoid.
        label_smoothing: The fraction by which each label is moved towards 0.5.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> loss = hr.loss.sigmoid_cross_entropy([1, 0], g.constant([2.0, -1.0]))
        >>> round(float(g.run({}, loss)), 3)
        0.22
    """

    def terms(y: Tensor, x: Tensor) -> Tensor:
        return _sigmoid_surprise(_smoothed(bounded(y, 0, 1), label_smoothing, 2), x)

    return built("sigmoid_cross_entropy", terms, labels, logits, **options)


def softmax_cross_entropy(
    labels: Operand, logits: Tensor, *, label_smoothing: float = 0.0, **options: Unpack[Options]
) -> Tensor:
    """Adds the categorical cross-entropy of logits, for one-hot or soft labels.

    Args:
        labels: The probability of each class, in the shape of the logits.
        logits: The model's output before any softmax, with the classes on the last axis.
        label_smoothing: The fraction of each label that is spread evenly over all classes.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> loss = hr.loss.softmax_cross_entropy([[1, 0, 0]], g.constant([[2.0, 0.0, 0.0]]))
        >>> round(float(g.run({}, loss)), 3)
        0.24
    """

    def terms(y: Tensor, x: Tensor) -> Tensor:
        y = _smoothed(y, label_smoothing, class_count(x).astype(x.dtype))
        shifted, total = _log_partition(x)
        # A class that a logit of -inf rules out costs nothing where its label is 0.
        surprise = maths.where(maths.isinf(shifted) & maths.equal(y, 0), 0, total - shifted)
        return reductions.sum(y * surprise, -1)

    return built("softmax_cross_entropy", terms, labels, logits, **options)


def sparse_softmax_cross_entropy(
    labels: Operand, logits: Tensor, *, label_smoothing: float = 0.0, **options: Unpack[Options]
) -> Tensor:
    """Adds the categorical cross-entropy of logits, for labels that are class numbers.

    Args:
        labels: Integers, in the shape of the logits without their last axis. A label that is out of
            range raises an error, unless it is masked.
        logits: The model's output before any softmax, with the classes on the last axis.
        label_smoothing: The fraction of each label that is spread evenly over all classes.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> label, logits = g.placeholder("label", "int32", [None]), g.constant([[2.0, 0.0, 0.0]])
        >>> loss = hr.loss.sparse_softmax_cross_entropy(label, logits)
        >>> round(float(g.run({label: [0]}, loss)), 3)
        0.24
    """
    _require_smoothing(label_smoothing)

    def terms(y: Tensor, x: Tensor) -> Tensor:
        hit, (shifted, total) = _one_hot(y, x), _log_partition(x)
        chosen = reductions.sum(maths.where(hit, shifted, 0), -1)
        if label_smoothing:
            chosen += (reductions.mean(shifted, -1) - chosen) * label_smoothing
        return squeeze(total, -1) - chosen

    kind = "sparse_softmax_cross_entropy"
    return built(kind, terms, labels, logits, form="numbers", **options)


def sigmoid_focal(
    labels: Operand,
    logits: Tensor,
    *,
    gamma: float = 2.0,
    alpha: float | None = None,
    label_smoothing: float = 0.0,
    **options: Unpack[Options],
) -> Tensor:
    """Adds the binary focal loss, a cross-entropy in which easy examples count for less.

    Each term of `sigmoid_cross_entropy` is multiplied by `(1 - p) ** gamma`, where `p` is the
    probability that the model gives to the label.

    Args:
        labels: Values from 0 to 1, in the shape of the logits.
        logits: The model's output, before any sigmoid.
        gamma: The focusing exponent. At 0, the loss is the cross-entropy.
        alpha: The weight of positive labels. Negative labels get the weight `1 - alpha`. By default
            both have the weight 1.
        label_smoothing: The fraction by which each label is moved towards 0.5.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> loss = hr.loss.sigmoid_focal([1, 0], g.constant([2.0, -1.0]), alpha=0.25)
        >>> round(float(g.run({}, loss)), 4)
        0.0087
    """
    _require_focus(gamma, 0 if alpha is None else alpha, most=1)

    def terms(y: Tensor, x: Tensor) -> Tensor:
        y = _smoothed(bounded(y, 0, 1), label_smoothing, 2)
        missed = y * nn.sigmoid(-x) + (1 - y) * nn.sigmoid(x)
        focused = _focus(missed, gamma) * _sigmoid_surprise(y, x)
        return focused if alpha is None else focused * (y * alpha + (1 - y) * (1 - alpha))

    return built("sigmoid_focal", terms, labels, logits, **options)


def softmax_focal(
    labels: Operand,
    logits: Tensor,
    *,
    gamma: float = 2.0,
    alpha: float | Sequence[float] = 1.0,
    label_smoothing: float = 0.0,
    **options: Unpack[Options],
) -> Tensor:
    """Adds the categorical focal loss, a cross-entropy in which easy examples count for less.

    Each class's part of the cross-entropy is multiplied by `alpha * (1 - p) ** gamma`, where `p` is
    the probability that the model gives to that class.

    Args:
        labels: Class numbers if they are integers, or the probability of each class if they are
            floats.
        logits: The model's output before any softmax, with the classes on the last axis.
        gamma: The focusing exponent. At 0, the loss is the cross-entropy.
        alpha: One weight for all classes, or a weight for each class.
        label_smoothing: The fraction of each label that is spread evenly over all classes.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> loss = hr.loss.softmax_focal([0], g.constant([[2.0, 0.0, 0.0]]))
        >>> round(float(g.run({}, loss)), 4)
        0.0109
    """
    _require_focus(gamma, alpha, most=math.inf)
    labels = as_tensor(first_tensor(logits).graph, labels)
    numbered = labels.dtype.kind in "iu"

    def terms(y: Tensor, x: Tensor) -> Tensor:
        y = _one_hot(y, x).astype(x.dtype) if numbered else y
        y = _smoothed(y, label_smoothing, class_count(x).astype(x.dtype))
        shifted, total = _log_partition(x)
        surprise = maths.where(maths.equal(y, 0), 0, total - shifted)
        parts = y * surprise * _focus(-maths.expm1(-surprise), gamma)
        return reductions.sum(parts * x.graph.constant(alpha, x.dtype), -1)

    form: Form = "numbers" if numbered else "values"
    return built("softmax_focal", terms, labels, logits, form=form, **options)


def dice(
    labels: Operand,
    probabilities: Tensor,
    *,
    axis: int | Sequence[int] | None = None,
    smooth: float = 1e-7,
    **options: Unpack[Options],
) -> Tensor:
    """Adds the Dice loss, which measures the overlap of predicted and true segmentation masks.

    Each term is `1 - (2 * sum(label * p) + smooth) / (sum(label) + sum(p) + smooth)`.

    Args:
        labels: Values from 0 to 1, in the shape of the probabilities.
        probabilities: The model's output, after a sigmoid or a softmax.
        axis: The axes to sum over. The default is all but the first, which gives one term per
            example. For `[batch, height, width, classes]`, `(1, 2)` gives each class its own term.
        smooth: A small positive number that keeps the loss defined for empty masks.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> loss = hr.loss.dice([[1, 1, 0, 0]], g.constant([[1.0, 0.0, 1.0, 0.0]]))
        >>> round(float(g.run({}, loss)), 3)
        0.5
    """
    if not smooth > 0:
        raise GraphError(f"smooth must be above 0, not {smooth!r}.")
    rank = rank_of(first_tensor(probabilities), "hr.loss.dice")
    axes = tuple(range(1, rank)) if axis is None else as_axes(axis)
    if not axes or not all(0 < abs(x) < rank for x in axes):
        raise ShapeError(
            f"hr.loss.dice sums within each example, along axes after the first, unlike "
            f"{list(axes)} of '{probabilities.name}', which is {probabilities.type}."
        )

    def terms(y: Tensor, p: Tensor) -> Tensor:
        y = bounded(y, 0, 1)
        return 1 - (reductions.sum(y * p, axes) * 2 + smooth) / (
            reductions.sum(y + p, axes) + smooth
        )

    return built("dice", terms, labels, probabilities, **options)


def _sigmoid_surprise(y: Tensor, x: Tensor) -> Tensor:
    positive = x > 0
    linear = maths.where(positive, x * (1 - y), -x * y)
    return linear + maths.log1p(maths.exp(maths.where(positive, -x, x)))


def _one_hot(y: Tensor, logits: Tensor) -> Tensor:
    """As booleans. A label that is no class fails."""
    classes = arange(class_count(logits))
    known = apply(Gather(0), classes, y, name="labels")
    return maths.equal(expand_dims(shaped_like(known, logits, without_last=True), -1), classes)


def _focus(missed: Tensor, gamma: float) -> Tensor:
    """At 0, a power below 1 would have no finite gradient."""
    return maths.pow(maths.maximum(missed, 1e-30), gamma)


def _require_focus(gamma: float, alpha: float | Sequence[float], most: float) -> None:
    if not 0 <= gamma < math.inf:
        raise GraphError(f"gamma must be a number from 0, not {gamma!r}.")
    if np.ndim(alpha) > 1 or not all(0 <= x <= most for x in np.ravel(alpha)):
        raise GraphError(f"alpha must lie in 0..{most}, not {alpha!r}.")


def _smoothed(y: Tensor, amount: float, classes: Operand) -> Tensor:
    _require_smoothing(amount)
    return y * (1 - amount) + amount / as_tensor(y.graph, classes, y.dtype) if amount else y


def _require_smoothing(amount: float) -> None:
    if not 0 <= amount <= 1:
        raise GraphError(f"label_smoothing must lie in 0..1, not {amount!r}.")


def _log_partition(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The logits less their largest, so that no power overflows, and the log of the powers' sum."""
    shifted = logits - stop_gradient(reductions.max(logits, -1, keepdims=True))
    return shifted, maths.log(reductions.sum(maths.exp(shifted), -1, keepdims=True))
