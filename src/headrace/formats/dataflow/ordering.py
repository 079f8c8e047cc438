"""Puts nodes after those that they depend on, since a file may list them in any order."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from headrace.errors import FormatError
from headrace.formats.dataflow.definitions import NodeDef
from headrace.ir.names import quoted


def in_order(
    nodes: Iterable[NodeDef],
    dependencies: Callable[[NodeDef], Iterable[str]] = NodeDef.dependencies,
) -> list[NodeDef]:
    """The nodes, as near to their given order as can be. Names of other nodes are passed over."""
    waiting = {node.name: node for node in nodes}
    order: list[NodeDef] = []
    for root in list(waiting.values()):
        path = {root.name: iter(dependencies(root))} if root.name in waiting else {}
        while path:
            name, unvisited = path.popitem()
            following = next((other for other in unvisited if other in waiting), None)
            if following is None:
                order.append(waiting.pop(name))
                continue
            path[name] = unvisited
            if following in path:
                cycle = list(path)[list(path).index(following) :]
                raise FormatError(f"the nodes {quoted(cycle)} form a cycle that is no loop.")
            path[following] = iter(dependencies(waiting[following]))
    return order
