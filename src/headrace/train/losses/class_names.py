"""The names of the classes that a loss's labels number."""

from __future__ import annotations

from headrace.analysis.constants import constant_value
from headrace.functional.tensor import Tensor
from headrace.ops.elementwise.family import Cast
from headrace.ops.shape.views import View


def vocabulary_of(labels: Tensor) -> tuple[str, ...]:
    """The tokens whose ids, or one-hot vectors, the labels are. Empty if no vocabulary tells."""
    mappers, x = labels.graph.ir.metadata.mappers, labels
    while x not in mappers:
        if isinstance(x.producer.op, View | Cast):
            x = x.producer.inputs[0]
        elif (ids := _behind_one_hot(x)) is not None:
            x = ids
        else:
            return ()
    tokens = mappers[x].tokens
    if tokens is None or (values := constant_value(tokens)) is None:
        return ()
    return tuple(
        token.decode(errors="replace") if isinstance(token, bytes) else str(token)
        for token in values.tolist()
    )


def _behind_one_hot(x: Tensor) -> Tensor | None:
    """The ids, if x is `where(ids == arange(n), 1, 0)`."""
    if x.producer.kind != "where" or (hit := x.producer.inputs[0].producer).kind != "equal":
        return None
    places, on = constant_value(hit.inputs[1]), constant_value(x.producer.inputs[1])
    if places is None or places.ndim != 1 or on is None or not on.all():
        return None
    return hit.inputs[0] if places.tolist() == list(range(len(places))) else None
