"""`hr.loss`: loss functions, which take the labels first and the model's output second.

Each adds its result to `g.losses`. All take the options `weights`, `mask`, `reduction` and `name`,
which `squared_error` describes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np

from headrace.errors import GraphError, ShapeError
from headrace.functional import nn
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import arange, shape
from headrace.functional.array.manipulation import (
    broadcast_to,
    expand_dims,
    identity,
    reshape,
    squeeze,
)
from headrace.functional.custom_gradient import stop_gradient
from headrace.functional.effects import checked
from headrace.functional.loss_building import Form, Reduction, built, shaped_like
from headrace.functional.nn.ctc import log_likelihoods
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.ir.metadata import Bounds
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import (
    Operand,
    apply,
    as_axes,
    as_tensor,
    first_tensor,
    rank_of,
)

__all__ = [
    "absolute_error",
    "cosine_distance",
    "ctc",
    "dice",
    "hinge",
    "huber",
    "log_loss",
    "poisson",
    "sigmoid_cross_entropy",
    "sigmoid_focal",
    "softmax_cross_entropy",
    "softmax_focal",
    "sparse_softmax_cross_entropy",
    "squared_error",
]
__dir__ = __all__.copy


class Options(TypedDict, total=False):
    weights: Operand | None
    mask: Operand | None
    reduction: Reduction
    name: str | None


def squared_error(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the mean squared error, whose terms are `(prediction - label) ** 2`.

    Args:
        labels: The target values, in the shape of the predictions.
        predictions: The model's output.
        **options: The options that every loss takes. `weights` scales the terms, and `mask` leaves
            terms out. Both are aligned with the leading axes, so a vector has one entry per
            example. `name` names the result. `reduction` is one of:

            - "mean", the default, which divides the sum by the number of unmasked terms;
            - "weighted_mean", which divides the sum by the sum of the weights;
            - "sum";
            - "none", which returns the terms themselves.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> y, estimate = g.placeholder("y", "float32", [None]), g.constant([1.0, 4.0])
        >>> loss = hr.loss.squared_error(y, estimate)
        >>> float(g.run({y: [1, 2]}, loss))
        2.0
    """
    return built("squared_error", lambda y, p: maths.square(p - y), labels, predictions, **options)


