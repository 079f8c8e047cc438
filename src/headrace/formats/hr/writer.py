"""From a graph to the pieces of its file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats.common.limits import require_few_nodes
from headrace.formats.hr.annotations import write_annotations
from headrace.formats.hr.attributes import Writing
from headrace.formats.hr.container import as_json, packed
from headrace.formats.hr.functions import FunctionNames
from headrace.formats.hr.setup import write_setup
from headrace.formats.hr.table import write_op
from headrace.functional.builder import Builder
from headrace.functional.tensor import Block, Node, Tensor
from headrace.ir.provenance import Provenance
from headrace.ops.foreign import NumpyCall


class History(NamedTuple):
    """What a file holds of a graph's past."""

    provenance: Provenance
    runs: int  # those that drew random numbers


def write_graph(
    graph: Builder, history: History, *, optimizer_state: bool
) -> list[bytes | memoryview]:
    """The file, in pieces that share the memory of the weights. Call it `at_one_moment`."""
    require_few_nodes(len(graph.ir.nodes))
    writing, functions = Writing(graph.ir.named_sizes), FunctionNames(graph.ir.nodes)
    nodes = [_node(graph, node, writing, functions) for node in graph.ir.nodes]
    metadata = graph.ir.metadata.copied({x: x for x in graph.tensors})
    fit = write_setup(metadata.setup, writing, with_state=optimizer_state)
    aliases = {name: x for name, x in graph.ir.names.aliases.items() if _holds(graph, x)}
    training = graph.ir.training
    document: dict[str, Any] = {
        "nodes": nodes,
        "variables": writing.variables,
        "inputs": _by_key(graph.ir.inputs),
        "outputs": _by_key(graph.ir.outputs),
        "losses": _by_key(graph.ir.losses),
        "aliases": _by_key(aliases),
        "training": training.name if training is not None and _holds(graph, training) else None,
        "seed": int(graph.ir.seed),
        "runs": history.runs,
        "provenance": {
            "format": history.provenance.format,
            **({"release": history.provenance.release} if history.provenance.release else {}),
            "ops": history.provenance.ops,
            "layers": [asdict(row) for row in history.provenance.layers],
            **({"lambdas": history.provenance.lambdas} if history.provenance.lambdas else {}),
            **({"options": history.provenance.options} if history.provenance.options else {}),
        },
    }
    document |= {"fit": fit} if fit else {}
    if tables := write_annotations(metadata.tables()):
        document["annotations"] = tables
    if graph.classes:
        document["classes"] = list(graph.classes)
    if graph.ir.metadata.loose_sizes:
        document["loose_sizes"] = True
    if graph.ir.metadata.header:
        document["header"] = sorted(graph.ir.metadata.header)
    return list(packed(as_json(document), writing.arrays.entries))


def _holds(graph: Builder, x: Tensor) -> bool:
    """False for a tensor that was taken back or edited away."""
    return graph.ir.names.values.get(x.name) is x


def _by_key(tensors: Mapping[str, Tensor] | None) -> list[tuple[str, str]] | None:
    """Pairs, since other tools need not keep the order of an object's members."""
    return None if tensors is None else [(key, x.name) for key, x in tensors.items()]


def _node(graph: Builder, node: Node, writing: Writing, functions: FunctionNames) -> dict[str, Any]:
    op, owner = node.op, node.block.owner
    writing.name = node.outputs[0].name if node.outputs else node.name
    try:
        kind, attributes = write_op(
            functions.without_code(op) if isinstance(op, NumpyCall) else op, writing
        )
    except FormatError as error:
        raise FormatError(f"node {node.label}: {error}") from None
    record = {
        "name": node.name,
        "op": kind,
        "attributes": attributes,
        "inputs": [x.name for x in node.inputs],
        "outputs": [x.name for x in node.outputs],
        "controls": [control.name for control in node.control_inputs],
        "inside": owner and {"node": owner.name, "body": owner.bodies.index(node.block)},
        "bodies": [_body(body) for body in node.bodies],
        "origin": node.origin,
        "baked": [x.name for x in node.baked if _holds(graph, x)],
    }
    return {key: value for key, value in record.items() if value}


def _body(body: Block) -> dict[str, list[str]]:
    return {
        "parameters": [x.producer.name for x in body.parameters],
        "results": [x.name for x in body.results],
        "effects": [node.name for node in body.effects],
    }
