"""Ties together the nodes that belong to one variable, which the file leaves to a session."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from headrace.formats.dataflow.definitions import Body, NodeDef, Ref
from headrace.ir.dtypes import Array

_OLD_VARIABLES = ("Variable", "VariableV2")
VARIABLES = (*_OLD_VARIABLES, "VarHandleOp")
ASSIGNMENTS = ("Assign", "AssignVariableOp")

STORED = "_stored"  # the attribute of a variable that a checkpoint restores


class Stored(NamedTuple):
    value: Array
    trainable: bool


def stored_in(node: NodeDef) -> Stored | None:
    stored = node.attributes.get(STORED)
    return stored if isinstance(stored, Stored) else None


def link_variables(body: Body) -> Body:
    """Gives each variable its initial value as an input, and joins those that share a name."""
    nodes = {node.name: node for node in body.nodes}
    first: dict[object, str] = {}
    for reader, read, variable in list(_late_readers(nodes)):
        nodes[reader] = nodes[reader].rewired({read: variable}, {})
    variables = [node for node in body.nodes if node.op in VARIABLES]
    for node in sorted(variables, key=_lacks_value):
        shared = node.attributes.get("shared_name")
        key = (node.op, node.attributes.get("container") or "", shared) if shared else node.name
        first.setdefault(key, node.name)
        if _lacks_value(node) and first[key] == node.name:
            nodes[node.name] = replace(node, inputs=_initial_value(node.name, nodes))
        elif _lacks_value(node):
            nodes[node.name] = NodeDef(node.name, "Identity", (Ref(first[key]),), node.controls)
    return replace(body, nodes=tuple(nodes.values()))


def _lacks_value(variable: NodeDef) -> bool:
    return not variable.inputs and not stored_in(variable)


def _initial_value(variable: str, nodes: Mapping[str, NodeDef]) -> tuple[Ref, ...]:
    """What the variable's own initialiser assigns, unless that waits for state or control flow."""
    initialiser = nodes.get(f"{variable}/Assign")
    if not initialiser or initialiser.op not in ASSIGNMENTS:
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


def _late_readers(nodes: Mapping[str, NodeDef]) -> Iterator[tuple[str, Ref, Ref]]:
    """(reader, read, variable) wherever an old variable's `read` is used after a change to it.

    That `read` shares the variable's memory, so its reader sees the change.
    """
    waiting: defaultdict[str, list[NodeDef]] = defaultdict(list)
    for node in nodes.values():
        for name in node.dependencies():
            waiting[name].append(node)
    for name in (name for name, node in nodes.items() if node.op in _OLD_VARIABLES):
        read = nodes.get(f"{name}/read")
        if not read or read.op != "Identity" or read.inputs != (Ref(name),):
            continue
        pending = [node for node in waiting[name] if node.op.startswith(("Assign", "Scatter"))]
        later: set[NodeDef] = set()
        while pending:
            pending += (found := set(waiting[pending.pop().name]) - later)
            later |= found
        for reader in later.intersection(waiting[read.name]):
            yield reader.name, Ref(read.name), Ref(name)
