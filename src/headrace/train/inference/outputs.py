"""What a graph predicts, as opposed to what it is trained by."""

from __future__ import annotations

from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.train.losses.parts import loss_operands_in


def model_outputs(graph: Graph) -> dict[str, Tensor]:
    """The outputs that are no losses.

    In a built graph the losses may be all that nothing reads. What they score then counts.
    """
    losses = set(graph.losses.values())
    if outputs := {name: x for name, x in graph.outputs.items() if x not in losses}:
        return outputs
    scored = {x.predictions.name: x.predictions for x in loss_operands_in(graph)}
    return {name: x for name, x in scored.items() if x.producer.inputs} or dict(graph.outputs)
