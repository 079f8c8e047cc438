"""Replaces deferred nodes by core ops, once an edit has told the ranks that they wait for."""

from __future__ import annotations

from headrace.edits.retyping import retype
from headrace.errors import Error
from headrace.functional.array.manipulation import identity
from headrace.functional.builder import Builder
from headrace.functional.tensor import Node
from headrace.ops.deferred import Deferred
from headrace.ops.shape.views import Identity


def expand_deferred(graph: Builder) -> None:
    """The types must be up to date. Each tensor stays, as an identity of what now computes it."""
    while any(isinstance(node.op, Deferred) for node in graph.ir.nodes):
        count = len(graph.ir.nodes)
        # A loop's types are final only after a walk, so its nodes wait for that.
        in_loops = [node for node in graph.ir.nodes if node.block.loop]
        for node in in_loops:
            _expanded(graph, node)
        graph.ir.reorder()
        retype(list(graph.ir.nodes), lambda node: [] if node.block.loop else _expanded(graph, node))
        graph.ir.reorder()
        if len(graph.ir.nodes) == count:
            return


def _expanded(graph: Builder, node: Node) -> list[Node]:
    """The nodes that it made."""
    ir, op = graph.ir, node.op
    if not isinstance(op, Deferred) or op.vjps:
        return []
    try:
        with (
            ir.all_or_nothing() as start,
            ir.inside(node.block, node.control_inputs),
            ir.names.under(f"{node.name}/"),
            ir.converting(node.label),
        ):
            (first, *others), baked = op.expand(node.inputs)
            heirs = [identity(x).producer for x in (first, *others)]
    except Error:
        return []
    # A node has one result as an identity, so the others move to nodes of their own.
    for heir, x in zip(heirs[1:], node.outputs[1:], strict=True):
        del ir.names.values[heir.outputs[0].name]
        x.producer, x.index, x.type = heir, 0, heir.outputs[0].type
        heir.outputs, heir.baked = (x,), tuple(baked)
    node.op, node.outputs, node.baked = Identity(), node.outputs[:1], tuple(baked)
    node.connect(heirs[0].outputs)
    return ir.nodes[start:]
