"""Walks over the nodes of a file, by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from headrace.formats.common.ordering import topological_order
from headrace.formats.dataflow.definitions import NodeDef, Ref

Nodes: TypeAlias = dict[str, NodeDef]

_PASSING = ("Identity", "IdentityN")


def in_order(
    nodes: Iterable[NodeDef],
    dependencies: Callable[[NodeDef], Iterable[str]] = NodeDef.dependencies,
) -> list[NodeDef]:
    return topological_order({node.name: node for node in nodes}, dependencies)


def needed_by(roots: Iterable[str], nodes: Mapping[str, NodeDef]) -> list[NodeDef]:
    """The roots and all that they depend on, in the file's order. Missing names are passed over."""
    seen = _reached(roots, lambda name: nodes[name].dependencies() if name in nodes else ())
    return [node for name, node in nodes.items() if name in seen]


def following(roots: Iterable[str], nodes: Mapping[str, NodeDef]) -> set[str]:
    """The roots and all that depend on them."""
    readers: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        for name in node.dependencies():
            readers[name].append(node.name)
    return _reached(roots, readers.__getitem__)


def ends(nodes: Mapping[str, NodeDef]) -> list[NodeDef]:
    """The nodes on which none depends."""
    needed = {name for node in nodes.values() for name in node.dependencies()}
    return [node for node in nodes.values() if node.name not in needed]


def source_of(ref: Ref, nodes: Mapping[str, NodeDef]) -> Ref:
    """The output that identities hand on as `ref`."""
    for _ in nodes:  # a damaged file's identities may form a cycle
        node = nodes.get(ref.node)
        if node is None or node.op not in _PASSING or ref.output >= len(node.inputs):
            break
        ref = node.inputs[ref.output]
    return ref


def _reached(roots: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(roots)
    pending = list(seen)
    while pending:
        pending += (found := set(neighbours(pending.pop())) - seen)
        seen |= found
    return seen
