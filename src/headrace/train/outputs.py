"""What a graph predicts, as opposed to what it is trained by."""

from __future__ import annotations

from headrace.graph.dtypes import kind_of
from headrace.model import Graph
from headrace.ops.tensor import Tensor


def model_outputs(graph: Graph) -> dict[str, Tensor]:
    """The outputs that are no losses.

    In a built graph the losses may be all that nothing reads. What they judge then counts: the
    computed floats that enter the scope which `hr.loss` opens for each.
    """
    losses = set(graph.losses.values())
    if outputs := {name: x for name, x in graph.outputs.items() if x not in losses}:
        return outputs
    scopes = tuple(f"{loss.name}/" for loss in losses)
    judged = {
        x.name: x
        for x in graph.tensors
        if x.producer.inputs and kind_of(x.dtype) == "f" and not x.name.startswith(scopes)
        if any(reader.name.startswith(scopes) for reader in x.readers)
    }
    return judged or dict(graph.outputs)
