"""What `hr.loss` has named within a loss, by which scores over many batches agree with it."""

from __future__ import annotations

from typing import NamedTuple

from headrace.model import Graph
from headrace.ops import loss
from headrace.ops.elementwise import Cast
from headrace.ops.tensor import Tensor
from headrace.ops.views import View

_CHOOSING = {"softmax", "log_softmax", "sigmoid", "argmax"}


class Judgement(NamedTuple):
    labels: Tensor
    mask: Tensor | None


def divisor_of(x: Tensor) -> Tensor | None:
    """Of a loss that is a mean over some of its terms, or by their weights."""
    return _part(x, loss.DIVISOR)


def judgement_of(graph: Graph, predictions: Tensor) -> Judgement | None:
    """That of the one loss which judges these predictions, or the logits that they come from."""
    found = [
        Judgement(labels, _part(x, loss.MASK))
        for x in graph.losses.values()
        if (labels := _part(x, loss.TRUTH)) is not None
        if (judged := _part(x, loss.JUDGED)) is not None
        if _scores(judged) is _scores(predictions)
    ]
    return found[0] if len(found) == 1 else None


def behind_casts(x: Tensor) -> Tensor:
    while isinstance(x.producer.op, View | Cast):
        x = x.producer.inputs[0]
    return x


def _scores(x: Tensor) -> Tensor:
    while (x := behind_casts(x)).producer.kind in _CHOOSING:
        x = x.producer.inputs[0]
    return x


def _part(x: Tensor, role: str) -> Tensor | None:
    return x.graph._lookup(f"{x.name}/{role}")
