"""Makes the losses of `hr.loss` read the data's column `sample_weight`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from headrace.analysis.liveness import Liveness
from headrace.data.source import Column
from headrace.edits.rewiring import redirect
from headrace.edits.transaction import editing
from headrace.errors import FeedError, quoted
from headrace.functional.array import maths, reductions
from headrace.functional.array.creation import full, ones_like, shape
from headrace.functional.array.manipulation import broadcast_to, concat, ensure_shape, reshape
from headrace.functional.builder import Key
from headrace.functional.effects import checked
from headrace.functional.tensor import Tensor
from headrace.ir.dtypes import INT64
from headrace.model import Graph
from headrace.ops.operands import apply
from headrace.ops.shape.views import Default, View
from headrace.ops.sources import Placeholder
from headrace.train.inputs.columns import SAMPLE_WEIGHT, input_named, stated

_LINEAR = {"add", "subtract", "negative", "multiply", "sum", "mean", "astype"}


def attach_sample_weights(
    graph: Graph,
    losses: Collection[Tensor],
    present: Sequence[Column],
    columns: Mapping[str, Key] | None,
) -> None:
    """If the column is present, scales the terms of each `hr.loss` among or within these losses.

    The graph is edited once for each. The weights are 1 in a run that does not feed them, and so
    no other result changes. A loss that reads the column in a way of its own is left alone.
    """
    if SAMPLE_WEIGHT not in dict.fromkeys(present) or not losses:
        return
    live, kept = Liveness(losses), graph.ir.metadata.setup.columns.get(SAMPLE_WEIGHT)
    weights = kept if kept is not None and isinstance(kept.producer.op, Default) else None
    own = stated(graph, columns).get(SAMPLE_WEIGHT), kept, input_named(graph, SAMPLE_WEIGHT)
    if any(x is not None and x is not weights and x in live for x in own):
        return
    found = [x for x in graph.ir.metadata.losses if x in live and x.ndim == 0]
    for loss in losses:
        if weights is None or weights not in Liveness([loss]):
            found += _unreduced_in(graph, loss, live)
    unweighted = {
        x: part
        for x, part in ((x, Liveness([x])) for x in found)
        if (weights is None or weights not in part) and graph.ir.metadata.losses[x].terms.ndim != 0
        if any(isinstance(node.op, Placeholder) for node in part.nodes)  # or it has no rows
    }
    if unweighted:
        _attach(graph, unweighted, weights)
    elif weights is None or weights not in live:
        raise FeedError(
            f"The data has a column '{SAMPLE_WEIGHT}', but the loss "
            f"{quoted(x.name for x in losses)} is no sum of hr.loss's, so its rows cannot be "
            "weighted. Use a placeholder of that name in the loss, or leave the column out."
        )


def _unreduced_in(graph: Graph, loss: Tensor, live: Liveness) -> Iterator[Tensor]:
    """The losses with reduction="none" in which `loss` is linear, so that weights commute."""
    pending = [loss]
    while pending:
        x = pending.pop()
        uses = sum(y is x for node in x.readers if node in live for y in node.inputs)
        if uses > 1:
            continue
        if x in graph.ir.metadata.losses:
            yield from [x] if x.ndim != 0 else []
        elif x.producer.kind in _LINEAR:
            pending += x.producer.inputs
        elif x.producer.kind == "divide" or isinstance(x.producer.op, View):
            pending.append(x.producer.inputs[0])


def _attach(graph: Graph, losses: Mapping[Tensor, Liveness], weights: Tensor | None) -> None:
    with editing(graph, keeps_types=True), graph.scope(SAMPLE_WEIGHT):
        if weights is None:
            one = graph.constant(1, next(iter(losses)).dtype)
            weights = apply(Default(None), one)
        for loss, live in losses.items():
            terms, _, summed = graph.ir.metadata.losses[loss]
            for x in (terms,) if summed is None else (terms, summed):
                readers = [node for node in x.readers if node in live]
                with graph.ir.inside(x.producer.block):
                    redirect(readers, {x: x * _along_first_axes(weights, x)})
        graph.ir.metadata.setup.columns[SAMPLE_WEIGHT] = weights


def _along_first_axes(weights: Tensor, x: Tensor) -> Tensor:
    """The weights, of any rank, in the shape of x. So they may be for each row or each step."""
    sizes = shape(x, dtype=INT64)
    rank = shape(sizes)[0] if x.ndim is None else x.ndim
    padded = concat([shape(weights, dtype=INT64), ones_like(sizes)])
    own, rest = padded[:rank], padded[rank:]
    fits = reductions.all(maths.equal(own, sizes) | (own == 1)) & reductions.all(rest == 1)
    problem = (
        f"the column '{SAMPLE_WEIGHT}' does not fit the first axes of the loss's terms. Give the "
        "loss its labels and predictions with the rows as their first axis, as in [rows, steps]. "
        "The shapes are"
    )
    weights = checked(weights, fits, problem, shape(weights), shape(x))
    return broadcast_to(on_first_axes(weights.astype(x.dtype), rank), sizes)


def on_first_axes(weights: Tensor, rank: int | Tensor) -> Tensor:
    """The weights with last axes of size 1 added or dropped, so that they have this rank."""
    ones = full([rank], weights.graph.constant(1, INT64))
    shaped = reshape(weights, concat([shape(weights, dtype=INT64), ones])[:rank])
    return ensure_shape(shaped, [None] * rank) if isinstance(rank, int) else shaped
