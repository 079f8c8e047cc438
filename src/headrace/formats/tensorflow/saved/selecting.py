"""Which of a meta graph's nodes are loaded. The rest save, restore, or serve other signatures."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from headrace.errors import FormatError
from headrace.formats.tensorflow.definitions import NodeDef, Ref
from headrace.formats.tensorflow.registry import CONVERTERS
from headrace.formats.tensorflow.variables import VARIABLES
from headrace.formats.tensorflow.wiring import Nodes, ends, following, needed_by

_SAVING = ("Save", "SaveV2", "SaveSlices", "Restore", "RestoreV2", "RestoreSlice")


def wanted(
    meta_graph: Any, nodes: Nodes, inputs: Mapping[str, Ref], outputs: Mapping[str, Ref]
) -> list[str]:
    """The nodes to load, with all that they need.

    These are a signature's, and whatever else follows from its inputs alone. Without one they
    are the whole graph.
    """
    if not outputs and meta_graph.object_graph_def.nodes:
        raise FormatError(
            "it has no signature, so nothing tells what to run. "
            "Save it again with tf.saved_model.save(model, folder, signatures=function)."
        )
    saving = following((name for name, node in nodes.items() if node.op in _SAVING), nodes)
    last = [node for node in ends(nodes) if node.name not in saving]
    if not outputs:
        return [node.name for node in last if not _serves_a_variable(node, nodes)]
    declared = [ref.node for ref in (*inputs.values(), *outputs.values())]
    if missing := [name for name in declared if name not in nodes]:
        raise FormatError(f"its signature names '{missing[0]}', which is not in the graph.")
    needed = {node.name for node in needed_by(declared, nodes)}
    others = (name for name, n in nodes.items() if n.op == "Placeholder" and name not in needed)
    computable = following((ref.node for ref in inputs.values()), nodes) - following(others, nodes)
    results = (node for node in last if node.op in CONVERTERS and node.op != "NoOp")
    return declared + [node.name for node in results if node.name in computable]


def _serves_a_variable(node: NodeDef, nodes: Nodes) -> bool:
    """Each variable has nodes in its scope that test and read it, whether or not they are used."""
    scopes = itertools.accumulate(node.name.split("/")[:-1], "{}/{}".format)
    return any(scope in nodes and nodes[scope].op in VARIABLES for scope in scopes)
