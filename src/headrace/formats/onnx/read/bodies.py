"""The nodes of an ONNX graph and of its nested bodies: what they read, and their order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from headrace.errors import FormatError
from headrace.formats.common.ordering import topological_order
from headrace.formats.onnx.messages import GraphProto, NodeProto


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
    by_key: dict[str, NodeProto] = {}
    makers: dict[str, str] = {}
    for node in nodes:
        key = node.name or next(filter(None, node.output), node.op_type)
        while key in by_key:  # the names of nodes need not differ
            key += f"#{len(by_key)}"
        by_key[key] = node
        for name in filter(None, node.output):
            if name in makers:
                raise FormatError(f"two outputs of its nodes have the name '{name}'.")
            makers[name] = key
    return topological_order(
        by_key, lambda node: sorted(makers[name] for name in names_read(node) if name in makers)
    )
