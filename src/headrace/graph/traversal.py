"""Walks over nodes. None recurses, since graphs are thousands deep."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from headrace.graph.nodes import Node, V


def dependencies(node: Node[V]) -> Iterator[Node[V]]:
    """The nodes that `node` waits for, those in its bodies included."""
    yield from (value.producer for value in node.inputs)
    yield from node.control_inputs
    for body in node.bodies:
        yield from (value.producer for value in body.results)
        yield from body.effects


def reachable(
    roots: Iterable[Node[V]], neighbours: Callable[[Node[V]], Iterable[Node[V]]]
) -> list[Node[V]]:
    """The roots and all that they lead to, in the graph's order."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for other in neighbours(pending.pop()):
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return sorted(seen, key=lambda node: node.position)
