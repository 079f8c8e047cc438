"""Edits of names and of edges."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from headrace.edits.transaction import baked_in, editing
from headrace.errors import GraphError
from headrace.functional.builder import Builder, Key, unread_results
from headrace.functional.tensor import Node, Tensor
from headrace.ir import nodes
from headrace.ir.traversal import dependencies, reachable
from headrace.ops.shape.views import Identity
from headrace.ops.sources import Placeholder
from headrace.ops.state.variables import Variable


def rename(graph: Builder, tensor: Key, name: str) -> None:
    """Renames a tensor, including its entries in the graph's inputs, outputs and losses.

    Args:
        graph: The graph to change, in place.
        tensor: The tensor, or its current name.
        name: The new full name, including any scopes.

    Example:
        >>> g = hr.load("examples/digits/digits.pb")
        >>> hr.edit.rename(g, "image", "pixels")
        >>> list(g.inputs)
        ['pixels']
    """
    x, names = graph[tensor], graph.ir.names
    if not isinstance(name, str) or not name:
        raise GraphError(f"A name must be a string that is not empty, not {name!r}.")
    tables = graph.ir.inputs, graph.ir.outputs, graph.ir.losses, names.aliases
    if any(table and table.get(name, x) is not x for table in tables):
        raise GraphError(f"The name '{name}' belongs to another tensor. Choose a new one.")
    node, old = x.producer, {x.name, tensor}

    def rekeyed(table: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name if y is x and key in old else key: y for key, y in table.items()}

    with editing(graph, keeps_types=True):
        names.leave(node)
        x.name = names.require_free(name)
        if len(node.outputs) == 1:
            old.add(node.name)
            node.origin = node.origin and node.origin.replace(f"'{node.name}'", f"'{name}'")
            node.name = name
        names.enter(node)
        if isinstance(node.op, Variable) and node.op.storage.unset is not None:
            node.op.storage.unset = name
        graph.ir.inputs = graph.ir.inputs and rekeyed(graph.ir.inputs)
        graph.ir.outputs = graph.ir.outputs and rekeyed(graph.ir.outputs)
        graph.ir.losses, names.aliases = rekeyed(graph.ir.losses), rekeyed(names.aliases)


def replace(graph: Builder, old: Key, new: Key, *, insert: bool = False) -> None:
    """Makes everything that reads `old` read `new`, including the outputs and the losses.

    Args:
        graph: The graph to change, in place.
        old: The tensor to replace, or its name. It stays in the graph until you call `prune`.
        new: The replacement, or its name.
        insert: Whether `new` may be computed from `old`. The nodes that compute `new` then keep
            reading `old`.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [2])
        >>> y = x * 10
        >>> hr.edit.replace(g, x, hr.clip(x, 0, 1), insert=True)
        >>> g.run({x: [0.5, 7]}, y)
        array([ 5., 10.], dtype=float32)
    """
    before, after = graph[old], graph[new]
    upstream = reachable([after.producer], dependencies)
    spared = set(upstream) if insert else set()
    readers = [node for node in graph.ir.nodes if node not in spared]
    if before is not after and not insert and any(before in node.inputs for node in upstream):
        raise GraphError(
            f"'{after.name}' is computed from '{before.name}', so replacing that would make a "
            "cycle. Pass insert=True to put it between that tensor and its other readers."
        )
    for node in readers:
        if before in node.baked:
            raise baked_in(before, node)
    outputs = dict(graph.outputs)
    with editing(graph):
        redirect(readers, {before: after})
        _keep_outputs(graph, outputs, before, after)
        if before in (*graph.outputs.values(), *graph.ir.losses.values()):
            with graph.ir.inside(before.producer.block):
                graph.ir.require_visible(after.producer)
        redirect_results(graph, {before: after})
        graph.ir.metadata = graph.ir.metadata.remapped(
            lambda x: x, lambda x: after if x is before else x
        )
        if graph.ir.inputs and before in graph.ir.inputs.values() and not before.readers:
            inputs = {key: x for key, x in graph.ir.inputs.items() if x is not before}
            needed = (node.outputs[0] for node in upstream if isinstance(node.op, Placeholder))
            graph.ir.inputs = inputs | {x.name: x for x in needed if x not in inputs.values()}


def replace_input(graph: Builder, node: Node | Key, index: int, new: Key) -> None:
    """Replaces one input of one node.

    Args:
        graph: The graph to change, in place.
        node: The node, one of its output tensors, or a name.
        index: The position of the input to replace.
        new: The tensor to read instead, or its name.

    Example:
        >>> g = hr.Graph()
        >>> x = g.placeholder("x", "float32", [2])
        >>> y = x * 10
        >>> hr.edit.replace_input(g, y, 1, x)
        >>> g.run({x: [2, 3]}, y)
        array([4., 9.], dtype=float32)
    """
    reader, after = node_of(graph, node), graph[new]
    inputs, outputs = list(reader.inputs), dict(graph.outputs)
    if not isinstance(index, int) or not -len(inputs) <= index < len(inputs):
        raise GraphError(f"Node {reader.label} has {len(inputs)} inputs, and no input {index!r}.")
    before, inputs[index] = inputs[index], after
    with editing(graph):
        reader.connect(tuple(inputs))
        _keep_outputs(graph, outputs, before, after)


def _keep_outputs(graph: Builder, outputs: dict[str, Tensor], old: Tensor, new: Tensor) -> None:
    """Outputs that were never set would now include `old`, as nothing reads it."""
    if graph.ir.outputs is None:
        is_result = unread_results(graph).get(new.name) is new and old not in outputs.values()
        graph.ir.outputs = {
            k: x for k, x in outputs.items() if x is not new or is_result or x is old
        }


def node_of(graph: Builder, key: Node | Key) -> Node:
    """A node of the graph, given as itself, by its name, or by one of its results."""
    if isinstance(key, str) and key in graph.ir.names.nodes:
        return graph.node(key)
    if not isinstance(key, nodes.Node):
        return graph[key].producer
    if graph.ir.names.nodes.get(key.name) is not key:
        raise GraphError(f"The node '{key.name}' is not in this graph.")
    return key


def redirect(readers: Iterable[Node], changes: Mapping[Tensor, Tensor]) -> None:
    """Makes these nodes, and the results of their bodies, read other tensors."""
    for node in readers:
        if any(x in changes for x in node.inputs):
            node.connect(tuple(changes.get(x, x) for x in node.inputs))
        for body in node.bodies:
            body.results = tuple(changes.get(x, x) for x in body.results)


def redirect_results(graph: Builder, changes: Mapping[Tensor, Tensor]) -> None:
    """The same for the graph's outputs and losses, which keep their keys."""
    outputs = graph.ir.outputs
    graph.ir.output_changes.append(
        {x: changes[x] for x in (outputs or {}).values() if x in changes}
    )
    graph.ir.outputs = outputs and {key: changes.get(x, x) for key, x in outputs.items()}
    graph.ir.losses = {key: changes.get(x, x) for key, x in graph.ir.losses.items()}


def redefine(x: Tensor, value: Tensor) -> None:
    """Makes x, the only result of its node, another name for `value`."""
    x.producer.op, x.producer.baked = Identity(), ()
    x.producer.connect((value,))
