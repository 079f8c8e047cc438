"""What a graph predicts, as opposed to what it is trained by."""

from __future__ import annotations

from headrace.functional.tensor import Tensor
from headrace.model import Graph
from headrace.train.losses.parts import judgements_in


def model_outputs(graph: Graph) -> dict[str, Tensor]:
    """The outputs that are no losses.

    In a built graph the losses may be all that nothing reads. What they judge then counts.
    """
    losses = set(graph.losses.values())
    if outputs := {name: x for name, x in graph.outputs.items() if x not in losses}:
        return outputs
    judged = {x.predictions.name: x.predictions for x in judgements_in(graph)}
    return {name: x for name, x in judged.items() if x.producer.inputs} or dict(graph.outputs)