def absolute_error(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the mean absolute error, whose terms are `abs(prediction - label)`.

    Args:
        labels: The target values, in the shape of the predictions.
        predictions: The model's output.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> float(g.run({}, hr.loss.absolute_error([1, 2], g.constant([1.0, 4.0]))))
        1.0
    """
    return built("absolute_error", lambda y, p: abs(p - y), labels, predictions, **options)


def huber(
    labels: Operand, predictions: Tensor, *, delta: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    """Adds the Huber loss, which is half the squared error for small errors and linear beyond.

    Args:
        labels: The target values, in the shape of the predictions.
        predictions: The model's output.
        delta: The absolute error at which the loss becomes linear.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> g.run({}, hr.loss.huber([0, 0], g.constant([0.5, 10.0]), reduction="none"))
        array([0.125, 9.5  ], dtype=float32)
    """
    if not delta > 0:
        raise GraphError(f"delta must be above 0, not {delta!r}.")

    def terms(y: Tensor, p: Tensor) -> Tensor:
        error = abs(p - y)
        near = maths.minimum(error, delta)
        return near * (error - near * 0.5)

    return built("huber", terms, labels, predictions, **options)


def hinge(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the hinge loss, `max(0, 1 - label * prediction)`, for labels of -1 (or 0) and 1."""

    def terms(y: Tensor, p: Tensor) -> Tensor:
        y = _bounded(y, -1, 1)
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
        y = _smoothed(_bounded(y, 0, 1), label_smoothing, 2)
        p = maths.clip(p, epsilon, 1 - epsilon)
        return (y - 1) * maths.log1p(-p) - y * maths.log(p)

    return built("log_loss", terms, labels, probabilities, **options)


def poisson(
    labels: Operand, rates: Tensor, *, epsilon: float = 1e-7, **options: Unpack[Options]
) -> Tensor:
    """Adds the Poisson loss, `rate - label * log(rate + epsilon)`, for labels that are counts."""
    return built("poisson", lambda y, p: p - y * maths.log(p + epsilon), labels, rates, **options)


def cosine_distance(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """Adds the cosine distance: 1 minus the cosine similarity along the last axis."""

    def unit(x: Tensor) -> Tensor:
        return x * maths.rsqrt(maths.maximum(reductions.sum(x * x, -1, keepdims=True), 1e-24))

    def terms(y: Tensor, p: Tensor) -> Tensor:
        return 1 - reductions.sum(unit(y) * unit(p), -1)

    return built("cosine_distance", terms, labels, predictions, **options)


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
        return _sigmoid_surprise(_smoothed(_bounded(y, 0, 1), label_smoothing, 2), x)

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
        y = _smoothed(y, label_smoothing, _classes(x).astype(x.dtype))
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
        y = _smoothed(_bounded(y, 0, 1), label_smoothing, 2)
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
        y = _smoothed(y, label_smoothing, _classes(x).astype(x.dtype))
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
        y = _bounded(y, 0, 1)
        return 1 - (reductions.sum(y * p, axes) * 2 + smooth) / (
            reductions.sum(y + p, axes) + smooth
        )

    return built("dice", terms, labels, probabilities, **options)


def ctc(
    labels: Operand,
    logits: Tensor,
    *,
    label_lengths: Operand | None = None,
    logit_lengths: Operand | None = None,
    blank: int = 0,
    **options: Unpack[Options],
) -> Tensor:
    """Adds the connectionist temporal classification loss, for labels that are not aligned.

    Each row's term is the negative log-probability of its label sequence, over all alignments.

    Args:
        labels: Integers of shape `[batch, length]`.
        logits: The model's output before any softmax, of shape `[batch, steps, classes]`.
        label_lengths: The number of labels in each row. By default, trailing labels that are
            negative or blank count as padding.
        logit_lengths: The number of valid steps in each row. By default all steps count.
        blank: The class that stands for no label. -1 means the last class.
        **options: `weights`, `mask`, `reduction` and `name`, as for `squared_error`.

    Returns:
        The loss, which is also added to `g.losses` unless the reduction is "none".

    Example:
        >>> g = hr.Graph()
        >>> logits = g.placeholder("logits", "float32", [None, 50, 28])
        >>> transcripts = g.placeholder("transcripts", "int32", [None, None])
        >>> hr.loss.ctc(transcripts, logits)
        <Tensor 'ctc' float32[]>
    """
    graph, classes = first_tensor(logits).graph, (logits.shape or [None])[-1]
    if logits.ndim != 3 or (blank < 0 if classes is None else not -classes <= blank < classes):
        raise ShapeError(
            f"hr.loss.ctc takes logits of [batch, steps, classes], with the blank {blank} among "
            f"the classes, but '{logits.name}' is {logits.type}."
        )
    blank %= classes or blank + 1

    def for_rows(given: Operand, x: Tensor) -> Tensor:
        vector = reshape(as_tensor(graph, given).astype(INT64), [-1])
        return broadcast_to(vector, shape(x, dtype=INT64)[:1])

    def terms(y: Tensor, x: Tensor) -> Tensor:
        y = y.astype(INT64)
        if label_lengths is None:
            real = (y >= 0) & maths.not_equal(y, blank)
            problem = f"the blank {blank} or a negative label precedes a label. Pad rows at the end"
            y = checked(y, real[:, :-1] | ~real[:, 1:], f"{problem}. The labels are", y)
        spelt = reductions.sum(real.astype(INT64), 1) if label_lengths is None else label_lengths
        steps = shape(x, dtype=INT64)[1] if logit_lengths is None else logit_lengths
        lengths = [for_rows(spelt, x), for_rows(steps, x)]
        if (mask := options.get("mask")) is not None:
            lengths = [maths.where(for_rows(mask, x) > 0, length, 0) for length in lengths]
        return -log_likelihoods(y, x, lengths[0], lengths[1], blank)

    return built("ctc", terms, labels, logits, form="sequences", **options)


def _bounded(labels: Tensor, low: int, high: int) -> Tensor:
    """The labels, with a range that a fit checks in its data."""
    y = identity(labels)
    y.graph.ir.metadata.bounds[y] = Bounds(low, high)
    return y


def _sigmoid_surprise(y: Tensor, x: Tensor) -> Tensor:
    positive = x > 0
    linear = maths.where(positive, x * (1 - y), -x * y)
    return linear + maths.log1p(maths.exp(maths.where(positive, -x, x)))


def _one_hot(y: Tensor, logits: Tensor) -> Tensor:
    """As booleans. A label that is no class fails."""
    classes = arange(_classes(logits))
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


def _classes(logits: Tensor) -> Tensor:
    known = logits.shape[-1] if logits.shape else None
    return shape(logits)[-1] if known is None else logits.graph.constant(known)


def _log_partition(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The logits less their largest, so that no power overflows, and the log of the powers' sum."""
    shifted = logits - stop_gradient(reductions.max(logits, -1, keepdims=True))
    return shifted, maths.log(reductions.sum(maths.exp(shifted), -1, keepdims=True))
