"""Builds the losses that a Keras file names, with placeholders for their labels.

Beside Keras's options, a loss's config holds the rules of the version that wrote it:

- "reduction" may be "mean_with_masked", whose divisor counts masked terms too, or
  "mean_of_nonzero_weights", whose divisor leaves out the examples of weight 0.
- "logits_behind" lists the last activations that a cross-entropy undoes.
- "epsilon_in_log", "converts_labels" and "counts_padding" are described in `keras_terms`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.errors import UnsupportedError
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import full, shape
from headrace.functional.array.manipulation import broadcast_to, moveaxis, reshape
from headrace.functional.builder import Builder
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.loss.building import Form, Reduction, built
from headrace.functional.tensor import Tensor
from headrace.functional.training_setup import OutputLoss
from headrace.ir.dtypes import FLOAT32, INT32
from headrace.ops.control.fit_marks import Regularize
from headrace.ops.elementwise.family import Cast
from headrace.ops.foreign import declared_type
from headrace.ops.operands import apply
from headrace.ops.shape.views import Default, Identity
from headrace.train.losses.keras_terms import EPSILON, TERMS, LossArguments
from headrace.train.losses.sample_weights import on_first_axes

_SPARSE = "sparsecategoricalcrossentropy"
_FORMS: dict[str, Form] = {_SPARSE: "numbers", "ctc": "sequences"}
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
_REDUCTIONS: dict[str, Reduction] = {"sum": "sum", "mean_with_sample_weight": "weighted_mean"}


def build_file_losses(graph: Builder) -> None:
    """Marks them, and maps a column to each one's labels: that of its output's key, or "label"."""
    setup, keys = graph.ir.metadata.setup, {x: key for key, x in graph.outputs.items()}
    named = [x for x in setup.losses if x.output in keys and (x.mask is None or x.mask in graph)]
    if not named:
        return
    losses, columns = {}, {}
    for stated in named:
        _require_known(stated)
    with graph.ir.all_or_nothing(), graph.ir.names.under(f"{graph.ir.names.generated('losses')}/"):
        first = _wide(named[0].output)
        ones = full(shape(first)[:1], 1, dtype=first.dtype)
        has_steps = any((x.output.ndim or 0) > 2 for x in named)
        any_rows = Default(None if has_steps else declared_type(first.dtype, [None]).dims)
        weights = columns["sample_weight"] = apply(any_rows, ones, name="sample_weight")
        for stated in named:
            key = keys[stated.output]
            labels = _placeholder(stated, key)
            columns |= dict.fromkeys(["label", key] if len(named) == 1 else [key], labels)
            losses[f"{key}_loss"] = _summed_as(_built(stated, labels, weights), named)
    graph.ir.losses, setup.columns, setup.losses = losses, columns | setup.columns, []


def _kind_of(stated: OutputLoss) -> str:
    """A class and its function have one name, but for case and underscores."""
    name = str(stated.loss["class"]).lower().replace("_", "")
    return _ALIASES.get(name, name)


def _placeholder(stated: OutputLoss, key: str) -> Tensor:
    """As in Keras, labels may have a last axis of 1 or lack it."""
    y, sparse = _wide(stated.output), _kind_of(stated) == _SPARSE
    if _kind_of(stated) == "ctc":
        return y.graph.placeholder(f"{key}/label", INT32, [None, None])
    sizes = None if sparse or not y.shape or y.shape[-1] == 1 else y.shape
    return y.graph.placeholder(f"{key}/label", INT32 if sparse else y.dtype, sizes)


def _require_known(stated: OutputLoss) -> None:
    known, y = _kind_of(stated) in TERMS, stated.output
    summed_vector = y.ndim == 1 and stated.loss["config"].get("reduction") in ("sum", "none")
    if not known or summed_vector or y.ndim is None:
        where = " summed over one axis" if summed_vector else " of an unknown number of axes"
        raise UnsupportedError(
            f"The model's loss for '{y.name}' is {stated.loss['class']}"
            f"{where * known}, which is not supported. "
            "Build one with hr.loss, or give a tensor as loss=."
        )


def _built(stated: OutputLoss, labels: Tensor, weights: Tensor) -> Tensor:
    kind, config, y = _kind_of(stated), stated.loss["config"], _wide(stated.output)
    axis, reduction = config.get("axis", -1), config.get("reduction")

    def classes_last(x: Tensor) -> Tensor:
        return x if axis in (-1, (x.ndim or 0) - 1) else moveaxis(x, axis, -1)

    logits = _logits(y, kind, config)
    logits, scores = None if logits is None else classes_last(logits), classes_last(y)
    if kind == _SPARSE:
        labels = reshape(labels, shape(scores)[:-1])
    elif kind != "ctc":
        labels = classes_last(reshape(labels, shape(y)))
    ignored = config.get("ignore_class")
    kept = None if ignored is None else maths.not_equal(labels, ignored)
    mask = stated.mask if kept is None else kept if stated.mask is None else stated.mask & kept
    mask = None if kind == "ctc" else mask  # Keras's reads all steps

    def share(flags: Tensor) -> Tensor:
        return reductions.mean(flags.astype(y.dtype))

    # `hr.loss` divides by the number of terms that the mask keeps. The weights make up for others.
    weights = weights.astype(y.dtype)
    if weights.ndim is None:  # one for each row, or for each step
        weights = on_first_axes(weights, 1 if kind == "ctc" else max((y.ndim or 0) - 1, 1))
    if reduction == "mean_of_nonzero_weights":
        weights = weights / maths.maximum(share(maths.not_equal(weights, 0)), EPSILON)
    elif reduction in ("mean_with_masked", "none") and mask is not None:
        weights = weights * share(mask)
        if kept is not None and reduction != "none":
            weights = weights / maths.maximum(share(kept), EPSILON)

    def terms(labels: Tensor, outputs: Tensor) -> Tensor:
        values = TERMS[kind](LossArguments(labels, outputs, logits, config))
        means = reductions.mean(values, -1) if values.ndim == y.ndim else values
        # The last axis of a vector is the batch's, so Keras weighs one mean by each example.
        return broadcast_to(means, shape(y)) if y.ndim == 1 else means

    total = built(
        kind,
        terms,
        labels,
        scores,
        form=_FORMS.get(kind, "values"),
        weights=weights,
        mask=mask,
        reduction=_REDUCTIONS.get(reduction, "mean"),
    )
    # Keras reports the mean over the batches by their rows, whatever their masks.
    parts = y.graph.ir.metadata.losses
    parts[total] = parts[total]._replace(divisor=None)
    return total * stated.weight


def _summed_as(total: Tensor, named: Sequence[OutputLoss]) -> Tensor:
    """An unreduced loss broadcasts the others. Keras reports the mean, but descends the sum."""
    unreduced = [x.output for x in named if x.loss["config"].get("reduction") == "none"]
    if not unreduced:
        return total
    count = reductions.prod(shape(unreduced[0])[:-1]).astype(total.dtype)
    return custom_gradient(total, total, lambda dy: dy * count)


def _wide(y: Tensor) -> Tensor:
    """An output before its rounding to 16 bits, through which small gradients would be lost."""
    inner = _behind_identities(y)
    is_rounded = isinstance(inner.producer.op, Cast) and inner.dtype.itemsize < FLOAT32.itemsize
    return inner.producer.inputs[0] if is_rounded else y


def _behind_identities(y: Tensor) -> Tensor:
    while type(y.producer.op) in (Identity, Regularize):
        (y,) = y.producer.inputs
    return y


def _logits(y: Tensor, kind: str, config: Mapping[str, Any]) -> Tensor | None:
    """The input of a last activation that the loss undoes, or else y if it holds logits."""
    own = [] if config.get("from_logits") else ["sigmoid" if "binary" in kind else "softmax"]
    last = _behind_identities(y).producer
    if last.kind in config.get("logits_behind", own):
        return last.inputs[0]
    return y if config.get("from_logits") else None
