"""Builds a SameDiff model into a graph, in which each tensor has its variable's name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from headrace.errors import FormatError, quoted
from headrace.formats.common.custom import Custom
from headrace.formats.dataflow.definitions import Body, NodeDef
from headrace.formats.dataflow.scope import Library, built_body, convert_alone
from headrace.formats.samediff import training
from headrace.formats.samediff.container import Model, Role
from headrace.formats.samediff.ops.control import FLOW_CONVERTERS
from headrace.formats.samediff.ops.losses import JUDGED
from headrace.formats.samediff.registry import CONVERTERS
from headrace.formats.samediff.translation import SOURCES, Translation
from headrace.functional.builder import Builder, blank_like
from headrace.functional.tensor import Tensor
from headrace.ir import sizes
from headrace.ir.metadata import Judgement
from headrace.ir.provenance import Provenance
from headrace.ops.deferred import Converted


def _library(custom: Custom) -> Library:
    return Library("samediff", {**FLOW_CONVERTERS, **CONVERTERS}, custom)


def convert_deferred(op: str, attributes: Mapping[str, Any], inputs: Sequence[Tensor]) -> Converted:
    return convert_alone(_library({}), op, attributes, inputs)


def import_model(graph: Builder, model: Model, custom: Custom) -> Provenance:
    translation = Translation(model)
    library = _library(custom)
    nodes = _with_needed_sizes(translation.nodes, library, blank_like(graph))
    graph.ir.names.reserved = {name for name in translation.refs if ":" in name}
    built_body(graph, library, Body(nodes))
    graph.ir.names.reserved = set()
    values = graph.ir.names.values
    tensors = {
        name: values[str(ref)] for name, ref in translation.refs.items() if str(ref) in values
    }
    graph.ir.names.rename_values({x: name for name, x in tensors.items()})
    graph.inputs = {x.name: tensors[x.name] for x in model.variables if x.role is Role.PLACEHOLDER}
    needed = {name for node in nodes for name in node.dependencies()}
    results = (x.name for x in model.variables if x.role is Role.RESULT)
    graph.outputs = {
        name: x
        for name in results
        if translation.refs[name].node not in needed
        if (x := tensors.get(name)) is not None and x.producer.block is graph.ir.root
    }
    if lost := [name for name in model.losses if name not in tensors]:
        raise FormatError(f"its loss {quoted(lost)} is no variable of the graph.")
    training.set_up(graph, model, tensors)
    _record_judgements(graph, translation, tensors)
    return Provenance("SameDiff", Counter(operation.op for operation in model.operations))


def _record_judgements(
    graph: Builder, translation: Translation, tensors: Mapping[str, Tensor]
) -> None:
    """What each loss op compares, which is what metrics judge by default."""
    nodes = {node.name: node for node in translation.nodes}
    by_ref = {translation.refs[name]: x for name, x in tensors.items()}
    mask = graph.ir.metadata.setup.columns.get("labels_mask")
    for name, loss in graph.losses.items():
        node = nodes[translation.refs[name].node]
        if (places := JUDGED.get(node.op)) and max(places) < len(node.inputs):
            labels, predictions = (by_ref[node.inputs[place]] for place in places)
            graph.ir.metadata.judgements[loss] = Judgement(labels, predictions, mask)


def _with_needed_sizes(
    nodes: Sequence[NodeDef], library: Library, trial: Builder
) -> tuple[NodeDef, ...]:
    """SameDiff does not hold a feed to its placeholder's sizes, and its files rely on that.

    So a size stays only if the graph fails on the next one, as a trial with open sizes shows.
    """
    declared = {
        node.name: shape
        for node in nodes
        if node.op == SOURCES[Role.PLACEHOLDER] and (shape := node.attributes["shape"])
    }

    def keeping(kept: set[tuple[int, int]]) -> tuple[NodeDef, ...]:
        def narrowed(node: NodeDef) -> NodeDef:
            shape = [n if (axis, n) in kept else None for axis, n in enumerate(declared[node.name])]
            return replace(node, attributes={**node.attributes, "shape": tuple(shape)})

        return tuple(narrowed(node) if node.name in declared else node for node in nodes)

    if not any(map(any, declared.values())):
        return keeping(set())
    built_body(trial, library, Body(keeping(set())))
    return keeping(_needed(trial, {trial[f"{name}:0"]: shape for name, shape in declared.items()}))


def _needed(
    trial: Builder, declared: Mapping[Tensor, Sequence[int | None]]
) -> set[tuple[int, int]]:
    """As (axis, size). Equal ones change together, as do the steps of features and of labels."""
    alike: defaultdict[tuple[int, int], list[sizes.Atom]] = defaultdict(list)
    for x, shape in declared.items():
        for axis, (size, unknown) in enumerate(zip(shape, x.type.known_dims, strict=True)):
            alike[axis, size or 0] += sizes.atoms_in([unknown])
    usual = {atom: size or 1 for (_, size), atoms in alike.items() for atom in atoms}
    guards = [
        guard
        for guard in dict.fromkeys(guard for node in trial.ir.nodes for guard in node.guards)
        if all(atom.arguments or atom in usual for atom in sizes.atoms_in([guard]))
        if not sizes.evaluate(guard, usual.__getitem__)
    ]

    def fails(changed: Mapping[sizes.Atom, int]) -> bool:
        return any(sizes.evaluate(guard, (usual | dict(changed)).__getitem__) for guard in guards)

    return {
        key for key, atoms in alike.items() if key[1] and fails(dict.fromkeys(atoms, key[1] + 1))
    }
