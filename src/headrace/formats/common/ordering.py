"""Topological order, since a file may list its nodes in any order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from headrace.errors import FormatError, quoted

T = TypeVar("T")


def topological_order(
    nodes: Mapping[str, T], dependencies: Callable[[T], Iterable[str]]
) -> list[T]:
    """The nodes, as near to their given order as can be. Names of other nodes are passed over."""
    waiting = dict(nodes)
    order: list[T] = []
    for root, node in nodes.items():
        path = {root: iter(dependencies(node))} if root in waiting else {}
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
