"""Walks over nodes. None recurses, since graphs are thousands deep."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from headrace.errors import GraphError
from headrace.ir.names import quoted
from headrace.ir.nodes import Block, Node, V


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


def in_dependency_order(nodes: Sequence[Node[V]]) -> list[Node[V]]:
    """The nodes as they are, but each after those that it depends on. Raises on a cycle.

    All nodes of a body come before its owner, even those that no result needs.
    """
    members: defaultdict[Block[V], list[Node[V]]] = defaultdict(list)
    for node in nodes:
        members[node.block].append(node)

    def before(node: Node[V]) -> Iterator[Node[V]]:
        yield from (value.producer for value in node.inputs)
        yield from node.control_inputs
        for body in node.bodies:
            yield from members[body]
            yield from (value.producer for value in body.results)

    ordered: dict[Node[V], None] = {}
    for first in nodes:
        is_plain = not (first.bodies or first.control_inputs)
        if is_plain and ordered.keys() >= {value.producer for value in first.inputs}:
            ordered[first] = None  # nearly all nodes are in order already
            continue
        path = {first: before(first)}
        while path:
            node = next(reversed(path))
            other = next((other for other in path[node] if other not in ordered), None)
            if other is None:
                ordered[node] = None
                del path[node]
            elif other in path:
                cycle = itertools.dropwhile(lambda member: member is not other, path)  # noqa: B023
                raise GraphError(f"These nodes form a cycle: {quoted(n.name for n in cycle)}.")
            else:
                path[other] = before(other)
    return list(ordered)
