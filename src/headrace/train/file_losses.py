"""Builds the losses that a Keras file names, with placeholders for their labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from headrace.errors import UnsupportedError
from headrace.graph.dtypes import INT32
from headrace.ops import loss, maths, nn, reductions
from headrace.ops.builder import Builder
from headrace.ops.creation import full, shape
from headrace.ops.foreign import declared_type
from headrace.ops.operands import apply
from headrace.ops.tensor import Tensor
from headrace.ops.training_setup import OutputLoss
from headrace.ops.views import Default, Identity, reshape

_EPSILON = 1e-7  # Keras's
_SPARSE = "sparsecategoricalcrossentropy"
_ALIASES = {
    "mse": "meansquarederror",
    "mae": "meanabsoluteerror",
    "mape": "meanabsolutepercentageerror",
    "msle": "meansquaredlogarithmicerror",
    "bce": "binarycrossentropy",
    "kld": "kldivergence",
    "kullbackleiblerdivergence": "kldivergence",
    "huberloss": "huber",
}
_REDUCTIONS: dict[str, loss.Reduction] = {"sum": "sum", "mean_with_sample_weight": "weighted_mean"}


def build_file_losses(graph: Builder) -> None:
    """Marks them, and maps a column to each one's labels: that of its output's key, or "label"."""
    setup, keys = graph.metadata.setup, {x: key for key, x in graph.outputs.items()}
    named = [x for x in setup.losses if x.output in keys and (x.mask is None or x.mask in graph)]
    if not named:
        return
    losses, columns = {}, {}
    for stated in named:
        _require_known(stated)
    with graph._all_or_nothing(), graph._names.under(f"{graph._names.generated('losses')}/"):
        first = named[0].output
        ones = full(shape(first)[:1], 1, dtype=first.dtype)
        any_rows = Default(declared_type(first.dtype, [None]).dims)
        weights = columns["sample_weight"] = apply(any_rows, ones, name="sample_weight")
        for stated in named:
            key = keys[stated.output]
            labels = _placeholder(stated, key)
            columns |= dict.fromkeys(["label", key] if len(named) == 1 else [key], labels)
            losses[f"{key}_loss"] = _built(stated, labels, weights)
    graph._losses, setup.columns, setup.losses = losses, columns | setup.columns, []


def _kind_of(stated: OutputLoss) -> str:
    """A class and its function have one name, but for case and underscores."""
    name = str(stated.loss["class"]).lower().replace("_", "")
    return _ALIASES.get(name, name)


def _placeholder(stated: OutputLoss, key: str) -> Tensor:
    """As in Keras, labels may have a last axis of 1 or lack it."""
    y, sparse = stated.output, _kind_of(stated) == _SPARSE
    sizes = None if sparse or not y.shape or y.shape[-1] == 1 else y.shape
    return y.graph.placeholder(f"{key}/label", INT32 if sparse else y.dtype, sizes)


def _require_known(stated: OutputLoss) -> None:
    known, y = _kind_of(stated) in _TERMS, stated.output
    if not known or stated.loss["config"].get("axis", -1) not in (-1, (y.ndim or 0) - 1):
        raise UnsupportedError(
            f"The model's loss for '{y.name}' is {stated.loss['class']}"
            f"{' along an inner axis' * known}, which headrace lacks. "
            "Build one with hr.loss, or give a tensor as loss=."
        )


def _built(stated: OutputLoss, labels: Tensor, weights: Tensor) -> Tensor:
    kind, config, y, mask = _kind_of(stated), stated.loss["config"], stated.output, stated.mask
    labels = reshape(labels, shape(y)[:-1] if kind == _SPARSE else shape(y))
    if (ignored := config.get("ignore_class")) is not None:
        kept = maths.not_equal(labels, ignored)
        mask = kept if mask is None else mask & kept

    def terms(labels: Tensor, outputs: Tensor) -> Tensor:
        values = _TERMS[kind](labels, outputs, config)
        return reductions.mean(values, -1) if values.ndim == y.ndim != 1 else values

    total = loss.built(
        kind,
        terms,
        labels,
        y,
        sparse=kind == _SPARSE,
        weights=weights.astype(y.dtype),
        mask=mask,
        reduction=_REDUCTIONS.get(config.get("reduction"), "mean"),
    )
    return total * stated.weight


def _logits(y: Tensor, activation: str, config: Mapping[str, Any]) -> Tensor | None:
    """As in Keras, a last activation is undone, since the logits lose no precision."""
    if config.get("from_logits"):
        return y
    while type(y.producer.op) is Identity:
        (y,) = y.producer.inputs
    return y.producer.inputs[0] if y.producer.kind == activation else None


def _binary(labels: Tensor, y: Tensor, config: Mapping[str, Any]) -> Tensor:
    logits, smoothing = _logits(y, "sigmoid", config), config.get("label_smoothing", 0)
    function: Any = loss.log_loss if logits is None else loss.sigmoid_cross_entropy
    result: Tensor = function(
        labels, y if logits is None else logits, label_smoothing=smoothing, reduction="none"
    )
    return result


def _categorical(labels: Tensor, y: Tensor, config: Mapping[str, Any]) -> Tensor:
    if (logits := _logits(y, "softmax", config)) is None:
        shares = y / reductions.sum(y, -1, keepdims=True)
        logits = maths.log(maths.clip(shares, _EPSILON, 1 - _EPSILON))
    sparse = labels.dtype == INT32
    function = loss.sparse_softmax_cross_entropy if sparse else loss.softmax_cross_entropy
    smoothing = config.get("label_smoothing", 0)
    return function(labels, logits, label_smoothing=smoothing, reduction="none")


def _categorical_hinge(labels: Tensor, y: Tensor, config: Mapping[str, Any]) -> Tensor:
    return nn.relu(reductions.max((1 - labels) * y, -1) - reductions.sum(labels * y, -1) + 1)


def _divergence(labels: Tensor, y: Tensor, config: Mapping[str, Any]) -> Tensor:
    labels, y = (maths.clip(x, _EPSILON, 1) for x in (labels, y))
    return reductions.sum(labels * maths.log(labels / y), -1)


def _log1p(x: Tensor) -> Tensor:
    return maths.log1p(maths.maximum(x, _EPSILON))


# From the labels, the outputs and the config, to a term for each element or for each last axis.
_TERMS: dict[str, Callable[[Tensor, Tensor, Mapping[str, Any]], Tensor]] = {
    "meansquarederror": lambda a, y, _: maths.square(y - a),
    "meanabsoluteerror": lambda a, y, _: abs(y - a),
    "meanabsolutepercentageerror": lambda a, y, _: (
        abs(y - a) / maths.maximum(abs(a), _EPSILON) * 100
    ),
    "meansquaredlogarithmicerror": lambda a, y, _: maths.square(_log1p(y) - _log1p(a)),
    "huber": lambda a, y, config: loss.huber(a, y, delta=config.get("delta", 1), reduction="none"),
    "logcosh": lambda a, y, _: y - a + nn.softplus((a - y) * 2) - math.log(2),
    "hinge": lambda a, y, _: loss.hinge(a, y, reduction="none"),
    "squaredhinge": lambda a, y, _: maths.square(loss.hinge(a, y, reduction="none")),
    "categoricalhinge": _categorical_hinge,
    "poisson": lambda a, y, _: loss.poisson(a, y, reduction="none"),
    "kldivergence": _divergence,
    "cosinesimilarity": lambda a, y, _: loss.cosine_distance(a, y, reduction="none") - 1,
    "binarycrossentropy": _binary,
    "categoricalcrossentropy": _categorical,
    _SPARSE: _categorical,
}
