"""What all losses share: aligning the labels, and weighting, masking and reducing the terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypedDict, get_args

from headrace.errors import GraphError, ShapeError
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import (
    broadcast_to,
    expand_dims,
    identity,
    reshape,
)
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import BOOL, FLOAT32, INT64, kind_of
from headrace.ir.metadata import Bounds, Judgement, LossParts
from headrace.ir.types import format_dims
from headrace.ops.elementwise.family import Cast
from headrace.ops.operands import (
    Operand,
    as_tensor,
    first_tensor,
    is_tensor,
    rank_of,
)
from headrace.ops.shape.views import behind_identities

Reduction = Literal["mean", "weighted_mean", "sum", "none"]
Form = Literal["values", "numbers", "sequences"]
"""Labels in the predictions' shape, a class for each row of scores, or any number of classes."""
Terms = Callable[["Tensor", "Tensor"], "Tensor"]


class Options(TypedDict, total=False):
    weights: Operand | None
    mask: Operand | None
    reduction: Reduction
    name: str | None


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


def _widened(predictions: Tensor) -> Tensor:
    """In float32. Gradients bypass a last rounding to 16 bits, in which small ones would vanish."""
    wide, x = predictions.astype(FLOAT32), behind_identities(predictions)
    if isinstance(x.producer.op, Cast) and x.producer.inputs[0].dtype == FLOAT32:
        return custom_gradient(wide, x.producer.inputs[0], lambda dy: dy)
    return wide


def _labels(given: Operand, predictions: Tensor, form: Form) -> Tensor:
    y = as_tensor(predictions.graph, given, predictions.dtype if form == "values" else INT64)
    if form == "sequences":
        if y.dtype.kind not in "iu" or y.ndim != 2:
            raise ShapeError(f"Sequences of labels are integers of [batch, length], not {y.type}.")
        return y
    if form == "values":
        cast = y if y.dtype == predictions.dtype else y.astype(predictions.dtype)
        _require_alike(y, predictions, without_last=False)
        return shaped_like(cast, predictions, without_last=False) if y.ndim != 0 else cast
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


def shaped_like(y: Tensor, predictions: Tensor, *, without_last: bool) -> Tensor:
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


def bounded(labels: Tensor, low: int, high: int) -> Tensor:
    """The labels, with a range that a fit checks in its data."""
    y = identity(labels)
    y.graph.ir.metadata.bounds[y] = Bounds(low, high)
    return y


def class_count(logits: Tensor) -> Tensor:
    known = logits.shape[-1] if logits.shape else None
    return shape(logits)[-1] if known is None else logits.graph.constant(known)
