"""Reads the JSON of a TF.js graph model into the plain data of a TensorFlow graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import json_format

from headrace.errors import FormatError
from headrace.formats.tensorflow.definitions import GraphDef, NodeDef, Ref
from headrace.formats.tensorflow.graphdef import read_graph
from headrace.formats.tensorflow.schema import new_message
from headrace.formats.tfjs.weights import member, read_weights
from headrace.graph.dtypes import STRING, Array


def read_model(document: dict[str, Any], folder: Path) -> GraphDef:
    topology = member(document, "modelTopology", dict, "the model")
    message = new_message("GraphDef")
    try:
        json_format.ParseDict(topology, message, ignore_unknown_fields=True)
    except (json_format.ParseError, TypeError, ValueError) as error:
        raise FormatError(f"its modelTopology is damaged: {str(error)[:300]}") from None
    graph = read_graph(message)
    manifest = member({"weightsManifest": [], **document}, "weightsManifest", list, "the model")
    weights = read_weights(manifest, folder)

    def filled(nodes: tuple[NodeDef, ...]) -> tuple[NodeDef, ...]:
        return tuple(_with_value(node, weights) if node.op == "Const" else node for node in nodes)

    signature = _signature(document)
    return GraphDef(
        nodes=filled(graph.nodes),
        functions={name: replace(f, nodes=filled(f.nodes)) for name, f in graph.functions.items()},
        inputs=_ports(signature, "inputs"),
        outputs=_ports(signature, "outputs"),
    )


def _with_value(node: NodeDef, weights: Mapping[str, Array]) -> NodeDef:
    if node.name not in weights:
        raise FormatError(f"the weights manifest lacks the constant '{node.name}'.")
    value, dtype = weights[node.name], node.attributes.get("dtype")
    if isinstance(dtype, np.dtype) and (dtype == STRING) == (value.dtype == STRING):
        value = value.astype(dtype, copy=False)  # TF.js stores wide types as narrow ones
    return replace(node, attributes={"value": value})


def _signature(document: dict[str, Any]) -> dict[str, Any]:
    for holder in (document, document.get("userDefinedMetadata")):
        if isinstance(holder, dict) and holder.get("signature"):
            return member(holder, "signature", dict, "the model")
    return {}


def _ports(signature: dict[str, Any], side: str) -> dict[str, Ref]:
    """An entry with a resourceId is a table's handle, and none of the user's business."""
    entries = member({side: {}, **signature}, side, dict, "the signature")
    ports = {}
    for key in entries:
        entry = {"name": key, **member(entries, key, dict, "the signature")}
        if "resourceId" not in entry:
            ports[key] = Ref.parse(member(entry, "name", str, f"the signature's '{key}'"))
    return ports
