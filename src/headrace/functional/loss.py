"""`hr.loss`: each takes the labels and then what the model gives, and marks its result as a loss.

All have the same options. `weights` scales the terms and `mask` leaves some out; both go with the
first axes, so a vector has an entry for each example. `reduction` is one of:

- "mean": the weighted terms' sum, over the number of terms that the mask keeps
- "weighted_mean": that sum over the sum of the weights
- "sum"
- "none": the terms themselves, which are not marked
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypedDict, Unpack, get_args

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
from headrace.functional.custom_gradient import custom_gradient, stop_gradient
from headrace.functional.effects import checked
from headrace.functional.nn.ctc import log_likelihoods
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, INT64, kind_of
from headrace.ir.metadata import Bounds, Judgement, LossParts
from headrace.ir.types import format_dims
from headrace.ops.elementwise.family import Cast
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import (
    Operand,
    apply,
    as_axes,
    as_tensor,
    first_tensor,
    is_tensor,
    rank_of,
)
from headrace.ops.shape.views import behind_identities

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

Reduction = Literal["mean", "weighted_mean", "sum", "none"]
Form = Literal["values", "numbers", "sequences"]
"""Labels in the predictions' shape, a class for each row of scores, or any number of classes."""
Terms = Callable[["Tensor", "Tensor"], "Tensor"]


class Options(TypedDict, total=False):
    weights: Operand | None
    mask: Operand | None
    reduction: Reduction
    name: str | None


