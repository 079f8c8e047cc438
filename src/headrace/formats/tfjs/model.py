"""Reads the JSON of a TF.js graph model into the plain data of a TensorFlow graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import json_format

from headrace.errors import FormatError
from headrace.formats.common.json_fields import member
from headrace.formats.common.limits import require_few_nodes
from headrace.formats.dataflow.definitions import Body, GraphDef, NodeDef, Ref
from headrace.formats.dataflow.wiring import Nodes, ends, source_of
from headrace.formats.tensorflow.graphdef import read_graph
from headrace.formats.tensorflow.initialising import is_table, with_shared_name
from headrace.formats.tensorflow.schema import new_message
from headrace.formats.tfjs.weights import read_weights
from headrace.ir.dtypes import STRING, Array


def read_model(document: dict[str, Any], path: Path) -> GraphDef:
    main = _graph(document, "modelTopology")
    manifest = member({"weightsManifest": [], **document}, "weightsManifest", list, "the model")
    weights = read_weights(manifest, path)

    def filled(nodes: Iterable[NodeDef]) -> tuple[NodeDef, ...]:
        return tuple(_with_value(node, weights) if node.op == "Const" else node for node in nodes)

    has_initialiser = bool(document.get("modelInitializer"))
    initialiser = _graph(document, "modelInitializer") if has_initialiser else GraphDef((), {})
    steps = {node.name: node for node in filled(initialiser.nodes)}
    signature = _signature(document)
    tables = _tables(signature, document.get("initializerSignature") or {}, steps)
    functions = {**initialiser.functions, **main.functions}
    return GraphDef(
        nodes=filled(tables.get(node.name, node) for node in main.nodes),
        functions={name: replace(f, nodes=filled(f.nodes)) for name, f in functions.items()},
        inputs=_ports(signature, "inputs"),
        outputs=_ports(signature, "outputs"),
        initialiser=Body(tuple(steps.values()), effects=tuple(node.name for node in ends(steps))),
    )


def _graph(document: dict[str, Any], key: str) -> GraphDef:
    topology, message = member(document, key, dict, "the model"), new_message("GraphDef")
    # Parsing is slow, so the nodes are counted first.
    require_few_nodes(len(nodes) if isinstance(nodes := topology.get("node"), list) else 0)
    try:
        json_format.ParseDict(topology, message, ignore_unknown_fields=True)
    except Exception as error:  # protobuf lets many kinds through, even a SystemError
        raise FormatError(f"its {key} is damaged: {str(error)[:300]}") from None
    return read_graph(message)


def _tables(signature: dict[str, Any], initialiser_signature: object, steps: Nodes) -> Nodes:
    """The initialiser's tables, in place of the placeholders to which TF.js would feed them."""
    given = {
        entry.resource: entry.ref for entry in _entries(initialiser_signature, "outputs").values()
    }
    tables = {}
    for key, (ref, resource) in _entries(signature, "inputs").items():
        if resource is None:
            continue
        table = steps.get(source_of(given[resource], steps).node) if resource in given else None
        if table is None:
            raise FormatError(f"its modelInitializer gives no table for the input '{key}'.")
        if is_table(table):
            attributes = with_shared_name(table).attributes
            tables[ref.node] = NodeDef(ref.node, table.op, attributes=attributes)
    return tables


def _with_value(node: NodeDef, weights: Mapping[str, Array]) -> NodeDef:
    if node.name not in weights:
        raise FormatError(f"the weights manifest lacks the constant '{node.name}'.")
    value, dtype = weights[node.name], node.attributes.get("dtype")
    if isinstance(dtype, np.dtype) and (dtype == STRING) == (value.dtype == STRING):
        value = value.astype(dtype, copy=False)  # TF.js stores wide types as narrow ones
    return replace(node, attributes={"value": value}, place=node.name)


def _signature(document: dict[str, Any]) -> dict[str, Any]:
    for holder in (document, document.get("userDefinedMetadata")):
        if isinstance(holder, dict) and holder.get("signature"):
            return member(holder, "signature", dict, "the model")
    return {}


class _Entry(NamedTuple):
    ref: Ref
    resource: str | None  # it has one if it is a table's handle, and none of the user's business


def _entries(signature: object, side: str) -> dict[str, _Entry]:
    filled = {side: {}, **signature} if isinstance(signature, dict) else signature
    listed = member(filled, side, dict, "the signature")
    entries = {}
    for key in listed:
        entry = {"name": key, **member(listed, key, dict, "the signature")}
        ref = Ref.parse(member(entry, "name", str, f"the signature's '{key}'"))
        entries[key] = _Entry(ref, str(entry["resourceId"]) if "resourceId" in entry else None)
    return entries


def _ports(signature: dict[str, Any], side: str) -> dict[str, Ref]:
    return {key: ref for key, (ref, table) in _entries(signature, side).items() if table is None}
