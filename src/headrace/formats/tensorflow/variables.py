"""Ties together the nodes that belong to one variable, which the file leaves to a session."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from headrace.formats.tensorflow.definitions import Body, NodeDef, Ref

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


def link_variables(body: Body) -> Body:
    """Gives each variable its initial value as an input, and joins those that share a name."""
    nodes = {node.name: node for node in body.nodes}
    first: dict[object, str] = {}
    for node in body.nodes:
        if node.op not in VARIABLES:
            nodes[node.name] = _reading_late(node, nodes)
            continue
        shared = node.attributes.get("shared_name")
        key = (node.op, node.attributes.get("container") or "", shared) if shared else node.name
        if first.setdefault(key, node.name) == node.name:
            nodes[node.name] = replace(node, inputs=_initial_value(node.name, nodes))
        else:
            nodes[node.name] = NodeDef(node.name, "Identity", (Ref(first[key]),), node.controls)
    return replace(body, nodes=tuple(nodes.values()))


def _initial_value(variable: str, nodes: Mapping[str, NodeDef]) -> tuple[Ref, ...]:
    """What the variable's own initialiser assigns, unless that waits for state or control flow."""
    initialiser = nodes.get(f"{variable}/Assign")
    if not initialiser or initialiser.op not in ("Assign", "AssignVariableOp"):
        return ()
    seen = {ref.node for ref in initialiser.inputs[1:]}
    pending = list(seen)
    while pending:
        node = nodes.get(pending.pop())
        if node is None or node.op in VARIABLES or node.op.endswith(("Enter", "Switch")):
            return ()
        pending += set(node.dependencies()) - seen
        seen.update(node.dependencies())
    return initialiser.inputs[1:] if initialiser.inputs[:1] == (Ref(variable),) else ()


def _reading_late(node: NodeDef, nodes: Mapping[str, NodeDef]) -> NodeDef:
    """An old variable's `read` shares its memory, so a node that awaits a change sees that."""
    changes = [nodes[name] for name in node.controls if name in nodes]
    changed = {c.inputs[:1] for c in changes if c.op.startswith(("Assign", "Scatter"))}
    direct = {
        ref: read.inputs[0]
        for ref in node.inputs
        if (read := nodes.get(ref.node)) and read.op == "Identity" and read.inputs
        if read.inputs in changed and read.name == f"{read.inputs[0].node}/read"
    }
    return node.rewired(direct, {}) if direct else node