def squared_error(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """(prediction - label) ** 2."""
    return built("squared_error", lambda y, p: maths.square(p - y), labels, predictions, **options)


def absolute_error(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """|prediction - label|."""
    return built("absolute_error", lambda y, p: abs(p - y), labels, predictions, **options)


def huber(
    labels: Operand, predictions: Tensor, *, delta: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    """Half the squared error up to an error of `delta`, and linear beyond."""
    if not delta > 0:
        raise GraphError(f"delta must be above 0, not {delta!r}.")

    def terms(y: Tensor, p: Tensor) -> Tensor:
        error = abs(p - y)
        near = maths.minimum(error, delta)
        return near * (error - near * 0.5)

    return built("huber", terms, labels, predictions, **options)


def hinge(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """max(0, 1 - label * prediction), for labels of -1 and 1. A label of 0 counts as -1."""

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
    """The cross-entropy of each probability, kept `epsilon` from 0 and 1, with its label."""

    def terms(y: Tensor, p: Tensor) -> Tensor:
        y = _smoothed(_bounded(y, 0, 1), label_smoothing, 2)
        p = maths.clip(p, epsilon, 1 - epsilon)
        return (y - 1) * maths.log1p(-p) - y * maths.log(p)

    return built("log_loss", terms, labels, probabilities, **options)


def poisson(
    labels: Operand, rates: Tensor, *, epsilon: float = 1e-7, **options: Unpack[Options]
) -> Tensor:
    """rate - label * log(rate + epsilon), for labels that are counts."""
    return built("poisson", lambda y, p: p - y * maths.log(p + epsilon), labels, rates, **options)


def cosine_distance(labels: Operand, predictions: Tensor, **options: Unpack[Options]) -> Tensor:
    """1 - the cosine of the angle between the two, along the last axis."""

    def unit(x: Tensor) -> Tensor:
        return x * maths.rsqrt(maths.maximum(reductions.sum(x * x, -1, keepdims=True), 1e-24))

    def terms(y: Tensor, p: Tensor) -> Tensor:
        return 1 - reductions.sum(unit(y) * unit(p), -1)

    return built("cosine_distance", terms, labels, predictions, **options)


def sigmoid_cross_entropy(
    labels: Operand, logits: Tensor, *, label_smoothing: float = 0.0, **options: Unpack[Options]
) -> Tensor:
    """The cross-entropy of each sigmoid(logit) with its label, which lies in 0..1."""

    def terms(y: Tensor, x: Tensor) -> Tensor:
        return _sigmoid_surprise(_smoothed(_bounded(y, 0, 1), label_smoothing, 2), x)

    return built("sigmoid_cross_entropy", terms, labels, logits, **options)


def softmax_cross_entropy(
    labels: Operand, logits: Tensor, *, label_smoothing: float = 0.0, **options: Unpack[Options]
) -> Tensor:
    """The cross-entropy of softmax(logits) with labels that are probabilities, on the last axis."""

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
    """The same, with labels that number the classes. One out of range fails, unless masked."""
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
    """`sigmoid_cross_entropy`, times (1 - p) ** gamma, where p is the label's probability.

    So easy terms count for little. `alpha` weighs the positive labels, and 1 - alpha the others.

        hr.loss.sigmoid_focal(labels, logits, gamma=2, alpha=0.25)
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
    """The cross-entropy of softmax(logits), with each class's part times alpha * (1 - p) ** gamma.

    Integer labels number the classes, and floats are probabilities. `alpha` is one number, or one
    for each class.

        hr.loss.softmax_focal(labels, logits, gamma=2)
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
    """1 - (2 * sum(label * p) + smooth) / (sum(label) + sum(p) + smooth), for each example.

    The sums are over `axis`, by default all axes but the first. This gives each class of
    `[batch, height, width, classes]` a term of its own:

        hr.loss.dice(masks, probabilities, axis=(1, 2))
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
    """Connectionist temporal classification: -log of the probability of each row's labels.

    The labels are integers `[batch, length]`, and the logits `[batch, steps, classes]`. `blank` is
    the class of no label, and -1 is the last. Without `label_lengths`, a label that is negative or
    the blank is padding. Without `logit_lengths`, all steps count.

        hr.loss.ctc(transcripts, logits, logit_lengths=frames)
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


def built(
    kind: str,
    terms: Terms,
    labels: Operand,
    predictions: Tensor,
    *,
    form: Form = "values",
    weights: Operand | None = None,
    mask: Operand | None = None,
    reduction: Reduction = "mean",
    name: str | None = None,
) -> Tensor:
    """The loss whose `terms(labels, predictions)` these are."""
    if reduction not in get_args(Reduction):
        raise GraphError(f"reduction is one of {get_args(Reduction)}, not {reduction!r}.")
    graph = first_tensor(predictions).graph
    if kind_of(predictions.dtype) != "f":
        raise ShapeError(
            f"hr.loss.{kind} takes the labels first and then floats from the model, "
            f"but '{predictions.name}' is {predictions.type}."
        )
    whole = graph.ir.names.generated(kind) if name is None else graph.ir.names.given(name)
    with graph.ir.all_or_nothing(), graph.ir.names.under(f"{whole}/"):
        judged = predictions
        if predictions.dtype.itemsize < FLOAT32.itemsize:
            predictions = _widened(predictions)
        y = identity(_labels(labels, predictions, form), name="given_labels")
        kept = None if mask is None else as_tensor(graph, mask).astype(BOOL)
        kept = None if kept is None else identity(kept, name="given_mask")
        truth = y
        if kept is not None and y.ndim != 0:  # what stands in for a label must reach no gradient
            y = maths.where(_leading(kept, y), y, 0)
        values = terms(y, identity(predictions, name="given_predictions"))
        scale = None if weights is None else as_tensor(graph, weights).astype(values.dtype)
        judgement = Judgement(truth, judged, kept, scale)
        result, parts = _reduced(values, scale, kept, reduction)
        with graph.ir.names.under(""):
            result = identity(result, name=whole)
    graph.ir.metadata.losses[result], graph.ir.metadata.judgements[result] = parts, judgement
    if reduction != "none" and graph.ir.block is graph.ir.root:
        graph.ir.losses[whole] = result
    return result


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
    return maths.equal(expand_dims(_shaped(known, logits, without_last=True), -1), classes)


def _focus(missed: Tensor, gamma: float) -> Tensor:
    """At 0, a power below 1 would have no finite gradient."""
    return maths.pow(maths.maximum(missed, 1e-30), gamma)


def _require_focus(gamma: float, alpha: float | Sequence[float], most: float) -> None:
    if not 0 <= gamma < math.inf:
        raise GraphError(f"gamma must be a number from 0, not {gamma!r}.")
    if np.ndim(alpha) > 1 or not all(0 <= x <= most for x in np.ravel(alpha)):
        raise GraphError(f"alpha must lie in 0..{most}, not {alpha!r}.")


def _widened(predictions: Tensor) -> Tensor:
    """In float32. Gradients bypass a last rounding to 16 bits, in which small ones would vanish."""
    wide, x = predictions.astype(FLOAT32), behind_identities(predictions)
    if isinstance(x.producer.op, Cast) and x.producer.inputs[0].dtype == FLOAT32:
        return custom_gradient(wide, x.producer.inputs[0], lambda dy: dy)
    return wide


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


def _labels(given: Operand, predictions: Tensor, form: Form) -> Tensor:
    y = as_tensor(predictions.graph, given, predictions.dtype if form == "values" else INT64)
    if form == "sequences":
        if y.dtype.kind not in "iu" or y.ndim != 2:
            raise ShapeError(f"Sequences of labels are integers of [batch, length], not {y.type}.")
        return y
    if form == "values":
        cast = y if y.dtype == predictions.dtype else y.astype(predictions.dtype)
        _require_alike(y, predictions, without_last=False)
        return _shaped(cast, predictions, without_last=False) if y.ndim != 0 else cast
    if y.dtype.kind not in "iu":
        hint = f"'{y.name}' is" if is_tensor(given) else "they are"
        raise ShapeError(
            f"Labels that number the classes must be integers, but {hint} {y.type}. "
            "For one-hot labels, use hr.loss.softmax_cross_entropy."
        )
    _require_alike(y, predictions, without_last=True)
    return y


def _require_alike(y: Tensor, predictions: Tensor, *, without_last: bool) -> None:
    """Labels never broadcast, or [n] against [n, 1] would compare each with all the others."""
    if y.shape is None or predictions.shape is None or (y.ndim == 0 and not without_last):
        return
    given, wanted = y.shape, predictions.shape[:-1] if without_last else predictions.shape
    rank = max(len(given), len(wanted))
    padded = ((*sizes, *[1] * (rank - len(sizes))) for sizes in (given, wanted))
    if any(None not in pair and pair[0] != pair[1] for pair in zip(*padded, strict=True)):
        raise ShapeError(
            f"The labels '{y.name}' are {y.type}, but for '{predictions.name}', which is "
            f"{predictions.type}, they must have the shape {format_dims(wanted)}."
        )


def _shaped(y: Tensor, predictions: Tensor, *, without_last: bool) -> Tensor:
    sizes = shape(predictions, dtype=INT64)
    return reshape(y, sizes[:-1] if without_last else sizes)


def _leading(x: Tensor, like: Tensor) -> Tensor:
    """x with its axes on the first axes of `like`."""
    if x.ndim == 0:
        return x
    have, want = rank_of(x, "weights or a mask"), rank_of(like, "weights or a mask")
    if have > want:
        if any(size not in (1, None) for size in (x.shape or ())[want:]):
            raise ShapeError(f"'{x.name}' is {x.type}, but the loss has terms of {like.type}.")
        return reshape(x, shape(x, dtype=INT64)[:want])
    return expand_dims(x, range(have, want)) if have < want else x


def _reduced(
    terms: Tensor, weights: Tensor | None, mask: Tensor | None, reduction: Reduction
) -> tuple[Tensor, LossParts[Tensor]]:
    by_weights = reduction == "weighted_mean"
    counted: Tensor | None = None  # what each term adds to the divisor, if not 1
    if weights is not None:
        weights = _leading(weights, terms)
        terms = terms * weights
    if by_weights:
        counted = as_tensor(terms.graph, 1, terms.dtype) if weights is None else weights
    if mask is not None:
        mask = _leading(mask, terms)
        terms = maths.where(mask, terms, 0)
        counted = mask.astype(terms.dtype) if counted is None else maths.where(mask, counted, 0)
    if reduction in ("none", "sum"):
        return terms if reduction == "none" else reductions.sum(terms), LossParts(terms)
    if counted is None:
        return reductions.mean(terms), LossParts(terms)
    counted = broadcast_to(counted, shape(terms, dtype=INT64))
    divisor = reductions.sum(counted, name="mean_divisor")
    mean = reductions.sum(terms) / maths.where(maths.equal(divisor, 0), 1, divisor)
    return mean, LossParts(terms, divisor, counted if by_weights else None)
