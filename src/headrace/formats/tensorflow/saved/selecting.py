"""Which of a meta graph's nodes are loaded. The rest save, train, or serve other signatures."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

from headrace.errors import FormatError
from headrace.formats.dataflow.definitions import NodeDef, Ref
from headrace.formats.dataflow.wiring import Nodes, ends, following, needed_by
from headrace.formats.tensorflow.ops import CONVERTERS
from headrace.formats.tensorflow.variables import VARIABLES

_SAVING = ("Save", "SaveV2", "SaveSlices", "Restore", "RestoreV2", "RestoreSlice")
_GRADIENT = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.*)")  # the scope that tf.gradients opens
_GRADIENT_SEED = re.compile(r"Fill|grad_ys_\d+")
_CHANGING = re.compile(r"Apply|Assign|^(Resource)?Scatter(Add|Sub|Update)")


def wanted(
    meta_graph: Any, nodes: Nodes, inputs: Mapping[str, Ref], outputs: Mapping[str, Ref]
) -> list[str]:
    """The nodes to load, with all that they need.

    These are a signature's, and whatever else follows from its inputs alone. Without one they
    are the whole network.
    """
    if not outputs and meta_graph.object_graph_def.nodes:
        raise FormatError(
            "it has no signature and no traced __call__, so there is nothing to run. "
            "Save it again with tf.saved_model.save(model, folder, signatures=function)."
        )
    results = _results(nodes)
    if not outputs:
        return [node.name for node in results]
    declared = [ref.node for ref in (*inputs.values(), *outputs.values())]
    if missing := [name for name in declared if name not in nodes]:
        raise FormatError(f"its signature names '{missing[0]}', which is not in the graph.")
    needed = {node.name for node in needed_by(declared, nodes)}
    others = (name for name, n in nodes.items() if n.op == "Placeholder" and name not in needed)
    computable = following((ref.node for ref in inputs.values()), nodes) - following(others, nodes)
    known = (node.name for node in results if node.op in CONVERTERS and node.op != "NoOp")
    return declared + [name for name in known if name in computable]


def _results(nodes: Nodes) -> list[NodeDef]:
    """Where the graph ends, once what saves, initialises, trains and logs it is taken away."""
    saving = following((name for name, node in nodes.items() if node.op in _SAVING), nodes)
    last = {node.name for node in ends(nodes)} - saving
    logging = following((n.name for n in nodes.values() if n.op.endswith("Summary")), nodes)
    serving = {name for name in nodes if _serves_a_variable(name, nodes)}
    unwanted = _training(nodes) | logging | serving

    def is_wanted(node: NodeDef) -> bool:
        if node.op == "NoOp":
            members = (nodes[name] for name in node.controls if name in nodes)
            return any(member.op != "NoOp" and member.name not in serving for member in members)
        return bool(node.inputs) or node.op == "Placeholder" or node.name in last

    roots = (n.name for n in needed_by(last, nodes) if n.name not in unwanted and is_wanted(n))
    return ends({node.name: node for node in needed_by(roots, nodes)})


def _training(nodes: Nodes) -> set[str]:
    """The gradients and the optimiser's steps.

    A gradient that changes nothing is a result, unless it pops the stacks of a TensorFlow 1 loop.
    """
    scoped = {name: found[1] for name in nodes if (found := _GRADIENT.search(name))}
    seeds = (name for name, inner in scoped.items() if _GRADIENT_SEED.fullmatch(inner))
    trains = any(_CHANGING.search(nodes[name].op) for name in following(seeds, nodes))
    pops = any(nodes[name].op.startswith("StackPop") for name in scoped)
    return following(scoped, nodes) if trains or pops else set()


def _serves_a_variable(name: str, nodes: Nodes) -> bool:
    """A variable's scope, and its update's, hold the nodes that initialise, test and read it."""
    scopes = itertools.accumulate(name.split("/")[:-1], "{}/{}".format)
    ops = (nodes[scope].op for scope in scopes if scope in nodes)
    return any(op in VARIABLES or "Apply" in op for op in ops)
