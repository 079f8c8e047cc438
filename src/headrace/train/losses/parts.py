"""Finds a loss's labels, mask and divisor, so that metrics weight batches as the loss does."""

from __future__ import annotations

from collections.abc import Iterable

from headrace.analysis.liveness import Liveness
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import kind_of
from headrace.ir.metadata import Judgement
from headrace.model import Graph
from headrace.ops.elementwise.family import Cast
from headrace.ops.shape.views import View
from headrace.ops.sources import Constant, Placeholder
from headrace.train.inputs.columns import SAMPLE_WEIGHT

_CHOOSING = {"softmax", "sigmoid", "argmax"}
_NORMALISING = {"log", "exp", "sum", "max", "stop_gradient"}


def divisor_of(x: Tensor) -> Tensor | None:
    """The denominator of a masked or weighted mean loss, or None.

    The loss may be scaled, and be added to a penalty or to losses with its mask and weights.
    """
    metadata, terms = x.graph.ir.metadata, _linear_terms(x)
    if not terms or any(term not in metadata.losses for term in terms):
        return None
    if len(terms) > 1 and len({_counted_by(term) for term in terms}) > 1:
        return None
    return metadata.losses[terms[0]].divisor


def averaged_terms(x: Tensor) -> list[Tensor] | None:
    """The terms and masks of a loss that is a mean over all the data, whatever the batch size."""
    metadata, losses = x.graph.ir.metadata, _linear_terms(x)
    if not losses or any(loss not in metadata.losses for loss in losses):
        return None
    parts = [metadata.losses[loss] for loss in losses]
    if divisor_of(x) is not None:
        counts = (part.divisor.producer.inputs[0] for part in parts if part.divisor is not None)
        return [*(part.terms for part in parts), *counts]
    are_means = all(behind_casts(loss).producer.kind == "mean" for loss in losses)
    return [part.terms for part in parts] if are_means else None


def _linear_terms(x: Tensor) -> list[Tensor]:
    """The tensors that depend on the data and of which x is an affine function, down to losses."""
    losses = x.graph.ir.metadata.losses

    def operands(y: Tensor) -> list[Tensor]:
        kind, op, inputs = y.producer.kind, y.producer.op, y.producer.inputs
        if y in losses or y.ndim != 0:
            return []
        if isinstance(op, View) or (isinstance(op, Cast) and kind_of(y.dtype) == "f"):
            return [inputs[0]]
        if kind not in ("add", "subtract", "negative", "multiply", "divide"):
            return []
        fed = [z for z in inputs if _reads_rows(z)]
        if kind == "divide":
            return [] if inputs[1] in fed else fed
        return [] if kind == "multiply" and len(fed) > 1 else fed

    pending, terms = [x], dict[Tensor, bool]()
    while pending:
        if (y := pending.pop()) not in terms:
            pending += (inner := operands(y))
            terms[y] = not inner
    return [y for y, is_term in terms.items() if is_term]


def _reads_rows(x: Tensor) -> bool:
    sources = (node for node in Liveness([x]).nodes if isinstance(node.op, Placeholder))
    return any(node.outputs[0].ndim != 0 for node in sources)


def _counted_by(loss: Tensor) -> object:
    """A key that is equal for losses whose divisors are in one proportion in every batch."""
    metadata = loss.graph.ir.metadata
    parts, judgement = metadata.losses[loss], metadata.judgements.get(loss)
    if judgement is None or parts.divisor is None:
        return loss
    factors = judgement.mask, None if parts.weights is None else judgement.weights
    return parts.weights is None, *(x if x is None else behind_casts(x) for x in factors)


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
