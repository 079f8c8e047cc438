"""The order in which the nodes of an ONNX graph can be built."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto

from headrace.errors import FormatError
from headrace.ir.names import quoted


def bodies_of(node: NodeProto) -> list[GraphProto]:
    held = ([a.g] if a.HasField("g") else a.graphs for a in node.attribute)
    return [body for bodies in held for body in bodies]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those in their bodies."""
    for node in nodes:
        yield node
        for body in bodies_of(node):
            yield from all_nodes(body.node)


def source_names(body: GraphProto) -> list[str]:
    sparse = (tensor.values for tensor in body.sparse_initializer)
    return [item.name for items in (body.input, body.initializer, sparse) for item in items]


def names_read(node: NodeProto) -> set[str]:
    """The node's inputs, and the outer names that its bodies use without declaring them."""
    names = set(node.input)
    for body in bodies_of(node):
        inner = {output.name for output in body.output}.union(*map(names_read, body.node))
        names |= inner.difference(source_names(body), *(member.output for member in body.node))
    return names - {""}


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """The standard asks for sorted nodes, but tools that edit models do not always keep to it."""
    makers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise FormatError(f"two outputs of its nodes have the name '{name}'.")
            makers[name] = place
    needs = {
        place: sorted(makers[name] for name in names_read(node) if name in makers)
        for place, node in enumerate(nodes)
    }
    if all(earlier < place for place, before in needs.items() for earlier in before):
        return nodes
    try:
        return [nodes[place] for place in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = quoted(nodes[place].name or nodes[place].output[0] for place in error.args[1][1:])
        raise FormatError(f"these nodes form a cycle: {cycle}.") from None
