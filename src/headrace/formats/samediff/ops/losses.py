"""Losses. Most take predictions, weights and labels, and first of their integers the reduction."""

from __future__ import annotations

import math
from collections.abc import Callable

from headrace.formats.common.registry import require
from headrace.formats.common.signatures import checked_call
from headrace.formats.dataflow.site import Site
from headrace.formats.samediff.registry import Floats, Ints, converts, filled
from headrace.functional import nn
from headrace.functional.array import creation, maths, reductions
from headrace.functional.array.manipulation import broadcast_to, reshape
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL
from headrace.ops.indexing.gather import Gather
from headrace.ops.operands import apply, rank_of

_NONE, _SUM, _BY_WEIGHT, _BY_COUNT = range(4)


def _huber(predictions: Tensor, labels: Tensor, delta: float) -> Tensor:
    error = abs(predictions - labels)
    near = maths.minimum(error, delta)
    return near * near / 2 + (error - near) * delta


def _log(p: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    return -labels * maths.log(p + epsilon) - (1 - labels) * maths.log(1 + epsilon - p)


def _poisson(logs: Tensor, labels: Tensor, full: int = 0) -> Tensor:
    loss = maths.exp(logs) - labels * logs
    if not full:
        return loss
    return loss + labels * maths.log(labels) - labels + maths.log(labels * (2 * math.pi)) / 2


def _sigmoid_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    return nn.softplus(logits) - logits * (labels * (1 - smoothing) + smoothing / 2)


def _softmax_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    if smoothing:  # SameDiff counts the classes on the second axis, whatever the rank
        labels = labels * (1 - smoothing) + smoothing / creation.shape(labels)[1].astype(
            labels.dtype
        )
    return -reductions.sum(labels * nn.log_softmax(logits), -1)


# Each takes the predictions and the labels, then the further integer and the float arguments.
_LOSSES: dict[str, Callable[..., Tensor]] = {
    "absolute_difference_loss": lambda predictions, labels: abs(predictions - labels),
    "cosine_distance_loss": lambda a, b, axis: 1 - reductions.sum(a * b, axis, keepdims=True),
    "hinge_loss": lambda logits, labels: nn.relu(1 - (labels * 2 - 1) * logits),
    "huber_loss": _huber,
    "log_loss": _log,
    "log_poisson_loss": _poisson,
    "mean_sqerr_loss": lambda predictions, labels: maths.square(predictions - labels),
    "sigm_cross_entropy_loss": _sigmoid_entropy,
    "softmax_cross_entropy_loss": _softmax_entropy,
}

# For each loss op, the places of its labels and its predictions among the inputs.
JUDGED = {
    **dict.fromkeys(_LOSSES, (2, 0)),
    "softmax_cross_entropy_loss_with_logits": (1, 0),
    "sparse_softmax_cross_entropy_loss_with_logits": (0, 1),
    "weighted_cross_entropy_with_logits": (0, 1),
}


@converts(*_LOSSES)
def weighted(
    predictions: Tensor, weights: Tensor, labels: Tensor, *, site: Site, ints: Ints, floats: Floats
) -> Tensor:
    reduction, *options = ints
    require(reduction in range(4), f"the reduction {reduction}")
    dtype = predictions.dtype
    each = checked_call(
        _LOSSES[site.node.op], predictions, _like(labels, predictions), *options, *floats
    )
    if rank_of(weights, "a loss") == 2 and rank_of(each, "a loss") == 1:
        weights = reshape(weights, [-1])  # a column, for the examples
    weights = broadcast_to(weights.astype(dtype), creation.shape(each))
    if reduction == _NONE:
        return each * weights
    total = reductions.sum(each * weights)
    if reduction == _SUM:
        return total
    divisor = reductions.sum(
        weights if reduction == _BY_WEIGHT else weights.astype(BOOL).astype(dtype)
    )
    none = maths.equal(divisor, 0)
    return maths.where(none, 0, total / maths.where(none, 1, divisor))


def _like(labels: Tensor, predictions: Tensor) -> Tensor:
    """Labels of another shape must fail, rather than broadcast."""
    given, wanted = creation.shape(labels), creation.shape(predictions)
    problem = "the labels must have the shape of the predictions, but the two are"
    alike = reductions.all(maths.equal(given, wanted))
    return checked(labels.astype(predictions.dtype), alike, problem, given, wanted)


@converts("softmax_cross_entropy_loss_with_logits")
def softmax_entropy(logits: Tensor, labels: Tensor, *, ints: Ints) -> Tensor:
    (axis,) = filled(ints, -1)
    return -reductions.sum(_like(labels, logits) * nn.log_softmax(logits, axis), axis)


@converts("sparse_softmax_cross_entropy_loss_with_logits")
def sparse_softmax_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    axis = rank_of(logits, "a sparse cross entropy") - 1
    return -apply(Gather(axis, batch_dims=axis), nn.log_softmax(logits), labels)


@converts("weighted_cross_entropy_with_logits")
def weighted_entropy(labels: Tensor, logits: Tensor, weight: Tensor) -> Tensor:
    """The weight is that of the positive class."""
    require(weight.type.static_count == 1, "a weight for each class")
    labels, weight = _like(labels, logits), reshape(weight, []).astype(logits.dtype)
    return (1 - labels) * logits + (1 + (weight - 1) * labels) * nn.softplus(-logits)


@converts("l2_loss")
def l2(x: Tensor) -> Tensor:
    return reductions.sum(x * x) / 2
