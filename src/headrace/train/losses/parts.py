"""Finds a loss's labels, mask and divisor, so that metrics weight batches as the loss does."""

from __future__ import annotations

from collections.abc import Iterable

from headrace.analysis.liveness import Liveness
from headrace.functional.tensor import Tensor
from headrace.ir.metadata import Judgement
from headrace.model import Graph
from headrace.ops.elementwise.family import Cast
from headrace.ops.shape.views import View
from headrace.ops.sources import Constant
from headrace.train.inputs.columns import SAMPLE_WEIGHT

_CHOOSING = {"softmax", "sigmoid", "argmax"}
_NORMALISING = {"log", "exp", "sum", "max", "stop_gradient"}


def divisor_of(x: Tensor) -> Tensor | None:
    """The denominator of a masked or weighted mean loss, or None."""
    parts = x.graph.ir.metadata.losses.get(x)
    return None if parts is None else parts.divisor


def loss_operands_in(graph: Graph) -> list[Judgement[Tensor]]:
    """Those of the graph's losses, also where one was scaled by a constant."""
    table, found = graph.ir.metadata.judgements, []
    for x in graph.losses.values():
        while x not in table and (isinstance(x.producer.op, View) or x.producer.kind == "multiply"):
            computed = [y for y in x.producer.inputs if not isinstance(y.producer.op, Constant)]
            if len(computed) != 1:
                break
            (x,) = computed
        if x in table:
            found.append(table[x])
    return found


def labels_and_mask_of(graph: Graph, predictions: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """The labels and the mask of the one loss which scores these predictions or their logits."""
    scores = _same_scores(predictions)
    found: list[tuple[Tensor | None, Tensor | None]] = [
        (x.labels, x.mask) for x in loss_operands_in(graph) if scores & _same_scores(x.predictions)
    ]
    unbuilt = graph.ir.metadata.setup.losses
    found = found or [(None, x.mask) for x in unbuilt if scores & _same_scores(x.output)]
    return found[0] if len(found) == 1 else (None, None)


def factors_of(graph: Graph, losses: Iterable[Tensor], scores: Tensor) -> list[Tensor]:
    """The mask and the weights of the one loss, among or within these, that scores the scores."""
    live, metadata = Liveness(losses), graph.ir.metadata
    operands = (x for loss, x in metadata.judgements.items() if loss in live)
    found = [x for x in operands if scores in _same_scores(x.predictions)]
    if len(found) != 1:
        return []
    factors = found[0].mask, found[0].weights, metadata.setup.columns.get(SAMPLE_WEIGHT)
    return [x for x in factors if x is not None and x in live]


def behind_casts(x: Tensor) -> Tensor:
    while isinstance(x.producer.op, View | Cast):
        x = x.producer.inputs[0]
    return x


def _same_scores(x: Tensor) -> set[Tensor]:
    """x, and the probabilities and logits that it is made from, which have the same labels."""
    found, is_logit = set(), False
    while True:
        found.add(x := behind_casts(x))
        kind, inputs = x.producer.kind, x.producer.inputs
        if _chooses(x):
            is_logit = True
        elif kind in ("multiply", "divide") and is_logit:  # by a temperature
            scaled = [y for y in inputs if y.shape is None or y.shape[-1:] not in ((), (1,))]
            if len(scaled) != 1:
                return found
            inputs = (scaled[0],)
        elif kind not in ("log", "exp") or not _chooses(behind_casts(inputs[0])):
            return found
        x = inputs[0]


def _chooses(x: Tensor) -> bool:
    """Whether x is made from logits. A log-softmax subtracts their largest, or log-sum-exp."""
    if x.producer.kind != "subtract":
        return x.producer.kind in _CHOOSING
    logits, y = x.producer.inputs
    while y is not logits and (y.producer.kind in _NORMALISING or isinstance(y.producer.op, View)):
        y = y.producer.inputs[0]
    return y is logits
