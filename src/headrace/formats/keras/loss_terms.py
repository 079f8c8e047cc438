"""What layers add to a fit's loss: penalties on their outputs, and the terms of `add_loss`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.analysis.liveness import Liveness
from headrace.formats.keras.configs import Entry
from headrace.formats.keras.origins import penalty_record
from headrace.functional.array import reductions
from headrace.functional.array.creation import shape
from headrace.functional.array.manipulation import concat, identity, reshape
from headrace.functional.array.maths import where
from headrace.functional.builder import Builder
from headrace.functional.custom_gradient import custom_gradient
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import FLOAT32, kind_of
from headrace.ir.types import TensorType
from headrace.layers.dialect import Dialect
from headrace.layers.site import penalized
from headrace.ops.control.fit_marks import MovingAverageUpdate, Regularize
from headrace.ops.foreign import Opaque
from headrace.ops.state.variables import Variable


def activity_regularizer(entry: Entry) -> dict[str, Any] | None:
    if entry.kind == "ActivityRegularization":
        return {"class": "L1L2", "config": {key: entry.config.get(key, 0) for key in ("l1", "l2")}}
    given = entry.config.get("activity_regularizer")
    return penalty_record(given) if given else None


def with_penalty(
    outputs: list[Tensor], entry: Entry, dialect: Dialect, steps: Tensor | None
) -> list[Tensor]:
    """A layer's outputs with its activity regulariser, unless applying that is its own job.

    Where the batch holds `steps` for each example, their penalties add up.
    """
    if entry.kind == "ActivityRegularization" or not (regularizer := activity_regularizer(entry)):
        return outputs

    def marked(y: Tensor) -> Tensor:
        if steps is None:
            return penalized(y, regularizer, dialect)
        by_example = reshape(y, concat([[-1], steps[None], shape(y)[1:]]))
        return reshape(penalized(by_example, regularizer, dialect), shape(y))

    graph, results = outputs[0].graph, list(map(marked, outputs))
    if len(results) > 1:  # a state that no layer reads is penalised too
        with graph.control_dependencies(results):
            results = list(map(identity, results))
    masks = graph.ir.metadata.masks
    masks.update((new, masks.get(y)) for new, y in zip(results, outputs, strict=True))
    return results


def added_loss(term: Tensor) -> Tensor:
    """Keras 2 reports the mean of a term that is no scalar, and follows the gradient of its sum."""
    if term.ndim == 0:
        return term
    count = reductions.prod(shape(term)).astype(term.dtype)
    return reductions.mean(custom_gradient(term, term, lambda dy: dy * count))


def idle_terms(outputs: Sequence[Tensor], judged: Sequence[Tensor]) -> list[Tensor]:
    """Zeros that make a fit run the outputs that have no loss, if their layers act on it.

    Keras runs them too, so their penalties count and their statistics move.
    """
    if not judged or set(outputs) <= set(judged):
        return []
    counted, terms = Liveness(judged), []
    for y in outputs:
        own = (node.op for node in Liveness([y]).nodes if node not in counted)
        if kind_of(y.dtype) == "f" and any(map(_acts_on_fit, own)):
            terms.append(zero_of(y))
    return terms


def zero_of(y: Tensor) -> Tensor:
    """A term that needs y, and adds nothing."""
    with y.graph.ir.names.under(f"{y.name}/"):
        return where(y.graph.constant(False), reductions.sum(y), 0, name="no_loss")


def _acts_on_fit(op: object) -> bool:
    is_penalized = isinstance(op, Variable) and "regularizer" in op.storage.settings
    return is_penalized or isinstance(op, Regularize | MovingAverageUpdate)


def lost_loss(graph: Builder) -> Tensor:
    """Stands for a term that the file does not hold, and fails the fits."""
    reason = (
        "a Sequential model does not save which tensors `add_loss` was given; "
        "rebuild it as a functional model"
    )
    (term,) = graph.ir.apply(Opaque("AddLoss", reason, (TensorType(FLOAT32, ()),)), [])
    return term
