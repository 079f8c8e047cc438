"""Migrates files of version 1, which hold their annotations as the names of tensors.

A function's parts lie in a scope, such as 'huber/given_labels', and an identity outside that
scope gives its result. A name that only looks like one of these is passed over.
"""

from __future__ import annotations

from collections.abc import Callable

from headrace.functional.builder import Builder
from headrace.functional.tensor import Tensor
from headrace.ir.metadata import Bounds, Judgement, LossParts, Mapper, NullMask, SngpHead
from headrace.ops.shape.views import View
from headrace.ops.state.variables import storage_of

_BOUNDS = {"labels_from_0_to_1": Bounds(0, 1), "labels_of_either_sign": Bounds(-1, 1)}
_VOCABULARIES = "vocabularies/"

Part = Callable[[str], Tensor | None]


def annotate_from_names(graph: Builder) -> None:
    metadata, tensors, results = graph.ir.metadata, graph.ir.names.values, _results(graph)

    def parts_in(scope: str) -> Part:
        return lambda part: tensors.get(f"{scope}/{part}")

    for x in graph.tensors:
        if x.producer.kind == "if_fed":
            metadata.masks[x.producer.inputs[0]] = x
        if x.producer.kind != "identity":
            continue
        scope, _, last = x.name.rpartition("/")
        part, result = parts_in(scope), tensors.get(scope, results.get(scope))
        if f"/{_VOCABULARIES}" in f"/{x.name}":
            metadata.vocabularies[x] = x.name.replace(_VOCABULARIES, "", 1)
        elif last in _BOUNDS:
            metadata.bounds[x] = _BOUNDS[last]
        elif result is None:
            continue
        elif last == "given_labels":
            _annotate_loss(graph, results.get(scope, result), x, part)
        elif last == "missing" and (stored := part("stored")) is not None:
            metadata.nulls[result] = NullMask(stored, x)
        elif last == "input" and (part("tokens") is not None or part("spread") is not None):
            metadata.mappers[result] = Mapper(x, *map(part, Mapper._fields[1:]))

    for name, x in graph.variables.items():
        scope, role = name.rpartition("/")[0], storage_of(x).settings.get("role")
        if role == "state":
            metadata.states[x] = scope
        elif role == "gaussian process":
            found = [y for y in map(parts_in(scope), SngpHead._fields) if y is not None]
            if len(found) == len(SngpHead._fields):
                metadata.heads[x] = SngpHead(*found)
        elif (kernel := name.removesuffix("/spectral/vector")) != name and kernel in tensors:
            metadata.power_vectors[tensors[kernel]] = x


def _results(graph: Builder) -> dict[str, Tensor]:
    """The first identity that leads out of each scope. So a renamed result is found too."""
    results: dict[str, Tensor] = {}
    for node in graph.ir.nodes:
        if node.kind == "identity":
            scope = node.inputs[0].name.rpartition("/")[0]
            if not node.name.startswith(f"{scope}/"):
                results.setdefault(scope, node.outputs[0])
    return results


def _annotate_loss(graph: Builder, loss: Tensor, labels: Tensor, part: Part) -> None:
    mask, divisor = part("given_mask"), part("mean_divisor")
    if (judged := part("given_predictions")) is not None:
        predictions = _operand(judged, "identity")
        if predictions is part("astype"):  # from 16 bits
            predictions = _operand(predictions, "astype")
        graph.ir.metadata.judgements[loss] = Judgement(labels, predictions, mask)
    terms, weights = _operand(loss, "identity"), None
    if divisor is not None:
        terms, weights = _operand(terms, "divide"), _operand(divisor, "sum")
        counted = _operand(_operand(weights, "broadcast_to"), "astype")
        while counted is not mask and isinstance(counted.producer.op, View):
            counted = counted.producer.inputs[0]
        weights = None if counted is mask else weights
    terms = _operand(terms, "sum", "mean") if loss.ndim == 0 else terms
    graph.ir.metadata.losses[loss] = LossParts(terms, divisor, weights)


def _operand(x: Tensor, *kinds: str) -> Tensor:
    """The first input of x's node, if that has one of these kinds, and else x."""
    return x.producer.inputs[0] if x.producer.kind in kinds else x
